"""The best nodes that one search has scored so far, in a heap whose root is the worst of them."""

from typing import NamedTuple

import numpy as np

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.intrinsics import LINE_BYTES, PREFETCH_BYTES_MAX, compare, prefetch
from worlddb_kernels.compiled.jit import part, step

# The places of `Best.counts`: the nodes in the heap, the candidates that wait, those that the last band left waiting,
# and whether there was a band; then, for the whole batch, the unchecked rows, and whether anything lay out of bounds.
KEPT, WAITING, LEFT, HAS_FLOOR, NOTED, FAILED = range(6)
COUNTS = 6
# The columns of `Best.details` and of the candidates. A node that no code led to has a scale below zero.
CEILING, SCALE, CLOSENESS, SCORE = range(4)

NODES_AHEAD = 4


class Stored(NamedTuple):
    """Part of `Searched`. Vectors come as bytes, since numba has no float16."""

    metric: int
    vectors: Bytes
    tail: Bytes
    spans: Ordinals
    tail_spans: Ordinals
    checked: Bytes
    # Gets the unchecked rows that were read, as far as it has room.
    noted: Ordinals


class Best(NamedTuple):
    """`heap` has places in `nodes` and `details`."""

    heap: Integers
    nodes: Ordinals
    details: Floats
    counts: Integers
    # Room for the spans of the nodes that are being scored.
    spans: Integers


@part
def score_nodes(stored: Stored, query: Floats, nodes: Ordinals, leads: Floats, is_led: np.bool_, best: Best) -> None:
    """Keep those of the nodes that belong. If `is_led`, `leads` has a column for each."""
    spans, counts, sealed, row_bytes = best.spans, best.counts, len(stored.vectors), stored.vectors.shape[1]
    for place in range(len(nodes)):
        node = np.int64(nodes[place])
        table, node = (
            (stored.spans, node) if node < len(stored.spans) else (stored.tail_spans, node - len(stored.spans))
        )
        if node >= len(table):
            counts[FAILED] = 1
            return
        spans[place, 0], spans[place, 1] = table[node, 0], table[node, 1]
    for place in range(-NODES_AHEAD, len(nodes)):
        if place + NODES_AHEAD < len(nodes):
            # With `prefetch_row`, exact search takes a tenth longer.
            for offset in range(0, min(row_bytes, PREFETCH_BYTES_MAX), LINE_BYTES):
                prefetch(stored.vectors, spans[place + NODES_AHEAD, 0] * row_bytes + offset)
            prefetch(stored.checked, spans[place + NODES_AHEAD, 0])
        if place < 0:
            continue
        score = np.float32(-np.inf)
        for row in range(spans[place, 0], spans[place, 0] + spans[place, 1]):
            rows, own = (stored.vectors, row) if row < sealed else (stored.tail, row - sealed)
            if own >= len(rows):
                counts[FAILED] = 1
                return
            if row < len(stored.checked) and not stored.checked[row]:
                if counts[NOTED] < len(stored.noted):
                    stored.noted[counts[NOTED]] = row
                counts[NOTED] += 1
            other = compare(rows, own, row_bytes, query, len(query), stored.metric)
            score = other if other > score else score
        slot = keep(best, nodes[place], score) if score >= floor_of(best) else -1
        for column in range(SCORE if is_led and slot >= 0 else 0):
            best.details[slot, column] = leads[column, place]


@step
def floor_of(best: Best) -> np.float32:
    """The score that a node must reach."""
    return np.float32(best.details[best.heap[0], SCORE] if best.counts[KEPT] == len(best.heap) else -np.inf)


@part
def keep(best: Best, node: np.uint32, score: np.float32) -> int:
    """Return the node's place, or -1 if it does not belong."""
    heap, size = best.heap, best.counts[KEPT]
    if not score > -np.inf or (size == len(heap) and not _is_worse(best, heap[0], node, score)):
        return -1
    slot = heap[0] if size == len(heap) else size
    best.nodes[slot], best.details[slot, SCORE], best.details[slot, SCALE] = node, score, -1
    if size == len(heap):
        _sift_down(best, size, slot)
        return int(slot)
    best.counts[KEPT], hole = size + 1, size
    while hole > 0 and not _is_worse(best, heap[(hole - 1) >> 1], node, score):
        heap[hole], hole = heap[(hole - 1) >> 1], (hole - 1) >> 1
    heap[hole] = slot
    return int(slot)


@part
def drain(best: Best, nodes: Ordinals, scores: Floats) -> int:
    """List the kept nodes, best first, as far as there is room. Return how many."""
    for last in range(best.counts[KEPT] - 1, -1, -1):
        if last < len(nodes):
            nodes[last], scores[last] = best.nodes[best.heap[0]], best.details[best.heap[0], SCORE]
        _sift_down(best, last, best.heap[last])
    return int(min(best.counts[KEPT], len(nodes)))


@step
def _is_worse(best: Best, slot: int, node: np.uint32, score: np.float32) -> bool:
    own = best.details[slot, SCORE]
    return bool(own < score or (own == score and best.nodes[slot] > node))


@step
def _sift_down(best: Best, size: int, slot: int) -> None:
    heap, hole = best.heap, 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size and _is_worse(
            best, heap[child + 1], best.nodes[heap[child]], best.details[heap[child], SCORE]
        ):
            child += 1
        if not _is_worse(best, heap[child], best.nodes[slot], best.details[slot, SCORE]):
            break
        heap[hole], hole = heap[child], child
    heap[hole] = slot
