"""The batch search: for each query, the best nodes along its route."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from worlddb_kernels import tuning
from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.codebook import FACTOR_BYTES
from worlddb_kernels.compiled.best import (
    CEILING,
    CLOSENESS,
    COUNTS,
    FAILED,
    HAS_FLOOR,
    KEPT,
    LEFT,
    NOTED,
    SCALE,
    SCORE,
    WAITING,
    Best,
    Stored,
    drain,
    floor_of,
    keep,
    score_nodes,
)
from worlddb_kernels.compiled.candidates import (
    ROOM,
    RUN,
    Search,
    bar_of,
    enlist,
    level_for,
    make_room,
    reaching_in,
    settle,
    weight_reaching,
)
from worlddb_kernels.compiled.coding import ROTATION
from worlddb_kernels.compiled.estimates import Placing, ceiling_of, round_query, scale_of, to_estimate
from worlddb_kernels.compiled.intrinsics import BLOCK, DOT, compare, prefetch, trailing_zeros
from worlddb_kernels.compiled.jit import kernel, part, reads, step, writes
from worlddb_kernels.compiled.pointers import array_at
from worlddb_kernels.tuning import JUDGED_MIN, MISSED_SHARE, PATIENCE, PLANES, PROBED_ROWS_MIN, WIDENING

# As in `Route.fields`, where each of the first three is an address and a length; and as in `Packed.fields`.
_EXACT, _CODED, _MASK, _PACKED = 0, 2, 4, 6
_CODES, _OWNERS, _BOUNDS, _LISTS, _RECORD_BYTES, _REPEATS_BELOW = range(6)
_ERRORS = (tuning.STANDARD_ERRORS, tuning.STANDARD_ERRORS_IF_SHARED)
_ROWS_AHEAD = 24
WORDS_A_HIT = 3 + SCORE + 1

_stray_chance, _shared_error_from = step(tuning.stray_chance), step(tuning.shared_error_from)

_STORED = (types.int64, *[reads("uint8", 2)] * 2, *[reads("uint32", 2)] * 2, reads("uint8"))
_BATCH = (
    writes("uint32"),
    types.int64,
    reads("int64", 2),
    reads("float32", 2),
    writes("uint32", 2),
    writes("float32", 2),
    writes("int64"),
)


class _Lists(NamedTuple):
    centres: Bytes
    spread: float
    closeness: Floats
    sizes: NDArray[np.int32]
    # Room for the ceilings of a run of codes, and for the rows that they are in.
    ceilings: Floats
    rows: Integers


@kernel(*_BATCH, *_STORED)
def search_exactly(
    scratch: Ordinals,
    noted_max: int,
    routes: Integers,
    queries: Floats,
    nodes: Ordinals,
    scores: Floats,
    counts: Integers,
    metric: int,
    vectors: Bytes,
    tail: Bytes,
    spans: Ordinals,
    tail_spans: Ordinals,
    checked: Bytes,
) -> tuple[int, int]:
    """For a space with no codes. It spares a small store the time that the whole search takes to compile."""
    stored = Stored(metric, vectors, tail, spans, tail_spans, checked, scratch[:noted_max])
    free = array_at(scratch.ctypes.data + 4 * (len(scratch) - 2), 1, np.int64)
    free[0] = scratch.ctypes.data + 4 * noted_max
    best = _new_best(free, nodes.shape[1])
    for each in range(len(queries)):
        _start(stored, queries[each], routes[each], nodes[each], scores[each], counts[each], best)
        if best.counts[FAILED] or best.counts[NOTED] > noted_max:
            return -1 if best.counts[FAILED] else each, best.counts[NOTED]
        counts[each] = drain(best, nodes[each], scores[each])
    return len(queries), best.counts[NOTED]


@cache
def search_kernel(words: int) -> Callable[..., tuple[int, int]]:
    """Return the kernel for codes of that many words. With the count a constant, the popcounts are unrolled."""

    @kernel(
        *(*_BATCH, *_STORED),
        *(reads("uint8", 2), *ROTATION, reads("float32"), types.float64, reads("uint8", 2), types.float64, types.int64),
    )
    def search(
        scratch: Ordinals,
        noted_max: int,
        routes: Integers,
        queries: Floats,
        nodes: Ordinals,
        scores: Floats,
        counts: Integers,
        metric: int,
        vectors: Bytes,
        tail: Bytes,
        spans: Ordinals,
        tail_spans: Ordinals,
        checked: Bytes,
        codes: Bytes,
        direction: Floats,
        flips: Floats,
        across: Floats,
        centre: Floats,
        size: float,
        centres: Bytes,
        spread: float,
        shared: int,
    ) -> tuple[int, int]:
        """Return how many queries are answered, or -1 for bad input; and how many unchecked rows were read.

        It stops at a query whose unchecked rows `noted` has no room for.
        """
        stored = Stored(metric, vectors, tail, spans, tail_spans, checked, scratch[:noted_max])
        free = array_at(scratch.ctypes.data + 4 * (len(scratch) - 2), 1, np.int64)
        free[0] = scratch.ctypes.data + 4 * noted_max
        placing, best = (
            Placing(direction, flips, across, centre, size),
            _new_best(free, max(nodes.shape[1], JUDGED_MIN)),
        )
        lists = _new_lists(free, centres, spread)
        room = array_at(_take(free, 2 * 64 * words), (2, 64 * words), np.float32)
        planes = array_at(_take(free, 2 * PLANES * words), PLANES * words, np.int64)
        band = array_at(_take(free, RUN), RUN, np.uint32)
        band_leads = array_at(_take(free, SCORE * RUN), (SCORE, RUN), np.float32)
        waiting = array_at(_take(free, ROOM), ROOM, np.uint32)
        leads = array_at(_take(free, SCORE * ROOM), (SCORE, ROOM), np.float32)
        seen_at, node_count = _take(free, 0), len(spans) + len(tail_spans)
        for each in range(len(queries)):
            route, query = routes[each], queries[each]
            address = shared if route[_MASK + 1] else route[_PACKED]
            packed = array_at(address, 6 if address else 0, np.int64)
            if not _fits(packed, route, words, len(lists.sizes)):
                return -1, 0
            for errors in _ERRORS:
                _start(stored, query, route, nodes[each], scores[each], counts[each], best)
                if not address and not route[_CODED + 1]:
                    break
                seen = array_at(seen_at, (min(packed[_REPEATS_BELOW], node_count) + 7) // 8 if address else 0, np.uint8)
                for index in range(len(seen)):
                    seen[index] = 0
                rounded = round_query(placing, metric, query, errors, room, planes)
                own = Search(
                    stored, query, planes, rounded, best, waiting, leads, band, band_leads, seen, lists.sizes[:0]
                )
                _estimate_nodes(own, codes, words, array_at(route[_CODED], route[_CODED + 1], np.uint32), lists)
                if address:
                    _probe(own, packed, words, array_at(route[_MASK], route[_MASK + 1], np.uint8), lists)
                settle(own, 0)
                if not _shares_error(own, errors):
                    break
            if best.counts[FAILED] or best.counts[NOTED] > noted_max:
                return -1 if best.counts[FAILED] else each, best.counts[NOTED]
            counts[each] = drain(best, nodes[each], scores[each])
        return len(queries), best.counts[NOTED]

    return search


def scratch_words(lists: int, bits: int, nodes: int) -> int:
    """How many 32-bit words a kernel takes from `scratch`, besides those for the noted rows and for each hit."""
    return WORDS_A_HIT * JUDGED_MIN + 2 * lists + 3 * bits + nodes // 32 + (SCORE + 1) * ROOM + 11 * RUN + 512


@step
def _take(free: Integers, words: int) -> int:
    """Return the address of so many words of the scratch array, on a cache line's edge."""
    address = (free[0] + 63) & -64
    free[0] = address + 4 * words
    return int(address)


