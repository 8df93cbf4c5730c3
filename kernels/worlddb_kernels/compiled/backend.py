"""Checks arguments, makes room for results and calls the compiled kernels."""

import numpy as np

from worlddb_kernels import checks, tuning
from worlddb_kernels.arrays import Bytes, Floats, Integers, Keys, Ordinals, Rows
from worlddb_kernels.codebook import GROUP, Codebook, mixer
from worlddb_kernels.compiled import best_words, coding, estimates, pooling, ranking, words
from worlddb_kernels.compiled.fusion import CompiledFusion
from worlddb_kernels.interface import Kernels
from worlddb_kernels.lexicon import DenseScope, Lexicon, Postings
from worlddb_kernels.metrics import METRICS, Metric
from worlddb_kernels.records import Matches, Packed


class NumbaKernels(Kernels):
    """Single-threaded SIMD kernels that release the GIL. It holds no state, so threads may share it."""

    fusion = CompiledFusion()

    def scan(self, vectors: Rows, spans: Ordinals, nodes: Ordinals, query: Floats, metric: Metric = "dot") -> Floats:
        checks.check_scan(vectors, spans, nodes, query)
        scores = np.empty(len(nodes), np.float32)
        if not ranking.scan(vectors.view(np.uint8), spans, nodes, query, METRICS.index(metric), scores):
            raise ValueError(checks.SPAN_OUTSIDE)
        return scores

    def top_k(self, scores: Floats, k: int) -> Integers:
        checks.check_top_k(scores, k)
        best = np.empty(min(k, len(scores)), np.int64)
        return best[: ranking.top_k(scores, best)] if len(best) else best

    def encode(self, codebook: Codebook, rows: Rows) -> Bytes:
        checks.check_rows(rows, codebook.dimensions)
        codes, room = np.empty((len(rows), codebook.code_bytes), np.uint8), np.empty((2, codebook.bits), np.float32)
        placing = codebook.centre, np.float32(codebook.size), METRICS.index(codebook.metric)
        records = codes.view(np.uint32), codes.view(np.float32)
        coding.encode(*_rotation(codebook), *placing, rows.view(np.uint8), room, *records)
        return codes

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
        found, scores, rescored = _search(codebook, scope, vectors, spans, nodes, query, k, tuning.STANDARD_ERRORS)
        if len(found):
            hits = Packed(scope.codes, scope.spans, scope.places[np.sort(nodes.searchsorted(found))])
            bars = np.empty(len(found), np.float32)
            _fill_ceilings(codebook, hits, query, tuning.shared_error_from(len(found)), bars)
            if sum(scores.tolist()) > sum(bars.tolist()):
                errors = tuning.STANDARD_ERRORS_IF_SHARED
                found, scores, more = _search(codebook, scope, vectors, spans, nodes, query, k, errors)
                rescored = np.union1d(rescored, more)
        return found, scores, rescored

    def locate(self, lexicon: Lexicon, hashes: Keys, nodes: Ordinals) -> Postings:
        checks.check_locate(hashes, nodes)
        ranges = np.zeros((len(lexicon.tables), 2, len(hashes)), np.int64)
        if (unpassed := words.locate(lexicon.addresses, hashes, nodes, ranges)) < 0:
            raise ValueError(checks.POSTINGS_OUTSIDE)
        return Postings(lexicon, ranges, not unpassed)

    def bm25(
        self, postings: Postings, nodes: Ordinals, lengths: Floats, mean_length: float, k1: float = 1.2, b: float = 0.75
    ) -> Matches:
        checks.check_bm25(postings, nodes, lengths)
        base, slope = tuning.length_terms(float(mean_length), float(k1), float(b))
        return Matches(*words.accumulate(*_match(postings, nodes), lengths, base, slope))

    def best_words(
        self, postings: Postings, scope: DenseScope, k: int, k1: float = 1.2, b: float = 0.75
    ) -> tuple[Ordinals, Floats]:
        checks.check_best_words(postings, scope, k)
        first, lengths, strangers, size, mean_length = scope
        nodes, scores = np.empty(min(k, size), np.uint32), np.empty(min(k, size), np.float32)
        if not len(nodes):
            return nodes, scores
        listed = (nodes[:0], False) if strangers is None else (strangers, True)
        weighing = tuning.length_terms(float(mean_length), float(k1), float(b))
        tables = postings.lexicon.addresses
        if (
            found := best_words.best(tables, postings.ranges, first, lengths, *listed, size, *weighing, nodes, scores)
        ) < 0:
            raise ValueError(checks.POSTINGS_OUTSIDE)
        return nodes[:found], scores[:found]

    def count_terms(self, postings: Postings, nodes: Ordinals) -> Floats:
        checks.check_postings(postings, nodes)
        table = np.zeros((postings.terms, len(nodes)), np.float32)
        words.tabulate(*_match(postings, nodes), table)
        return table

    def pool(
        self, vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None
    ) -> Floats:
        checks.check_pool(vectors, rows, bounds, contents, temperature)
        sums, pooled = np.empty(vectors.shape[1]), np.empty(contents.shape, np.float32)
        if not pooling.pool(vectors, rows, bounds, contents, float(temperature or 0), sums, pooled):
            raise ValueError(checks.SEGMENT_OUTSIDE)
        return pooled


def _match(postings: Postings, nodes: Ordinals) -> tuple[Ordinals, Bytes, Integers]:
    if (matches := words.match(postings.lexicon.addresses, postings.ranges, nodes)) is None:
        raise ValueError(checks.POSTINGS_OUTSIDE)
    return matches


def _search(
    codebook: Codebook,
    scope: Packed,
    vectors: Rows,
    spans: Ordinals,
    nodes: Ordinals,
    query: Floats,
    k: int,
    errors: float,
) -> tuple[Ordinals, Floats, Ordinals]:
    # One block, because the allocator hands several back to the system and each search would fault them in again.
    room = np.empty((5, len(nodes)), np.float32)
    ceilings, score_room, node_room = room[0], room[1:3], room[3:].view(np.uint32)
    _fill_ceilings(codebook, scope, query, errors, ceilings)
    k = min(k, len(nodes))
    if k == 0:
        return np.empty(0, np.uint32), np.empty(0, np.float32), np.empty(0, np.uint32)
    first, best = np.empty(tuning.first_round_size(k), np.int64), np.empty(k, np.int64)
    compared = vectors.view(np.uint8), spans, nodes, query, METRICS.index(codebook.metric)
    count, found = ranking.rescore(*compared, ceilings, first, best, node_room, score_room)
    if count < 0:
        raise ValueError(checks.SPAN_OUTSIDE)
    rescored, best = node_room[0, :count].copy(), best[:found]
    return rescored[best], score_room[0][best], rescored


def _fill_ceilings(codebook: Codebook, scope: Packed, query: Floats, errors: float, ceilings: Floats) -> None:
    bits = codebook.bits
    asked = codebook.place_query(query), np.float32(codebook.lift), errors
    room, planes = np.empty((2, bits), np.float32), np.zeros(tuning.PLANES * bits // 64, np.int64)
    if not estimates.ceilings_kernel(bits // 64)(*_rotation(codebook), *scope, *asked, room, planes, ceilings):
        raise ValueError(checks.SPAN_OUTSIDE)
    codebook.to_scores(ceilings, query)


def _rotation(codebook: Codebook) -> tuple[Floats, Floats, Floats]:
    return codebook.direction, codebook.flips, mixer(codebook.bits // GROUP)
