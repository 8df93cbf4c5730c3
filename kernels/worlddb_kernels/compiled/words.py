"""BM25 in two passes: match postings to the scope, then add up once the frequencies are known."""

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Integers, Keys, Ordinals
from worlddb_kernels.compiled.intrinsics import popcount, prefetch, trailing_zeros
from worlddb_kernels.compiled.jit import kernel, reads, step, writes
from worlddb_kernels.compiled.pointers import bytes_at, integers_at, keys_at, ordinals_at
from worlddb_kernels.lexicon import (
    BLOCK_BYTES,
    COUNTS,
    COUNTS_PASSED,
    DOC_COUNT,
    DOCS,
    DOCS_PASSED,
    END,
    FIRST,
    KEY_COUNT,
    KEYS,
    OFFSETS,
)

# In units of the bitmap's cost for one node.
_SEEK_COST = 16
# Scores are added up for this many nodes at a time, which fit in the processor's cache.
_WINDOW = 8192
_STRIDES = (4096, 64)
_AHEAD = 24
_MATCHES = (reads("uint32"), reads("uint8"), reads("int64"))


@kernel(reads("int64", 2), reads("uint64"), reads("uint32"), writes("int64", 3))
def locate(tables: Integers, hashes: Keys, nodes: Ordinals, ranges: Integers) -> int:
    """Fill `ranges`, which is zeros. Return how many of their blocks have yet to pass, or -1 if out of bounds."""
    unpassed = position = 0
    for table in range(len(tables)):
        position = seek(nodes, position, len(nodes), tables[table, FIRST])
        if position == len(nodes) or nodes[position] >= tables[table, END]:
            continue
        keys = keys_at(tables[table, KEYS], tables[table, KEY_COUNT])
        offsets = integers_at(tables[table, OFFSETS], len(keys) + 1)
        for term in range(len(hashes)):
            place = _find(keys, hashes[term])
            if place >= 0:
                start, end = offsets[place], offsets[place + 1]
                if not 0 <= start <= end <= tables[table, DOC_COUNT]:
                    return -1
                ranges[table, 0, term], ranges[table, 1, term] = start, end
                unpassed += _unpassed(tables[table, DOCS_PASSED], 4 * start, 4 * end)
                unpassed += _unpassed(tables[table, COUNTS_PASSED], start, end)
    return unpassed


@kernel(reads("int64", 2), reads("int64", 3), reads("uint32"), allocates=True)
def match(tables: Integers, ranges: Integers, nodes: Ordinals) -> tuple[Ordinals, Bytes, Integers] | None:
    """Return the scope position and count of each match, and where each term's matches stop.

    Return None if a term's postings are out of bounds.
    """
    terms, room = ranges.shape[2], 1
    # For each table: its first matching node, the scope's positions that it covers, and where its bitmap lies, if any.
    firsts, lows, highs = np.zeros((3, len(tables)), np.int64)
    bounds = np.zeros(len(tables) + 1, np.int64)
    for table in range(len(tables)):
        docs = ordinals_at(tables[table, DOCS], tables[table, DOC_COUNT])
        starts, ends = ranges[table, 0], ranges[table, 1]
        postings = matches_max = stop = 0
        first = 1 << 32
        for term in range(terms):
            if not 0 <= starts[term] <= ends[term] <= len(docs):
                return None
            if starts[term] < ends[term]:
                first, stop = min(first, docs[starts[term]]), max(stop, docs[ends[term] - 1] + 1)
                postings += ends[term] - starts[term]
                matches_max += min(ends[term] - starts[term], len(nodes))
        low = seek(nodes, 0, len(nodes), first)
        high = seek(nodes, low, len(nodes), stop)
        word_count = max(stop - first, 0) // 64 + 1
        by_bitmap = _is_bitmap_cheaper(nodes, low, high, max(stop - first, 1), starts, ends, postings + word_count)
        firsts[table], lows[table], highs[table] = first, low, high
        bounds[table + 1] = bounds[table] + (2 * word_count if by_bitmap else 0)
        room += postings if by_bitmap else matches_max
    positions, kept = np.empty(room, np.uint32), np.empty(room, np.uint8)
    stops, bitmaps = np.empty(terms, np.int64), np.empty(bounds[-1], np.int64)
    for table in range(len(tables)):
        _fill_bitmap(bitmaps[bounds[table] : bounds[table + 1]], firsts[table], nodes, lows[table], highs[table])
    size = 0
    for term in range(terms):
        for table in range(len(tables)):
            docs = ordinals_at(tables[table, DOCS], tables[table, DOC_COUNT])
            counts = bytes_at(tables[table, COUNTS], len(docs))
            start, end = ranges[table, 0, term], ranges[table, 1, term]
            if bounds[table] < bounds[table + 1]:
                bitmap = bitmaps[bounds[table] : bounds[table + 1]]
                size = _match_bitmap(docs, counts, start, end, bitmap, firsts[table], positions, kept, size)
            else:
                size = _match_seeking(docs, counts, start, end, nodes, lows[table], positions, kept, size)
        stops[term] = size
    return positions, kept, stops


