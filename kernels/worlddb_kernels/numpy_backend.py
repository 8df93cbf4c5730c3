"""The plain twin of every kernel, in NumPy."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels import checks, tuning
from worlddb_kernels.arrays import Bytes, Floats, Integers, Keys, Ordinals, Rows
from worlddb_kernels.codebook import FACTOR_BYTES, Codebook
from worlddb_kernels.interface import Kernels
from worlddb_kernels.lexicon import BLOCK_BYTES, DenseScope, Lexicon, Postings, WordTable
from worlddb_kernels.metrics import Metric, compare
from worlddb_kernels.records import Matches, Packed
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

    def search_codes(
        self,
        codebook: Codebook,
        codes: Bytes,
        vectors: Rows,
        spans: Ordinals,
        nodes: Ordinals,
        query: Floats,
        k: int,
        packed: Packed | None = None,
    ) -> tuple[Ordinals, Floats, Ordinals]:
        checks.check_scan(vectors, spans, nodes, query)
        checks.check_codes(codebook, codes, vectors, k)
        if packed is not None:
            checks.check_packed(codebook, packed, nodes)
        scope = packed or Packed(codes, spans, nodes)
        scores, read = np.full(len(nodes), -np.inf, np.float32), np.zeros(len(nodes), np.bool_)
        for errors in (tuning.STANDARD_ERRORS, tuning.STANDARD_ERRORS_IF_SHARED):
            ceilings = _ceilings(codebook, *scope, query, errors)
            read[self.top_k(ceilings, tuning.first_round_size(k))] = True
            scores[read] = self.scan(vectors, spans, nodes[read], query, codebook.metric)
            doubtful = (ceilings >= scores[self.top_k(scores, k)].min(initial=np.inf)) & ~read
            scores[doubtful] = self.scan(vectors, spans, nodes[doubtful], query, codebook.metric)
            read |= doubtful
            if not len(best := self.top_k(scores, k)):
                break
            bars = _ceilings(
                codebook, scope.codes, scope.spans, scope.places[best], query, tuning.shared_error_from(len(best))
            )
            if scores[best].sum() <= bars.sum():
                break
        return nodes[best], scores[best], nodes[read]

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


def _ceilings(
    codebook: Codebook, codes: Bytes, spans: Ordinals, nodes: Ordinals, query: Floats, errors: float
) -> Floats:
    """Return a score that each node is unlikely to exceed. The query is not rounded here, as it is for popcounts."""
    rows, counts = rows_of(spans, nodes, len(codes))
    placed = codebook.place_query(query)
    (along,), (rest,) = codebook.split(placed[None])
    along += codebook.lift
    margin = errors * np.sqrt(tuning.SIGN_LOSS * (rest @ rest))
    ceilings = []
    for chunk in _chunks(rows, codebook.bits):
        records = codes[chunk]
        bits = np.unpackbits(records[:, :-FACTOR_BYTES], axis=1, bitorder="little")
        row_along, scale = records[:, -FACTOR_BYTES:].view("<f4").T
        ceilings.append(row_along * along + scale * (2 * (bits @ rest) - rest.sum() + margin) + tuning.ROUNDING_SLACK)
    best = _best_per_node(np.concatenate(ceilings), counts)
    codebook.to_scores(best, query)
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
