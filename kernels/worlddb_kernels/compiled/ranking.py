"""Exact scores of some nodes, and the best k of any scores."""

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.best import NODES_AHEAD
from worlddb_kernels.compiled.intrinsics import BLOCK, block_reaching, compare, prefetch, prefetch_row
from worlddb_kernels.compiled.jit import kernel, reads, step, writes


# Vectors come as bytes, since numba has no float16.
@kernel(reads("uint8", 2), reads("uint32", 2), reads("uint32"), reads("float32"), types.int64, writes("float32"))
def scan(vectors: Bytes, spans: Ordinals, nodes: Ordinals, query: Floats, metric: int, scores: Floats) -> bool:
    """Fill `scores`. Return False if a node or a row is out of bounds."""
    count, row_bytes = len(nodes), vectors.shape[1]
    for position in range(count):
        if position + 4 * NODES_AHEAD < count:
            prefetch(spans, 8 * nodes[position + 4 * NODES_AHEAD])
        if position + NODES_AHEAD < count and nodes[position + NODES_AHEAD] < len(spans):
            prefetch_row(vectors, spans[nodes[position + NODES_AHEAD], 0], row_bytes)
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


@kernel(reads("float32"), writes("int64"))
def top_k(scores: Floats, best: Integers) -> int:
    """Fill `best`, which is not empty, with positions, and return how many. It is a heap until it is sorted."""
    count, size, floor = len(scores), 0, np.float32(-np.inf)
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