@step
def _new_best(free: Integers, depth: int) -> Best:
    counts = array_at(_take(free, 2 * COUNTS), COUNTS, np.int64)
    counts[NOTED] = counts[FAILED] = 0
    return Best(
        array_at(_take(free, 2 * depth), depth, np.int64),
        array_at(_take(free, depth), depth, np.uint32),
        array_at(_take(free, (SCORE + 1) * depth), (depth, SCORE + 1), np.float32),
        counts,
        array_at(_take(free, 4 * RUN), (RUN, 2), np.int64),
    )


@step
def _new_lists(free: Integers, centres: Bytes, spread: float) -> _Lists:
    count = max(len(centres), 1)
    closeness, sizes = array_at(_take(free, count), count, np.float32), array_at(_take(free, count), count, np.int32)
    ceilings, rows = array_at(_take(free, RUN), RUN, np.float32), array_at(_take(free, 2 * RUN), RUN, np.int64)
    return _Lists(centres, spread, closeness, sizes, ceilings, rows)


@step
def _fits(packed: Integers, route: Integers, words: int, lists: int) -> bool:
    if not len(packed):
        return not route[_MASK + 1]
    return bool(packed[_RECORD_BYTES] == 8 * words + FACTOR_BYTES and packed[_LISTS] in (1, lists))


