"""The plain twin of every kernel, in NumPy."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels import checks, tuning
from worlddb_kernels.arrays import Floats, Integers, Keys, Ordinals, Rows
from worlddb_kernels.interface import Kernels
from worlddb_kernels.lexicon import BLOCK_BYTES, DenseScope, Lexicon, Postings, WordTable
from worlddb_kernels.metrics import Metric, compare
from worlddb_kernels.numpy_search import PlainSearch
from worlddb_kernels.records import Matches, Nearest
from worlddb_kernels.routes import Route, Searched
from worlddb_kernels.scopes import rows_of
from worlddb_kernels.turns import inverse_frequency

_CHUNK_FLOATS = 1 << 18


class NumpyKernels(Kernels):
    """Needs no compiler, so it is also the quickest to start."""

    def scan(self, vectors: Rows, spans: Ordinals, nodes: Ordinals, query: Floats, metric: Metric = "dot") -> Floats:
        checks.check_scan(vectors, spans, nodes, query)
        rows, counts = rows_of(spans, nodes, len(vectors))
        scores = [compare(vectors[chunk], query, metric) for chunk in _chunks(rows, len(query))]
        return _best_per_node(np.concatenate(scores), counts)

    def top_k(self, scores: Floats, k: int) -> Integers:
        checks.check_top_k(scores, k)
        positions = np.flatnonzero(scores > -np.inf)
        if 0 < k < len(positions):
            kept = scores[positions]
            positions = positions[kept >= np.partition(kept, -k)[-k]]
        return positions[np.argsort(-scores[positions], kind="stable")[:k]]

    def search(
        self,
        space: Searched,
        routes: Sequence[Route],
        queries: Floats,
        found: Nearest,
        check: Callable[[Ordinals], None],
    ) -> None:
        checks.check_search(space, routes, queries, found)
        for row, (route, query) in enumerate(zip(routes, queries, strict=True)):
            found.put(row, *PlainSearch(space, query, found.nodes.shape[1], check).run(route, *found.row(row)))

    def locate(self, lexicon: Lexicon, hashes: Keys, nodes: Ordinals) -> Postings:
        checks.check_locate(hashes, nodes)
        ranges, have_passed = np.zeros((len(lexicon.tables), 2, len(hashes)), np.int64), True
        for table, own in zip(lexicon.tables, ranges, strict=True):
            if ((table.first <= nodes) & (nodes < table.end)).any():
                firsts, lasts = table.keys.searchsorted(hashes), table.keys.searchsorted(hashes, "right")
                own[:] = table.offsets[[firsts, lasts]] * (firsts < lasts)
            for start, end in own.T.tolist():
                _check_range(table, start, end)
                for flags, rows in ((table.docs_passed, BLOCK_BYTES // 4), (table.counts_passed, BLOCK_BYTES)):
                    have_passed &= start == end or bool(flags[start // rows : (end - 1) // rows + 1].all())
        return Postings(lexicon, ranges, have_passed)

    def bm25(
        self, postings: Postings, nodes: Ordinals, lengths: Floats, mean_length: float, k1: float = 1.2, b: float = 0.75
    ) -> Matches:
        checks.check_bm25(postings, nodes, lengths)
        return _bm25(self.count_terms(postings, nodes), lengths, len(nodes), *tuning.length_terms(mean_length, k1, b))

    def best_words(
        self, postings: Postings, scope: DenseScope, k: int, k1: float = 1.2, b: float = 0.75
    ) -> tuple[Ordinals, Floats]:
        checks.check_best_words(postings, scope, k)
        worded = np.flatnonzero(scope.lengths)
        nodes, lengths = (scope.first + worded).astype(np.uint32), scope.lengths[worded].astype(np.float32)
        table = self.count_terms(postings, nodes)
        positions, scores, _ = _bm25(table, lengths, scope.size, *tuning.length_terms(scope.mean_length, k1, b))
        best = self.top_k(scores, k)
        return nodes[positions[best]], scores[best]

    def count_terms(self, postings: Postings, nodes: Ordinals) -> Floats:
        checks.check_postings(postings, nodes)
        found = np.zeros((postings.terms, len(nodes)), np.float32)
        for table, ranges in zip(postings.lexicon.tables, postings.ranges, strict=True):
            for row, start, end in zip(found, *ranges.tolist(), strict=True):
                _check_range(table, start, end)
                _, in_nodes, in_docs = np.intersect1d(nodes, table.docs[start:end], True, return_indices=True)
                row[in_nodes] = table.counts[start + in_docs]
        return found

    def pool(
        self, vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None
    ) -> Floats:
        checks.check_pool(vectors, rows, bounds, contents, temperature)
        pooled = np.empty_like(contents)
        for segment, (start, end) in enumerate(pairwise(bounds.tolist())):
            if not 0 <= start <= end <= len(rows) or (rows[start:end] >= len(vectors)).any():
                raise ValueError(checks.SEGMENT_OUTSIDE)
            children = vectors[rows[start:end]].astype(np.float64)
            content = contents[segment] if contents[segment].any() else _unit(children.sum(axis=0))
            if temperature is not None and start < end:
                cosines = np.vecdot(children, content)
                with np.errstate(over="ignore"):
                    weights = np.exp((cosines - cosines.max()) / temperature)
                children *= (weights / weights.sum())[:, None]
            pooled[segment] = _unit(content + children.sum(axis=0))
        return pooled


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    return vector / (float(np.linalg.norm(vector)) or 1.0)


def _chunks(rows: Integers, width: int) -> list[Integers]:
    return np.array_split(rows, 1 + len(rows) * width // _CHUNK_FLOATS)


def _best_per_node(row_scores: Floats, counts: Integers) -> Floats:
    best = np.full(len(counts), -np.inf, np.float32)
    best[counts > 0] = np.fmax.reduceat(row_scores, (counts.cumsum() - counts)[counts > 0])
    return best


def _bm25(table: Floats, lengths: Floats, size: int, base: float, slope: float) -> Matches:
    scores, frequencies = np.zeros(len(lengths), np.float32), (table > 0).sum(axis=1)
    for counts, rarity in zip(table, inverse_frequency(frequencies, size), strict=True):
        held = np.flatnonzero(counts)
        scores[held] += rarity * counts[held] / (counts[held] + base + slope * lengths[held])
    positions = np.flatnonzero(table.any(axis=0))
    return Matches(positions.astype(np.uint32), scores[positions], frequencies)


def _check_range(table: WordTable, start: int, end: int) -> None:
    if not 0 <= start <= end <= len(table.docs):
        raise ValueError(checks.POSTINGS_OUTSIDE)
