"""BM25 in two passes over a segment: match postings to the scope, then add up once the frequencies are known."""

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.intrinsics import popcount
from worlddb_kernels.compiled.jit import kernel, reads, step, writes

# In units of the bitmap's cost for one node.
_SEEK_COST = 16
_HOLE_COST = 128
_RUN_MAX = 256
_POSTINGS = (reads("uint32"), reads("uint8"), reads("int64"), reads("int64"))


@kernel(*_POSTINGS, reads("uint32"), writes("int64"), allocates=True)
def match(
    docs: Ordinals, counts: Bytes, starts: Integers, ends: Integers, nodes: Ordinals, frequencies: Integers
) -> tuple[Ordinals, Bytes, Integers] | None:
    """Return the scope position and count of each match, and where each term's matches stop. Add to `frequencies`.

    Return None if a term's postings are out of bounds.
    """
    postings = matches_max = stop = 0
    first = 1 << 32
    for term in range(len(starts)):
        if not 0 <= starts[term] <= ends[term] <= len(docs):
            return None
        if starts[term] < ends[term]:
            first, stop = min(first, docs[starts[term]]), max(stop, docs[ends[term] - 1] + 1)
            postings += ends[term] - starts[term]
            matches_max += min(ends[term] - starts[term], len(nodes))
    low = _seek(nodes, 0, len(nodes), first)
    high = _seek(nodes, low, len(nodes), stop)
    word_count = max(stop - first, 0) // 64 + 1
    holes = stop - first - (high - low)
    # Seeking costs a few mispredicted branches for each jump. A bitmap costs a little for every node and posting.
    by_bitmap = min(_SEEK_COST * matches_max, _HOLE_COST * len(starts) * holes) > high - low + postings + word_count
    room = postings + 1 if by_bitmap else matches_max
    positions, matched_counts = np.empty(room, np.uint32), np.empty(room, np.uint8)
    stops, bitmap = np.empty(len(starts), np.int64), np.empty(2 * word_count if by_bitmap else 0, np.int64)
    if by_bitmap:
        _fill_bitmap(bitmap, first, nodes, low, high)
    size = 0
    for term in range(len(starts)):
        start, end = starts[term], ends[term]
        if by_bitmap:
            stops[term] = _match_bitmap(docs, counts, start, end, bitmap, first, positions, matched_counts, size)
        else:
            stops[term] = _match_seeking(docs, counts, start, end, nodes, positions, matched_counts, size)
        frequencies[term] += stops[term] - size
        size = stops[term]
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
def _match_seeking(
    docs: Ordinals, counts: Bytes, posting: int, end: int, nodes: Ordinals, positions: Ordinals, kept: Bytes, size: int
) -> int:
    """Append one term's matches by jumping ahead in whichever list is behind. Return the new size."""
    position = 0
    while posting < end and position < len(nodes):
        doc, node = docs[np.uint64(posting)], nodes[np.uint64(position)]
        if doc < node:
            posting = _seek(docs, posting, end, node)
            continue
        position = _seek(nodes, position, len(nodes), doc)
        if position == len(nodes) or nodes[np.uint64(position)] != doc:
            continue
        # Until the scope's next hole, a position is the node's number less a constant. So if the last posting of a
        # run is where that predicts, they all are.
        shift = np.int64(doc) - position
        run = _RUN_MAX
        while run and posting < end:
            run = min(run, end - posting)
            doc = docs[np.uint64(posting + run - 1)]
            last = doc - shift
            if not position + run - 1 <= last < len(nodes) or nodes[np.uint64(last)] != doc:
                # Rounded so that a run of one is always tried, which is what guarantees progress.
                run = (run + 2) >> 2
                continue
            for index in range(run):
                source, target = np.uint64(posting + index), np.uint64(size + index)
                positions[target], kept[target] = min(np.uint32(docs[source] - shift), np.uint32(last)), counts[source]
            size, posting, position = size + run, posting + run, int(last) + 1
    return size


@step
def _fill_bitmap(bitmap: Integers, first: int, nodes: Ordinals, low: int, high: int) -> None:
    """For each 64 node numbers from `first`, store which are in the scope, then the position of the first that is."""
    for index in range(len(bitmap)):
        bitmap[index] = 0
    for position in range(low, high):
        offset = nodes[np.uint64(position)] - first
        if 0 <= offset < 32 * len(bitmap):
            bitmap[np.uint64(2 * (offset >> 6))] |= 1 << (offset & 63)
    for index in range(0, len(bitmap), 2):
        bitmap[index + 1] = low
        low += popcount(bitmap[index])


@step
def _match_bitmap(
    docs: Ordinals,
    counts: Bytes,
    start: int,
    end: int,
    bitmap: Integers,
    first: int,
    positions: Ordinals,
    kept: Bytes,
    size: int,
) -> int:
    """Append one term's matches without branching on them: every posting is written, and only a match is kept."""
    for posting in range(start, end):
        offset = docs[np.uint64(posting)] - first
        if 0 <= offset < 32 * len(bitmap):
            members, before = bitmap[np.uint64(2 * (offset >> 6))], bitmap[np.uint64(2 * (offset >> 6) + 1)]
            positions[np.uint64(size)] = before + popcount(members & ~(-1 << (offset & 63)))
            kept[np.uint64(size)] = counts[np.uint64(posting)]
            size += members >> (offset & 63) & 1
    return size


@step
def _seek(values: Ordinals, low: int, end: int, target: int) -> int:
    """Return the first index from `low` whose value is `target` or more, else `end`."""
    if low == end:
        return end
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