@part
def _start(
    stored: Stored, query: Floats, route: Integers, nodes: Ordinals, scores: Floats, given: int, best: Best
) -> None:
    """Begin with the nodes that were given, and those that are scored exactly."""
    best.counts[KEPT] = best.counts[WAITING] = best.counts[LEFT] = best.counts[HAS_FLOOR] = 0
    for place in range(min(given, len(nodes))):
        keep(best, nodes[place], scores[place])
    exact = array_at(route[_EXACT], route[_EXACT + 1], np.uint32)
    for start in range(0, len(exact), RUN):
        score_nodes(stored, query, exact[start : start + RUN], best.details, np.bool_(False), best)


@step
def _estimate_nodes(search: Search, codes: Bytes, words: int, nodes: Ordinals, lists: _Lists) -> None:
    """From codes that may lie scattered. A node's ceiling is the highest of its rows'."""
    spans, counts, rows, ceilings = search.stored.spans, search.best.counts, lists.rows, lists.ceilings
    record_bytes = 8 * words + FACTOR_BYTES
    for start in range(0, len(nodes), RUN):
        run, bar, size, others = nodes[start : start + RUN], bar_of(search), counts[WAITING], 0
        # Each step has a loop of its own, so that many reads are under way at once.
        for place in range(len(run)):
            node = run[place]
            if not len(codes) or node >= len(spans) or np.int64(spans[node, 0]) + spans[node, 1] > len(codes):
                counts[FAILED] = 1
                return
            rows[place], others = min(int(spans[node, 0]), len(codes) - 1), others | (spans[node, 1] ^ 1)
        for place in range(min(_ROWS_AHEAD, len(run))):
            prefetch(codes, rows[place] * record_bytes)
            prefetch(codes, (rows[place] + 1) * record_bytes - 1)
        for place in range(len(run)):
            coming = rows[np.uint64(min(place + _ROWS_AHEAD, len(run) - 1))]
            prefetch(codes, coming * record_bytes)
            prefetch(codes, (coming + 1) * record_bytes - 1)
            ceilings[place] = ceiling_of(codes, rows[place], words, search.planes, search.rounded)
        for place in range(len(run) if others else 0):
            first, count = rows[place], np.int64(spans[run[place], 1])
            ceilings[place] = ceilings[place] if count else np.nan
            for row in range(first + 1, first + count):
                other = ceiling_of(codes, row, words, search.planes, search.rounded)
                if other > ceilings[place]:
                    ceilings[place], rows[place] = other, row
        for block in range(0, len(run), BLOCK):
            reaching = reaching_in(ceilings, block, len(run), bar)
            while reaching:
                at, reaching = np.uint64(block + trailing_zeros(reaching)), reaching & (reaching - 1)
                enlist(search, size, run[at], ceilings[at], scale_of(codes, rows[at], words), np.float32(np.inf))
                size += 1
        counts[WAITING] = size
        make_room(search)


