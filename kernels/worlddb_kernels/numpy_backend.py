"""The plain twin of every kernel, in NumPy."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels import checks, tuning
from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals, Rows
from worlddb_kernels.codebook import FACTOR_BYTES, Codebook
from worlddb_kernels.interface import Kernels
from worlddb_kernels.metrics import Metric, compare
from worlddb_kernels.records import Matches, Packed, Postings
from worlddb_kernels.scopes import rows_of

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

    def bm25(
        self,
        parts: Sequence[Postings],
        nodes: Ordinals,
        lengths: Floats,
        mean_length: float,
        weights: Floats,
        k1: float = 1.2,
        b: float = 0.75,
    ) -> Matches:
        checks.check_bm25(parts, nodes, lengths, weights)
        base, slope = tuning.length_terms(mean_length, k1, b)
        scores, is_match = np.zeros(len(nodes), np.float32), np.zeros(len(nodes), np.bool_)
        frequencies = np.zeros(len(weights), np.int64)
        for term, weight in enumerate(weights):
            matches = [_match(part, term, nodes) for part in parts]
            frequencies[term] = sum(len(positions) for positions, _ in matches)
            rarity = np.log1p((len(nodes) - frequencies[term] + 0.5) / (frequencies[term] + 0.5))
            for positions, counts in matches:
                scores[positions] += weight * rarity * counts / (counts + base + slope * lengths[positions])
                is_match[positions] = True
        return Matches(np.flatnonzero(is_match).astype(np.uint32), scores[is_match], frequencies)

    def count_terms(self, parts: Sequence[Postings], nodes: Ordinals, terms: int) -> Floats:
        checks.check_postings(parts, nodes, terms)
        table = np.zeros((terms, len(nodes)), np.float32)
        for term, row in enumerate(table):
            for positions, counts in (_match(part, term, nodes) for part in parts):
                row[positions] = counts
        return table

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


def _match(part: Postings, term: int, nodes: Ordinals) -> tuple[Integers, Floats]:
    """Return where in `nodes` the term occurs, and how often. The shorter list is looked up in the longer."""
    start, end = part.starts[term], part.ends[term]
    if not 0 <= start <= end <= len(part.docs):
        raise ValueError(checks.POSTINGS_OUTSIDE)
    docs = part.docs[start:end]
    if len(docs) < len(nodes):
        in_docs, in_nodes = _look_up(docs, nodes)
    else:
        in_nodes, in_docs = _look_up(nodes, docs)
    return in_nodes, part.counts[start + in_docs].astype(np.float32)


def _look_up(few: Ordinals, many: Ordinals) -> tuple[Integers, Integers]:
    places = np.searchsorted(many, few)
    shared = np.flatnonzero(many.take(places, mode="clip") == few)
    return shared, places[shared]
