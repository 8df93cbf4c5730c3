"""BM25 in two passes over a segment: match postings to the scope, then add up once the frequencies are known."""

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.jit import kernel, reads, step, writes

_POSTINGS = (reads("uint32"), reads("uint8"), reads("int64"), reads("int64"))


@kernel(*_POSTINGS, reads("uint32"), writes("int64"), allocates=True)
def match(
    docs: Ordinals, counts: Bytes, starts: Integers, ends: Integers, nodes: Ordinals, frequencies: Integers
) -> tuple[Ordinals, Bytes, Integers] | None:
    """Return the scope position and count of each match, and where each term's matches stop. Add to `frequencies`.

    Return None if a term's postings are out of bounds.
    """
    room = 0
    for term in range(len(starts)):
        if not 0 <= starts[term] <= ends[term] <= len(docs):
            return None
        room += min(ends[term] - starts[term], len(nodes))
    positions, matched_counts = np.empty(room, np.uint32), np.empty(room, np.uint8)
    stops = np.empty(len(starts), np.int64)
    size = 0
    for term in range(len(starts)):
        posting, end, position, before = starts[term], ends[term], 0, size
        while posting < end and position < len(nodes):
            doc, node = docs[np.uint64(posting)], nodes[np.uint64(position)]
            if doc < node:
                posting = _seek(docs, posting, end, node)
                continue
            position = _seek(nodes, position, len(nodes), doc)
            if position < len(nodes) and nodes[np.uint64(position)] == doc:
                # Until the scope's next hole, a node's position is its number less a constant.
                shift = np.int64(doc) - position
                while True:
                    positions[np.uint64(size)], matched_counts[np.uint64(size)] = position, counts[np.uint64(posting)]
                    size, posting, position = size + 1, posting + 1, position + 1
                    if posting == end:
                        break
                    doc = docs[np.uint64(posting)]
                    guess = doc - shift
                    if not position <= guess < len(nodes) or nodes[np.uint64(guess)] != doc:
                        break
                    position = guess
        stops[term] = size
        frequencies[term] += size - before
    return positions, matched_counts, stops


@kernel(
    *(reads("uint32"), reads("uint8"), reads("int64"), reads("int64"), reads("float32"), reads("float32")),
    *(types.float64, types.float64, writes("float32")),
)
def accumulate(
    positions: Ordinals,
    counts: Bytes,
    stops: Integers,
    frequencies: Integers,
    weights: Floats,
    lengths: Floats,
    base: float,
    slope: float,
    scores: Floats,
) -> None:
    """Add one segment's matches to `scores`."""
    start = 0
    for term in range(len(stops)):
        rarity = np.log1p((len(scores) - frequencies[term] + 0.5) / (frequencies[term] + 0.5))
        weight = np.float32(weights[term] * rarity)
        for index in range(start, stops[term]):
            position, count = positions[np.uint64(index)], np.float32(counts[np.uint64(index)])
            scores[position] += weight * count / (count + np.float32(base) + np.float32(slope) * lengths[position])
        start = stops[term]


@step
def _seek(values: Ordinals, low: int, end: int, target: int) -> int:
    """Return the first index from `low` whose value is `target` or more, else `end`."""
    # Values are distinct, so the answer is no further away than the difference, and in a dense list it is near there.
    high = min(low + max(int(np.int64(target) - np.int64(values[np.uint64(low)])), 0), end)
    stride = 1
    while low + stride <= high:
        if values[np.uint64(high - stride)] < target:
            low = high - stride + 1
            break
        if values[np.uint64(low + stride - 1)] >= target:
            high = low + stride - 1
            break
        low, high, stride = low + stride, high - stride, 2 * stride
    while low < high:
        middle = (low + high) >> 1
        below = values[np.uint64(middle)] < target
        low, high = (middle + 1 if below else low), (high if below else middle)
    return low
