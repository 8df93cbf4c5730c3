"""Turns a roaring bitmap of nodes into a bit for each of their rows, without listing the nodes."""

import numpy as np

from worlddb_kernels.arrays import Bytes, Integers, Ordinals
from worlddb_kernels.compiled.intrinsics import popcount, trailing_zeros
from worlddb_kernels.compiled.jit import kernel, reads, step, writes

# Of roaring's portable format. A container has the nodes that share their upper 16 bits: as runs, an array, or bits.
_COOKIE_WITH_RUNS, _OFFSETS_FROM, _ARRAY_MAX, _CONTAINER_WORDS = 12347, 4, 4096, 2048
_WORD = 0xFFFFFFFF


@kernel(reads("uint8"), reads("uint32", 2), reads("int64"), writes("uint32"))
def mark_rows(bitmap: Bytes, spans: Ordinals, plain: Integers, mask: Ordinals) -> int:
    """Set the bits of the serialised nodes' rows, and return how many rows those are.

    `spans` has all the nodes, end to end, and `mask` all their rows. `plain[n]` is the first row of the 32 nodes from
    `32 * n` if each has just one, or else -1.
    """
    has_runs = _short(bitmap, 0) == _COOKIE_WITH_RUNS
    containers = _short(bitmap, 2) + 1 if has_runs else _short(bitmap, 4) | _short(bitmap, 6) << 16
    header = 4 + (containers + 7) // 8 if has_runs else 8
    at, count = header + containers * (4 if has_runs and containers < _OFFSETS_FROM else 8), 0
    for container in range(containers):
        base, size = _short(bitmap, header + 4 * container) << 16, _short(bitmap, header + 4 * container + 2) + 1
        if has_runs and bitmap[4 + container // 8] >> container % 8 & 1:
            runs = _short(bitmap, at)
            for place in range(at + 2, at + 2 + 4 * runs, 4):
                first = base + _short(bitmap, place)
                count += _mark_run(spans, first, first + _short(bitmap, place + 2), mask)
            at += 2 + 4 * runs
        elif size <= _ARRAY_MAX:
            for place in range(at, at + 2 * size, 2):
                node = base + _short(bitmap, place)
                count += _mark_word(spans, plain, node >> 5, 1 << (node & 31), mask)
            at += 2 * size
        else:
            for word in range(_CONTAINER_WORDS):
                bits = _short(bitmap, at + 4 * word) | _short(bitmap, at + 4 * word + 2) << 16
                if bits:
                    count += _mark_word(spans, plain, (base >> 5) + word, bits, mask)
            at += 4 * _CONTAINER_WORDS
    return count


@step
def _short(bitmap: Bytes, at: int) -> int:
    return int(np.int64(bitmap[at]) | np.int64(bitmap[at + 1]) << 8)


@step
def _mark_word(spans: Ordinals, plain: Integers, word: int, bits: int, mask: Ordinals) -> int:
    row = plain[word]
    if row >= 0:
        shifted = bits << (row & 31)
        mask[row >> 5] |= shifted & _WORD
        if shifted >> 32:
            mask[(row >> 5) + 1] |= shifted >> 32
        return int(popcount(bits))
    count = 0
    while bits:
        node = 32 * word + trailing_zeros(bits)
        bits &= bits - 1
        count += _mark_run(spans, node, node, mask)
    return count


@step
def _mark_run(spans: Ordinals, first_node: int, last_node: int, mask: Ordinals) -> int:
    row = first = np.int64(spans[first_node, 0])
    end = np.int64(spans[last_node, 0]) + np.int64(spans[last_node, 1])
    while row < end:
        if not row & 31 and end - row >= 32:
            for word in range(row >> 5, end >> 5):
                mask[word] = _WORD
            row = end & -32
            continue
        size = min(32 - (row & 31), end - row)
        mask[row >> 5] |= (1 << size) - 1 << (row & 31)
        row += size
    return int(end - first)
