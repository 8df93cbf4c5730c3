"""The best k by BM25 in a dense scope, exactly, without scoring every match.

Scores are added up for a window of nodes at a time. Once k are known, the commonest terms cannot lift a node among
them by themselves, so they are only looked up for the nodes that the others bring near enough. That is MaxScore.
"""

import numpy as np
from numba import types
from numpy.typing import NDArray

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.intrinsics import trailing_zeros
from worlddb_kernels.compiled.jit import kernel, reads, step, writes
from worlddb_kernels.compiled.pointers import bytes_at, ordinals_at
from worlddb_kernels.compiled.words import order_terms, seek, term_score
from worlddb_kernels.lexicon import COUNTS, DOC_COUNT, DOCS

Lengths = NDArray[np.uint16]

_WINDOW = 8192
# The terms that are looked up may be worth this share of the kth score. With more, too many nodes come near enough.
_LOOKED_UP_SHARE = 0.45
# More than rounding can add to a sum, for each of its terms.
_SLACK = 2.0**-22
# In units of reading one posting.
_SEEK_COST = 24
_LAST_NODE = 2**32 - 1


@kernel(
    *(reads("int64", 2), reads("int64", 3), types.int64, reads("uint16"), reads("uint32"), types.boolean, types.int64),
    *(types.float32, types.float32, writes("uint32"), writes("float32")),
    allocates=True,
)
def best(
    tables: Integers,
    ranges: Integers,
    first: int,
    lengths: Lengths,
    outsiders: Ordinals,
    are_listed: bool,
    size: int,
    base: float,
    slope: float,
    nodes: Ordinals,
    scores: Floats,
) -> int:
    """Fill `nodes`, which is not empty, and `scores`. Return how many, or -1 if postings are out of bounds."""
    terms = ranges.shape[2]
    ranges, frequencies = ranges.copy(), np.zeros(terms, np.int64)
    for table in range(len(tables)):
        docs = ordinals_at(tables[table, DOCS], tables[table, DOC_COUNT])
        for term in range(terms):
            if not 0 <= ranges[table, 0, term] <= ranges[table, 1, term] <= len(docs):
                return -1
            start = seek(docs, ranges[table, 0, term], ranges[table, 1, term], first)
            end = seek(docs, start, ranges[table, 1, term], first + len(lengths))
            ranges[table, 0, term], ranges[table, 1, term] = start, end
            frequencies[term] += _count_inside(docs, start, end, first, lengths, outsiders, are_listed)
    order, gains = np.empty(terms, np.int64), np.empty(terms, np.float32)
    order_terms(frequencies, size, order, gains)
    # The most that the terms from each on can add, and room for rounding.
    rest = np.zeros(terms + 1, np.float32)
    for rank in range(terms - 1, -1, -1):
        rest[rank] = rest[rank + 1] + gains[rank]
    rest += np.float32(_SLACK * terms) * rest[0]
    sums, marks = np.zeros(_WINDOW, np.float32), np.zeros(_WINDOW // 64, np.int64)
    cursors, ends = np.empty(terms, np.int64), np.empty(terms, np.int64)
    # Zero is below every match, so the heap counts as full from the start.
    heap = np.zeros(len(nodes), np.int64)
    for table in range(len(tables)):
        for rank in range(terms):
            cursors[rank], ends[rank] = ranges[table, 0, order[rank]], ranges[table, 1, order[rank]]
        docs = ordinals_at(tables[table, DOCS], tables[table, DOC_COUNT])
        counts = bytes_at(tables[table, COUNTS], tables[table, DOC_COUNT])
        if not _search(docs, counts, cursors, ends, gains, rest, first, lengths, base, slope, sums, marks, heap):
            return -1
    found = np.count_nonzero(heap)
    for place in range(len(heap) - 1, -1, -1):
        nodes[place], scores[place] = _LAST_NODE - (heap[0] & _LAST_NODE), _score_of(heap[0])
        _replace_least(heap, place, heap[place])
    return int(found)


@step
def _count_inside(
    docs: Ordinals, start: int, end: int, first: int, lengths: Lengths, outsiders: Ordinals, are_listed: bool
) -> int:
    """With few outsiders it is quicker to look for those, and with none nothing is read."""
    if start == end:
        return 0
    low = seek(outsiders, 0, len(outsiders), docs[start])
    high = seek(outsiders, low, len(outsiders), docs[end - 1] + 1)
    count = 0
    if are_listed and _SEEK_COST * (high - low) < end - start:
        count = end - start
        for outsider in range(low, high):
            start = seek(docs, start, end, outsiders[outsider])
            count -= start < end and docs[start] == outsiders[outsider]
        return count
    for posting in range(start, end):
        count += lengths[min(np.uint64(docs[np.uint64(posting)] - first), np.uint64(len(lengths) - 1))] != 0
    return count


@step
def _search(
    docs: Ordinals,
    counts: Bytes,
    cursors: Integers,
    ends: Integers,
    gains: Floats,
    rest: Floats,
    first: int,
    lengths: Lengths,
    base: float,
    slope: float,
    sums: Floats,
    marks: Integers,
    heap: Integers,
) -> bool:
    """Offer one table's nodes to the heap. Terms are in the order of their gains. False if docs do not rise."""
    added, stop = len(gains), first + len(lengths)
    while True:
        floor = _score_of(heap[0])
        while added and rest[added - 1] < _LOOKED_UP_SHARE * floor:
            added -= 1
        low = stop
        for rank in range(added):
            if cursors[rank] < ends[rank]:
                if not first <= docs[cursors[rank]] < stop:
                    return False
                low = min(low, docs[cursors[rank]])
        if low == stop:
            return True
        width, bar = np.uint64(min(_WINDOW, stop - low)), floor - rest[added]
        for rank in range(added):
            posting, end, gain = cursors[rank], ends[rank], gains[rank]
            while posting < end:
                offset = np.uint64(docs[np.uint64(posting)] - low)
                if offset >= width:
                    break
                length = np.float32(lengths[np.uint64(low - first) + offset])
                total = sums[offset] + term_score(gain, counts[np.uint64(posting)], length, base, slope)
                sums[offset] = total
                if total > bar:
                    marks[offset >> np.uint64(6)] |= 1 << (np.int64(offset) & 63)
                posting += 1
            cursors[rank] = posting
        for word in range(len(marks)):
            bits, marks[word] = marks[word], 0
            while bits:
                place, bits = 64 * word + trailing_zeros(bits), bits & (bits - 1)
                node, score, rank = low + place, sums[np.uint64(place)], added
                length = np.float32(lengths[np.uint64(node - first)])
                while length and rank < len(gains) and score + rest[rank] > floor:
                    cursors[rank] = posting = seek(docs, cursors[rank], ends[rank], node)
                    if posting < ends[rank] and docs[np.uint64(posting)] == node:
                        score += term_score(gains[rank], counts[np.uint64(posting)], length, base, slope)
                    rank += 1
                # Nodes come in order, so a tie stays with the lower.
                if length and rank == len(gains) and score > floor:
                    _replace_least(
                        heap, len(heap), np.int64(np.float32(score).view(np.int32)) << 32 | _LAST_NODE - node
                    )
                    floor = _score_of(heap[0])
        for place in range(_WINDOW):
            sums[place] = 0


@step
def _score_of(entry: int) -> np.float32:
    """An entry of the heap is a score's bits, and then its node counted from the last: the larger, the better."""
    return np.int32(entry >> 32).view(np.float32)


@step
def _replace_least(heap: Integers, size: int, entry: int) -> None:
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= entry:
            break
        heap[hole], hole = heap[child], child
    heap[hole] = entry
