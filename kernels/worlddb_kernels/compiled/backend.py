"""Checks arguments, makes room for results and calls the compiled kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels import checks, tuning
from worlddb_kernels.arrays import Bytes, Floats, Integers, Keys, Ordinals, Rows
from worlddb_kernels.codebook import GROUP, Codebook, mixer
from worlddb_kernels.compiled import best_words, coding, pooling, ranking, search, words
from worlddb_kernels.compiled.fusion import CompiledFusion
from worlddb_kernels.interface import Kernels
from worlddb_kernels.lexicon import DenseScope, Lexicon, Postings
from worlddb_kernels.metrics import METRICS, Metric
from worlddb_kernels.records import Matches, Nearest
from worlddb_kernels.routes import ROUTE_FIELDS, Route, Searched
from worlddb_kernels.scopes import SPAN_OUTSIDE

_NOTED_ROWS = 8192


class NumbaKernels(Kernels):
    """Single-threaded SIMD kernels that release the GIL. It holds no state, so threads may share it."""

    fusion = CompiledFusion()

    def scan(self, vectors: Rows, spans: Ordinals, nodes: Ordinals, query: Floats, metric: Metric = "dot") -> Floats:
        checks.check_scan(vectors, spans, nodes, query)
        scores = np.empty(len(nodes), np.float32)
        if not ranking.scan(vectors.view(np.uint8), spans, nodes, query, METRICS.index(metric), scores):
            raise ValueError(SPAN_OUTSIDE)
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

    def search(
        self,
        space: Searched,
        routes: Sequence[Route],
        queries: Floats,
        found: Nearest,
        check: Callable[[Ordinals], None],
    ) -> None:
        checks.check_search(space, routes, queries, found)
        kernel, scratch_words, arguments = space.bound = space.bound or _bind(space)
        fields = np.ndarray((len(routes), ROUTE_FIELDS), np.int64, b"".join([route.fields for route in routes]))
        room = _NOTED_ROWS
        batch: tuple[NDArray[Any], ...] = fields, queries, *found
        while found.nodes.size:
            scratch = np.empty(room + scratch_words + search.WORDS_A_HIT * found.nodes.shape[1], np.uint32)
            done, count = kernel(scratch, room, *batch, *arguments)
            if done < 0:
                raise ValueError(checks.ROUTE_UNFIT)
            if count:
                check(np.unique(scratch[: min(count, room)]))
            if done == len(batch[0]):
                return
            batch, room = tuple(each[done:] for each in batch), count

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
        first, lengths, outsiders, size, mean_length = scope
        nodes, scores = np.empty(min(k, size), np.uint32), np.empty(min(k, size), np.float32)
        if not len(nodes):
            return nodes, scores
        listed = (nodes[:0], False) if outsiders is None else (outsiders, True)
        weighing = tuning.length_terms(float(mean_length), float(k1), float(b))
        tables = postings.lexicon.addresses
        found = best_words.best(tables, postings.ranges, first, lengths, *listed, size, *weighing, nodes, scores)
        if found < 0:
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


def _bind(space: Searched) -> tuple[Callable[..., tuple[int, int]], int, tuple[Any, ...]]:
    """Return the kernel for the space, the scratch room that it takes, and the arguments that describe it."""
    vectors, tail = space.vectors.view(np.uint8), space.tail.view(np.uint8)
    stored = METRICS.index(space.metric), vectors, tail, space.spans, space.tail_spans, space.checked
    if (codebook := space.codebook) is None:
        return search.search_exactly, search.scratch_words(0, 0, 0), stored
    centres, spread = space.centres or (space.codes[:0], 0.0)
    lists = centres.view(np.uint8), spread, space.shared.fields.ctypes.data if space.shared else 0
    placing = *_rotation(codebook), codebook.centre, codebook.size
    scratch_words = search.scratch_words(len(centres), codebook.bits, len(space.spans) + len(space.tail_spans))
    return search.search_kernel(codebook.bits // 64), scratch_words, (*stored, space.codes, *placing, *lists)


def _rotation(codebook: Codebook) -> tuple[Floats, Floats, Floats]:
    return codebook.direction, codebook.flips, mixer(codebook.bits // GROUP)
