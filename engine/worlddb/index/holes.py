"""Keeps zeros as holes in a file, which take no room and need no reading.

Only Linux makes holes in place. Elsewhere the zeros take room until a rebuild. A node that stays among forgotten ones
keeps a page in each column.
"""

import ctypes
import errno
import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from worlddb.index.arrays import Array
from worlddb_ledger import stretches

PAGE_BYTES = 4096
# FALLOC_FL_PUNCH_HOLE and FALLOC_FL_KEEP_SIZE. Only Linux has the call.
_PUNCH = 3
_fallocate = getattr(ctypes.CDLL(None), "fallocate64", None) or getattr(ctypes.CDLL(None), "fallocate", None)


def blank_pages(raw: Array, start: int, end: int, offset: int = 0) -> Iterator[tuple[int, int]]:
    """The runs of whole pages of zeros from `start` up to `end`, in a file that has the bytes `raw` at `offset`."""
    first, stop = -(-start // PAGE_BYTES), end // PAGE_BYTES
    if first < stop:
        pages = raw[first * PAGE_BYTES - offset : stop * PAGE_BYTES - offset].reshape(-1, PAGE_BYTES)
        for low, high in stretches(pages.max(axis=1) == 0):
            yield (first + low) * PAGE_BYTES, (first + high) * PAGE_BYTES


def append(file: BinaryIO, offset: int, raw: Array) -> None:
    """Write those bytes at `offset`, where the part of the file that counts ends."""
    written, size = offset, file.seek(0, os.SEEK_END)
    # What a failed save has left is written over, and not cut off, since a follower may have it mapped.
    for start, end in [*blank_pages(raw, max(offset, size), offset + len(raw), offset), (offset + len(raw),) * 2]:
        file.seek(written)
        file.write(raw[written - offset : start - offset].data)
        written = end
    file.truncate(max(size, written))


def punch(file: BinaryIO, start: int, end: int) -> None:
    """Free pages that hold zeros. Where the system cannot, they stay as they are."""
    if _fallocate is not None:
        _fallocate(file.fileno(), _PUNCH, ctypes.c_int64(start), ctypes.c_int64(end - start))


def holes_in(file: BinaryIO, size: int) -> Array:
    """Where each hole among its first `size` bytes starts and ends."""
    found, end = [], 0
    while end < size and (start := os.lseek(file.fileno(), end, os.SEEK_HOLE)) < size:
        try:
            end = os.lseek(file.fileno(), start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            end = size
        found.append((start, min(end, size)))
    return np.array(found, np.int64).reshape(-1, 2)
