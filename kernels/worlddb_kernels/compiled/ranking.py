"""Exact scores and the best k of them: for a whole scope, or for the nodes that their ceilings leave in doubt."""

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.intrinsics import BLOCK, block_reaching, compare, popcount, prefetch
from worlddb_kernels.compiled.jit import kernel, reads, step, writes

_LINE_BYTES = 64
_NODES_AHEAD = 4
# Past this much of a row, the processor's own prefetcher has caught on.
_PREFETCH_BYTES_MAX = 2048
_BANDS = 3
_LOWEST = np.finfo(np.float32).min

# Vectors come as bytes, since numba has no float16.
_SCOPE = (reads("uint8", 2), reads("uint32", 2), reads("uint32"), reads("float32"), types.int64)


@kernel(*_SCOPE, writes("float32"))
def scan(vectors: Bytes, spans: Ordinals, nodes: Ordinals, query: Floats, metric: int, scores: Floats) -> bool:
    """Fill `scores`. Return False if a node or a row is out of bounds."""
    return _score(vectors, spans, nodes, len(nodes), query, metric, scores)


@kernel(reads("float32"), writes("int64"))
def top_k(scores: Floats, best: Integers) -> int:
    """Fill `best`, which is not empty, with positions. Return how many."""
    return _select(scores, len(scores), best)


@kernel(*_SCOPE, writes("float32"), writes("int64"), writes("int64"), writes("uint32", 2), writes("float32", 2))
def rescore(
    vectors: Bytes,
    spans: Ordinals,
    nodes: Ordinals,
    query: Floats,
    metric: int,
    ceilings: Floats,
    first: Integers,
    best: Integers,
    node_room: Ordinals,
    score_room: Floats,
) -> tuple[int, int]:
    """Score nodes in bands of falling ceilings, until no ceiling left reaches the kth best score.

    The first rows of the two rooms get the scored nodes, in order, and their scores; `best` gets positions in those
    rows. Returns the count of each, or -1 first if a row is out of bounds. `first` is room for the first band, and
    neither it nor `best` is empty.
    """
    size = _select(ceilings, len(ceilings), first)
    if size == 0:
        return 0, 0
    level = ceilings[first[size - 1]]
    rescored, band_nodes, scores, band_scores = node_room[0], node_room[1], score_room[0], score_room[1]
    count = found = 0
    for band in range(_BANDS):
        added = _take_band(ceilings, level, nodes, band_nodes)
        if not _score(vectors, spans, band_nodes, added, query, metric, band_scores):
            return -1, 0
        _merge(rescored, scores, count, band_nodes, band_scores, added)
        count += added
        found = _select(scores, count, best)
        floor = scores[best[found - 1]] if found == len(best) else _LOWEST
        if floor >= level:
            break
        # Stopping halfway lets the likelier nodes raise the floor, which spares many of the rest.
        level = np.float32((level + floor) / 2) if band < _BANDS - 2 else floor
    return count, found


@step
def _take_band(ceilings: Floats, level: np.float32, nodes: Ordinals, band: Ordinals) -> int:
    """List the nodes whose ceilings reach `level`, and strike those ceilings out."""
    size = 0
    for start in range(0, len(nodes), BLOCK):
        reaching = _reaching(ceilings, start, len(nodes), level)
        while reaching:
            position = start + popcount(~reaching & (reaching - 1))
            reaching &= reaching - 1
            band[size] = nodes[position]
            ceilings[position] = -np.inf
            size += 1
    return size


@step
def _merge(nodes: Ordinals, scores: Floats, count: int, new_nodes: Ordinals, new_scores: Floats, added: int) -> None:
    """Merge in place from the back, keeping node order so that ties fall to the lower node."""
    while added:
        target = count + added - 1
        if count and nodes[count - 1] > new_nodes[added - 1]:
            count -= 1
            nodes[target], scores[target] = nodes[count], scores[count]
        else:
            added -= 1
            nodes[target], scores[target] = new_nodes[added], new_scores[added]


@step
def _score(
    vectors: Bytes, spans: Ordinals, nodes: Ordinals, count: int, query: Floats, metric: int, scores: Floats
) -> bool:
    row_bytes = vectors.shape[1]
    for position in range(count):
        if position + 4 * _NODES_AHEAD < count:
            prefetch(spans, 8 * nodes[position + 4 * _NODES_AHEAD])
        if position + _NODES_AHEAD < count and nodes[position + _NODES_AHEAD] < len(spans):
            start = spans[nodes[position + _NODES_AHEAD], 0] * row_bytes
            for offset in range(0, min(row_bytes, _PREFETCH_BYTES_MAX), _LINE_BYTES):
                prefetch(vectors, start + offset)
        node = nodes[position]
        if node >= len(spans):
            return False
        first = np.int64(spans[node, 0])
        best = np.float32(-np.inf)
        for row in range(first, first + spans[node, 1]):
            if row >= len(vectors):
                return False
            score = compare(vectors, row, row_bytes, query, len(query), metric)
            best = score if score > best else best
        scores[position] = best
    return True


@step
def _select(scores: Floats, count: int, best: Integers) -> int:
    """Keep the best positions in a heap whose root is the worst of them, then sort it."""
    size = 0
    floor = np.float32(-np.inf)
    for start in range(0, count, BLOCK):
        if not _reaching(scores, start, count, floor):
            continue
        for position in range(start, min(start + BLOCK, count)):
            if scores[position] > floor:
                if size < len(best):
                    _sift_up(scores, best, size, position)
                    size += 1
                else:
                    _sift_down(scores, best, size, position)
                if size == len(best):
                    floor = scores[best[0]]
    for last in range(size - 1, 0, -1):
        position, best[last] = best[last], best[0]
        _sift_down(scores, best, last, position)
    return size


@step
def _reaching(scores: Floats, start: int, count: int, level: np.float32) -> int:
    """Return a bit for each score in the block at `start` that is `level` or more."""
    if start + BLOCK <= count:
        return int(block_reaching(scores, start, level))
    bits = 0
    for offset in range(count - start):
        bits |= int(scores[start + offset] >= level) << offset
    return bits


@step
def _worse(scores: Floats, one: int, other: int) -> bool:
    return bool(scores[one] < scores[other] or (scores[one] == scores[other] and one > other))


@step
def _sift_up(scores: Floats, heap: Integers, hole: int, position: int) -> None:
    while hole > 0 and _worse(scores, position, heap[(hole - 1) >> 1]):
        heap[hole] = heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap[hole] = position


@step
def _sift_down(scores: Floats, heap: Integers, size: int, position: int) -> None:
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size and _worse(scores, heap[child + 1], heap[child]):
            child += 1
        if not _worse(scores, heap[child], position):
            break
        heap[hole] = heap[child]
        hole = child
    heap[hole] = position
