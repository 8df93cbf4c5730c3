"""Merkle hashes of many short messages at once, compiled and without the GIL. `merkle.Tree` is the plain twin.

It is BLAKE3 for messages of one chunk. The library costs a Python call for each, which a large commit feels.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
# The longest message, with its prefix.
CHUNK_BYTES = 1024

_IV = np.array([0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19], "u4")
_CHUNK_START, _CHUNK_END_AND_ROOT = 1, 2 | 8
_step = register_jitable(forceinline=True, _nrt=False)


def leaves(messages: Sequence[Any]) -> Bytes:
    """A row for each message, which is shorter than a chunk."""
    ends = np.fromiter(map(len, messages), np.int64, len(messages)).cumsum()
    hashes = np.empty((len(messages), 8), np.uint32)
    _leaves(np.frombuffer(b"".join(messages), np.uint8), ends, hashes, np.empty(CHUNK_BYTES // 4, np.uint32))
    return hashes.view(np.uint8)


def roots(hashes: Bytes, selections: Sequence[Sequence[range]]) -> list[bytes]:
    """The root over each selection of rows. None is empty."""
    runs = np.array([(run.start, run.stop) for selection in selections for run in selection], np.int64)
    ends = np.fromiter(map(len, selections), np.int64, len(selections)).cumsum()
    level, found = np.empty_like(hashes), np.empty((len(selections), 8), np.uint32)
    _roots(hashes.view(np.uint32), runs, ends, level.reshape(-1), level.view(np.uint32), found, np.empty(32, np.uint32))
    return list(map(bytes, found))


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    dispatcher = numba.njit(function, nogil=True, _nrt=False)
    # A read-only install with no home folder compiles each time.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    compiled: Callable[..., None] = dispatcher
    return compiled


@_compiled
def _leaves(data: Any, ends: Any, hashes: Any, words: Any) -> None:
    start = 0
    for row in range(len(ends)):
        _hash(0, data, start, ends[row] - start, words, hashes, row)
        start = ends[row]


@_compiled
def _roots(hashes: Any, runs: Any, ends: Any, data: Any, level: Any, found: Any, words: Any) -> None:
    """`data` and `level` are the same memory. Each level is written over the one below."""
    for selection in range(len(ends)):
        count = 0
        for run in range(ends[selection - 1] if selection else 0, ends[selection]):
            for row in range(runs[run, 0], runs[run, 1]):
                for word in range(8):
                    level[count, word] = hashes[row, word]
                count += 1
        while count > 1:
            for row in range(count // 2):
                _hash(1, data, 64 * row, 64, words, level, row)
            for word in range(8 * (count & 1)):
                level[count // 2, word] = level[count - 1, word]
            count = (count + 1) // 2
        for word in range(8):
            found[selection, word] = level[0, word]


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def _hash(prefix: int, data: Any, start: int, size: int, words: Any, hashes: Any, row: int) -> None:
    blocks = size // 64 + 1
    for word in range(16 * blocks):
        words[word] = 0
    words[0] = prefix
    for at in range(1, size + 1):
        words[at >> 2] |= np.uint32(data[start + at - 1]) << np.uint32(8 * (at & 3))
    h0, h1, h2, h3, h4, h5, h6, h7 = _IV[0], _IV[1], _IV[2], _IV[3], _IV[4], _IV[5], _IV[6], _IV[7]
    for block in range(blocks):
        flags = (_CHUNK_START if block == 0 else 0) | (_CHUNK_END_AND_ROOT if block == blocks - 1 else 0)
        v0, v1, v2, v3, v4, v5, v6, v7 = h0, h1, h2, h3, h4, h5, h6, h7
        v8, v9, v10, v11, v12, v13 = _IV[0], _IV[1], _IV[2], _IV[3], np.uint32(0), np.uint32(0)
        v14, v15, at = np.uint32(min(64, size + 1 - 64 * block)), np.uint32(flags), 16 * block
        m0, m1, m2, m3 = words[at], words[at + 1], words[at + 2], words[at + 3]
        m4, m5, m6, m7 = words[at + 4], words[at + 5], words[at + 6], words[at + 7]
        m8, m9, m10, m11 = words[at + 8], words[at + 9], words[at + 10], words[at + 11]
        m12, m13, m14, m15 = words[at + 12], words[at + 13], words[at + 14], words[at + 15]
        for _ in range(7):
            v0, v4, v8, v12 = _mix(v0, v4, v8, v12, m0, m1)
            v1, v5, v9, v13 = _mix(v1, v5, v9, v13, m2, m3)
            v2, v6, v10, v14 = _mix(v2, v6, v10, v14, m4, m5)
            v3, v7, v11, v15 = _mix(v3, v7, v11, v15, m6, m7)
            v0, v5, v10, v15 = _mix(v0, v5, v10, v15, m8, m9)
            v1, v6, v11, v12 = _mix(v1, v6, v11, v12, m10, m11)
            v2, v7, v8, v13 = _mix(v2, v7, v8, v13, m12, m13)
            v3, v4, v9, v14 = _mix(v3, v4, v9, v14, m14, m15)
            (m0, m1, m2, m3, m4, m5, m6, m7), (m8, m9, m10, m11, m12, m13, m14, m15) = (
                (m2, m6, m3, m10, m7, m0, m4, m13),
                (m1, m11, m12, m5, m9, m14, m15, m8),
            )
        h0, h1, h2, h3 = np.uint32(v0 ^ v8), np.uint32(v1 ^ v9), np.uint32(v2 ^ v10), np.uint32(v3 ^ v11)
        h4, h5, h6, h7 = np.uint32(v4 ^ v12), np.uint32(v5 ^ v13), np.uint32(v6 ^ v14), np.uint32(v7 ^ v15)
    hashes[row, 0], hashes[row, 1], hashes[row, 2], hashes[row, 3] = h0, h1, h2, h3
    hashes[row, 4], hashes[row, 5], hashes[row, 6], hashes[row, 7] = h4, h5, h6, h7


@_step  # type: ignore[untyped-decorator]
def _mix(a: Any, b: Any, c: Any, d: Any, x: Any, y: Any) -> tuple[Any, Any, Any, Any]:
    a = np.uint32(a + b + x)
    d = _rotated(d ^ a, 16)
    c = np.uint32(c + d)
    b = _rotated(b ^ c, 12)
    a = np.uint32(a + b + y)
    d = _rotated(d ^ a, 8)
    c = np.uint32(c + d)
    return a, _rotated(b ^ c, 7), c, d


@_step  # type: ignore[untyped-decorator]
def _rotated(word: Any, bits: int) -> Any:
    return np.uint32(np.uint32(word) >> np.uint32(bits) | np.uint32(word) << np.uint32(32 - bits))