@step
def _probe(search: Search, packed: Integers, words: int, mask: Bytes, lists: _Lists) -> None:
    """Search the lists in rounds, the closest first, until the hits show that little can lie in the others."""
    bounds = array_at(packed[_BOUNDS], packed[_LISTS] + 1, np.int64)
    total, closeness, sizes = bounds[-1], lists.closeness[: packed[_LISTS]], lists.sizes
    codes = array_at(packed[_CODES], total * (8 * words + FACTOR_BYTES), np.uint8)
    owners = array_at(packed[_OWNERS], total, np.uint32)
    _measure_lists(search.query, bounds, lists)
    done, probed, wanted = np.float32(np.inf), 0, PROBED_ROWS_MIN
    while probed < min(wanted, total):
        level = level_for(closeness, sizes, wanted)
        for each in range(len(closeness)):
            if (level <= closeness[each]) & (closeness[each] < done):
                for start in range(bounds[each], bounds[each + 1], RUN):
                    stop = min(start + RUN, bounds[each + 1])
                    _estimate_run(search, codes, words, owners, mask, start, stop, closeness[each], lists.ceilings)
        settle(search, 0)
        if level == -np.inf:
            return
        done, probed = level, weight_reaching(closeness, sizes, level)
        wanted = _rows_wanted(search.best, closeness, lists, level, probed)


@step
def _estimate_run(
    search: Search,
    codes: Bytes,
    words: int,
    owners: Ordinals,
    mask: Bytes,
    start: int,
    stop: int,
    closeness: np.float32,
    ceilings: Floats,
) -> None:
    bar, size = bar_of(search), search.best.counts[WAITING]
    for place in range(stop - start):
        prefetch(codes, (start + place + _ROWS_AHEAD) * (8 * words + FACTOR_BYTES))
        ceilings[np.uint64(place)] = ceiling_of(codes, start + place, words, search.planes, search.rounded)
    for block in range(0, stop - start, BLOCK):
        reaching = reaching_in(ceilings, block, stop - start, bar)
        while reaching:
            place, reaching = block + trailing_zeros(reaching), reaching & (reaching - 1)
            node = owners[np.uint64(start + place)]
            enlist(search, size, node, ceilings[np.uint64(place)], scale_of(codes, start + place, words), closeness)
            size += (mask[node >> 3] >> (node & 7) & 1) if node >> 3 < len(mask) else not len(mask)
    search.best.counts[WAITING] = size
    make_room(search)


@part
def _measure_lists(query: Floats, bounds: Integers, lists: _Lists) -> None:
    for each in range(len(bounds) - 1):
        lists.sizes[each] = min(bounds[each + 1] - bounds[each], 2**31 - 1)
        lists.closeness[each] = 0 if lists.sizes[each] else -np.inf
        if lists.sizes[each] and len(bounds) > 2:
            lists.closeness[each] = compare(lists.centres, each, 2 * len(query), query, len(query), DOT)


@part
def _rows_wanted(best: Best, closeness: Floats, lists: _Lists, level: np.float32, probed: int) -> int:
    farthest, floor = np.float32(np.inf), floor_of(best)
    for slot in range(best.counts[KEPT]):
        if best.details[slot, SCALE] >= 0:
            farthest = min(farthest, best.details[slot, CLOSENESS])
    wanted = PATIENCE * weight_reaching(closeness, lists.sizes, farthest)
    if wanted > probed:
        return wanted
    closest, chances = level, 1.0 if floor == -np.inf else 0.0
    for each in range(len(closeness)):
        closest = max(closest, closeness[each])
    for each in range(len(closeness)):
        if closeness[each] < level and chances <= MISSED_SHARE:
            chances += _stray_chance(np.float64(closest - closeness[each]), lists.spread, np.float64(floor))
    return int(WIDENING * probed) + 1 if chances > MISSED_SHARE else 0


@part
def _shares_error(search: Search, errors: float) -> bool:
    """Whether the hits beat their estimates by more than chance would have them."""
    best, led, excess, scales = search.best, 0, 0.0, 0.0
    for slot in range(best.counts[KEPT]):
        if best.details[slot, SCALE] >= 0:
            estimate = to_estimate(np.float64(best.details[slot, SCORE]), search.stored.metric, search.rounded)
            led, excess, scales = (
                led + 1,
                excess + estimate - best.details[slot, CEILING],
                scales + best.details[slot, SCALE],
            )
    return led > 0 and excess > (_shared_error_from(led) - errors) * scales * search.rounded.deviation
