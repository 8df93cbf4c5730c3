"""BM25 in two passes over a segment: match postings to the scope, then add up once the frequencies are known."""

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.intrinsics import popcount, prefetch
from worlddb_kernels.compiled.jit import kernel, reads, step, writes

# In units of the bitmap's cost for one node.
_SEEK_COST = 16
# Scores are added up for this many nodes at a time, which fit in the processor's cache.
_WINDOW = 8192
_STRIDES = (4096, 64)
_AHEAD = 24
_POSTINGS = (reads("uint32"), reads("uint8"), reads("int64"), reads("int64"))
_MATCHES = (reads("uint32"), reads("uint8"), reads("int64"))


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
    by_bitmap = _is_bitmap_cheaper(nodes, low, high, max(stop - first, 1), starts, ends, postings + word_count)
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
    *(*_MATCHES, reads("int64"), reads("float32"), reads("float32"), types.float64, types.float64),
    *(writes("uint32"), writes("float32")),
    allocates=True,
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
    matched: Ordinals,
    scores: Floats,
) -> int:
    """List the positions that one segment matched, rising, with their scores. Return how many."""
    gains, cursors = np.empty(len(stops), np.float32), np.zeros(len(stops), np.int64)
    for term in range(len(stops)):
        gains[term] = weights[term] * np.log1p((len(lengths) - frequencies[term] + 0.5) / (frequencies[term] + 0.5))
        cursors[term] = stops[term - 1] if term else 0
    sums, touched = np.zeros(_WINDOW, np.float32), np.zeros(_WINDOW // 64, np.int64)
    size = 0
    while True:
        low = len(lengths)
        for term in range(len(stops)):
            if cursors[term] < stops[term]:
                low = min(low, positions[cursors[term]])
        if low == len(lengths):
            return size
        for term in range(len(stops)):
            index, stop, gain = cursors[term], stops[term], gains[term]
            while index < stop:
                offset = np.int64(positions[np.uint64(index)]) - low
                if not 0 <= offset < _WINDOW:
                    break
                prefetch(lengths, 4 * positions[np.uint64(min(index + _AHEAD, stop - 1))])
                count, length = np.float32(counts[np.uint64(index)]), lengths[np.uint64(low + offset)]
                sums[np.uint64(offset)] += gain * count / (count + np.float32(base) + np.float32(slope) * length)
                touched[np.uint64(offset >> 6)] |= 1 << (offset & 63)
                index += 1
            cursors[term] = index
        for word in range(len(touched)):
            bits, touched[word] = touched[word], 0
            while bits:
                place = np.uint64(64 * word + popcount(~bits & (bits - 1)))
                matched[np.uint64(size)], scores[np.uint64(size)] = low + np.int64(place), sums[place]
                sums[place], bits, size = 0, bits & (bits - 1), size + 1


@kernel(*_MATCHES, writes("float32", 2))
def tabulate(positions: Ordinals, counts: Bytes, stops: Integers, table: Floats) -> None:
    """Write one segment's counts into `table`, which has a row for each term."""
    for term in range(len(stops)):
        for index in range(stops[term - 1] if term else 0, stops[term]):
            table[term, positions[index]] = counts[index]


@step
def _is_bitmap_cheaper(
    nodes: Ordinals, low: int, high: int, width: int, starts: Integers, ends: Integers, bitmap_cost: int
) -> bool:
    """Seeking costs a jump for each run of the scope or each posting. A bitmap costs a little for all it covers."""
    runs = high - low
    if runs < bitmap_cost:
        runs = 1
        for position in range(low + 1, high):
            runs += nodes[np.uint64(position)] != nodes[np.uint64(position - 1)] + 1
    jumps = 0
    for term in range(len(starts)):
        postings = ends[term] - starts[term]
        jumps += min(postings, runs + postings * (high - low) // width)
    return _SEEK_COST * jumps > bitmap_cost + min(high - low, _STRIDES[-1] * (width - (high - low)))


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
        elif node < doc:
            position = _seek(nodes, position, len(nodes), doc)
        else:
            positions[np.uint64(size)], kept[np.uint64(size)] = position, counts[np.uint64(posting)]
            size, posting, position = size + 1, posting + 1, position + 1
    return size


@step
def _fill_bitmap(bitmap: Integers, first: int, nodes: Ordinals, low: int, high: int) -> None:
    """For each 64 node numbers from `first`, store which are in the scope, then the position of the first that is."""
    for index in range(len(bitmap)):
        bitmap[index] = 0
    position, bits = low, 32 * len(bitmap)
    while position < high:
        offset, run = np.int64(nodes[np.uint64(position)]) - first, 0
        if not 0 <= offset < bits:
            break
        if not offset & 63:
            # Nodes are distinct, so a run has no hole if its last one is where that predicts.
            for stride in _STRIDES:
                fits = not run and position + stride <= high and offset + stride <= bits
                if fits and nodes[np.uint64(position + stride - 1)] - first == offset + stride - 1:
                    run = stride
        for word in range(offset >> 6, (offset + run) >> 6):
            bitmap[np.uint64(2 * word)] = -1
        bitmap[np.uint64(2 * (offset >> 6))] |= 1 << (offset & 63)
        position += max(run, 1)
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
    if low == end or values[np.uint64(low)] >= target:
        return low
    least, most = np.int64(values[np.uint64(low)]), np.int64(values[np.uint64(end - 1)])
    if most < target:
        return end
    # Values are spread fairly evenly, so strides from a guess touch fewer cache lines than strides from `low`.
    guess, stride = low + int((end - 1 - low) * ((target - least) / (most - least))), 1
    if values[np.uint64(guess)] < target:
        while guess + stride < end and values[np.uint64(guess + stride)] < target:
            guess, stride = guess + stride, 2 * stride
        low, high = guess + 1, min(guess + stride, end)
    else:
        while guess - stride > low and values[np.uint64(guess - stride)] >= target:
            guess, stride = guess - stride, 2 * stride
        low, high = max(guess - stride, low), guess
    while low < high:
        middle = (low + high) >> 1
        below = values[np.uint64(middle)] < target
        low, high = (middle + 1 if below else low), (high if below else middle)
    return low