@kernel(*_MATCHES, reads("float32"), types.float32, types.float32, allocates=True)
def accumulate(
    positions: Ordinals, counts: Bytes, stops: Integers, lengths: Floats, base: float, slope: float
) -> tuple[Ordinals, Floats, Integers]:
    """Return the positions that matched, rising; their scores; and each term's frequency."""
    terms = len(stops)
    frequencies, cursors, order = np.empty(terms, np.int64), np.zeros(terms, np.int64), np.empty(terms, np.int64)
    for term in range(terms):
        cursors[term] = stops[term - 1] if term else 0
        frequencies[term] = stops[term] - cursors[term]
    gains, most = np.empty(terms, np.float32), stops[-1] if terms else 0
    order_terms(frequencies, len(lengths), order, gains)
    matched, scores = np.empty(most, np.uint32), np.empty(most, np.float32)
    window = min(_WINDOW, len(lengths))
    sums, touched = np.zeros(window, np.float32), np.zeros(window // 64 + 1, np.int64)
    size = 0
    while True:
        low = len(lengths)
        for term in range(terms):
            if cursors[term] < stops[term]:
                low = min(low, positions[cursors[term]])
        if low == len(lengths):
            return matched[:size], scores[:size], frequencies
        for rank in range(terms):
            index, stop, gain = cursors[order[rank]], stops[order[rank]], gains[rank]
            while index < stop:
                offset = np.int64(positions[np.uint64(index)]) - low
                if not 0 <= offset < window:
                    break
                prefetch(lengths, 4 * positions[np.uint64(min(index + _AHEAD, stop - 1))])
                length = lengths[np.uint64(low + offset)]
                sums[np.uint64(offset)] += term_score(gain, counts[np.uint64(index)], length, base, slope)
                touched[np.uint64(offset >> 6)] |= 1 << (offset & 63)
                index += 1
            cursors[order[rank]] = index
        for word in range(len(touched)):
            bits, touched[word] = touched[word], 0
            while bits:
                place = np.uint64(64 * word + trailing_zeros(bits))
                matched[np.uint64(size)], scores[np.uint64(size)] = low + np.int64(place), sums[place]
                sums[place], bits, size = 0, bits & (bits - 1), size + 1


@kernel(*_MATCHES, writes("float32", 2))
def tabulate(positions: Ordinals, counts: Bytes, stops: Integers, table: Floats) -> None:
    """Write the counts into `table`, which has a row for each term."""
    for term in range(len(stops)):
        for index in range(stops[term - 1] if term else 0, stops[term]):
            table[term, positions[index]] = counts[index]


@step
def order_terms(frequencies: Integers, size: int, order: Integers, gains: Floats) -> None:
    """Fill `order` with the terms, rarest first, and `gains` to match. Sums in this order have the same bits."""
    terms = len(frequencies)
    for term in range(terms):
        order[term] = frequencies[term] * terms + term
    # Shell's sort, which unlike numba's takes no time to compile.
    gap = terms
    while gap > 1:
        gap = gap // 3 + (gap % 3 > 0)
        for last in range(gap, terms):
            for place in range(last, gap - 1, -gap):
                if order[place - gap] < order[place]:
                    break
                order[place - gap], order[place] = order[place], order[place - gap]
    for rank in range(terms):
        frequency, order[rank] = divmod(order[rank], terms)
        gains[rank] = np.log1p((size - frequency + 0.5) / (frequency + 0.5))


@step
def term_score(gain: np.float32, count: np.uint8, length: np.float32, base: float, slope: float) -> np.float32:
    return gain * np.float32(count) / (np.float32(count) + base + slope * length)


@step
def _find(keys: Keys, key: np.uint64) -> int:
    """Return its place, or -1. Keys are hashes, so the first steps go to where an even spread would put it."""
    low, high = 0, len(keys)
    middle, stride = int(high * (np.float64(key) / 2.0**64)), 1 + int(np.sqrt(high))
    for probe in (middle - stride, middle + stride):
        if low <= probe < high:
            low, high = (probe + 1, high) if keys[probe] < key else (low, probe)
    while low < high:
        middle = (low + high) >> 1
        below = keys[np.uint64(middle)] < key
        low, high = (middle + 1 if below else low), (high if below else middle)
    return low if low < len(keys) and keys[low] == key else -1


@step
def _unpassed(flags_address: int, start_bytes: int, end_bytes: int) -> int:
    count, stop = 0, -(-end_bytes // BLOCK_BYTES)
    if flags_address and start_bytes < end_bytes:
        flags = bytes_at(flags_address, stop)
        for block in range(start_bytes // BLOCK_BYTES, stop):
            count += flags[block] == 0
    return count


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
    docs: Ordinals,
    counts: Bytes,
    posting: int,
    end: int,
    nodes: Ordinals,
    position: int,
    positions: Ordinals,
    kept: Bytes,
    size: int,
) -> int:
    """Append one term's matches by jumping ahead in whichever list is behind. Return the new size."""
    while posting < end and position < len(nodes):
        doc, node = docs[np.uint64(posting)], nodes[np.uint64(position)]
        if doc < node:
            posting = seek(docs, posting, end, node)
        elif node < doc:
            position = seek(nodes, position, len(nodes), doc)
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
def seek(values: Ordinals, low: int, end: int, target: int) -> int:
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
