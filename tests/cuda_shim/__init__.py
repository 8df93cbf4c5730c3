"""Stands in for CuPy, so that the real host code drives the real kernels, built for the CPU with threads.h.

It has only what the host code uses. New memory holds rubbish, and ends at a page that cannot be read.
"""

import ctypes
import mmap
import re
import subprocess
import tempfile
import weakref
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

# Tests read and set these.
device = SimpleNamespace(total_bytes=1 << 30, used_bytes=0, peak_bytes=0, sent_bytes=0, launches=[])

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Pointer:
    def __init__(self, ptr):
        self.ptr = ptr

    def copy_from_device_async(self, source, size):
        ctypes.memmove(self.ptr, source.ptr, size)


class ndarray:
    def __init__(self, array):
        self._array, self.shape, self.nbytes = array, array.shape, array.nbytes
        self.data = Pointer(array.ctypes.data)

    def __len__(self):
        return len(self._array)

    def __getitem__(self, rows):
        assert isinstance(rows, slice) and rows.step is None
        return ndarray(self._array[rows])

    def get(self):
        return self._array.copy()

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self._array.dtype)
        device.sent_bytes += array.nbytes
        self._array[...] = array


def empty(shape, dtype):
    count = int(np.prod(shape))
    size = count * np.dtype(dtype).itemsize
    if device.used_bytes + size > device.total_bytes:
        raise MemoryError(f"Out of memory allocating {size:,} bytes")
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, end + mmap.PAGESIZE)
    whole = np.frombuffer(memory, np.uint8)
    whole[end - size : end] = 0x7F
    assert _protect(whole.ctypes.data + end, mmap.PAGESIZE, 0) == 0
    _count(size)
    weakref.finalize(memory, _count, -size)
    return ndarray(np.frombuffer(memory, dtype, count, end - size).reshape(shape))


def _count(size):
    device.used_bytes += size
    device.peak_bytes = max(device.peak_bytes, device.used_bytes)


class RawModule:
    def __init__(self, *, code, options):
        self._code = code

    def get_function(self, name):
        launch = getattr(_build(self._code), f"launch_{name}")
        launch.restype = ctypes.c_bool

        def call(grid, block, arguments):
            assert all(isinstance(each, ndarray | np.uint32 | np.float32) for each in arguments)
            assert min(grid) > 0 and (*grid, 1)[1] < 65_536
            values = [np.array(np.uint64(a.data.ptr) if isinstance(a, ndarray) else a) for a in arguments]
            shape = np.array([*(*grid, 1)[:2], *block], np.uint32)
            addresses = np.array([value.ctypes.data for value in values], np.uint64)
            sizes = np.array([*(value.nbytes for value in values), *[0] * 16], np.uint64)
            device.launches.append(name)
            assert launch(shape.ctypes, addresses.ctypes, sizes.ctypes), f"The arguments do not fit {name}."

        return call


@cache
def _build(code):
    names = re.findall(r"__global__ void (?:__launch_bounds__\(\w+\) )?(\w+)", code)
    launchers = "".join(
        f'extern "C" bool launch_{name}(unsigned* a, void** b, size_t* c) {{ return shim::launch({name}, a, b, c); }}\n'
        for name in names
    )
    with tempfile.TemporaryDirectory() as folder:
        library, source = (
            Path(folder, "kernels.so"),
            Path(__file__).with_name("threads.h").read_text() + code + launchers,
        )
        options = ["-std=c++17", "-O2", "-march=native", "-fno-strict-aliasing", "-shared", "-fPIC"]
        subprocess.run(["c++", *options, "-x", "c++", "-", "-o", library], input=source.encode(), check=True)
        # This keeps the GIL, since the fibers are the whole library's.
        return ctypes.PyDLL(library)


cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        getDeviceProperties=lambda number: {"name": b"the CPU shim", "major": 8},
        memGetInfo=lambda: (device.total_bytes - device.used_bytes, device.total_bytes),
    ),
    Device=nullcontext,
    MemoryPool=lambda: SimpleNamespace(malloc=None, free_all_blocks=lambda: None),
    using_allocator=nullcontext,
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
)
