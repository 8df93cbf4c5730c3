"""Maps files side by side into one range of addresses, so that a kernel sees many segments as one array.

Python's own `mmap` cannot choose an address, and keeps a descriptor open for each file.
"""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from worlddb_ledger.errors import StoreCorrupt

# The largest page of any system that we run on.
ALIGNMENT = 65_536
# The same on Linux and macOS.
_MAP_FIXED = 0x10
_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class Region:
    """Reads as zeros wherever no file is placed. It is unmapped when the last array made from `data` goes."""

    def __init__(self, size: int) -> None:
        self._address = _map(None, size := max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        memory = (ctypes.c_ubyte * size).from_address(self._address)
        # At exit, another thread may still be reading.
        weakref.finalize(memory, _libc.munmap, self._address, size).atexit = False
        self.data: NDArray[np.uint8] = np.frombuffer(memoryview(memory).toreadonly(), np.uint8)

    def place(self, offset: int, path: Path, size: int) -> None:
        """Show the first `size` bytes of the file at `offset`, a multiple of `ALIGNMENT`."""
        if offset + size > len(self.data):
            raise damaged(path.name, "is longer in the manifest than a segment can be")
        with path.open("rb", buffering=0) as file:
            # To read a page beyond the end of a file would kill the process.
            if os.fstat(file.fileno()).st_size < size:
                raise damaged(path.name, "is cut short")
            if size:
                _map(self._address + offset, size, mmap.MAP_SHARED | _MAP_FIXED, file.fileno())


def damaged(name: str, fault: str) -> StoreCorrupt:
    return StoreCorrupt(f"The ledger is damaged: its segment {name} {fault}. Restore the store from a backup.")


def _map(address: int | None, size: int, flags: int, descriptor: int) -> int:
    mapped: int = _libc.mmap(address, size, mmap.PROT_READ, flags, descriptor, 0)
    if mapped == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped
