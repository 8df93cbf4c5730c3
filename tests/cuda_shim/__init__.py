"""Stands in for CuPy, so that the real host code drives the real kernels, built for the CPU with threads.h.

It has only what the host code uses. New memory holds rubbish, and ends at a page that cannot be read. A pool keeps the
blocks that are freed. A stream does nothing until it is waited for, so a missing wait reads stale memory every time.
"""

import ctypes
import math
import mmap
import re
import subprocess
import tempfile
import threading
import time
import weakref
from collections import defaultdict, deque
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

# Tests read and set these. `launches` are in the order that they were queued, and `busy_s` is the CPU time of the work
# that a card would do. While `is_idle`, kernels do not run and new memory is zero.
device = SimpleNamespace(
    total_bytes=1 << 30,
    used_bytes=0,
    peak_bytes=0,
    sent_bytes=0,
    copied_bytes=0,
    allocations=0,
    launches=[],
    busy_s=0.0,
    is_idle=False,
)

_TO_DEVICE, _TO_HOST, _WITHIN = 1, 2, 3
_ALIGNMENT, _SHARED_BYTES_DEFAULT, _SHARED_BYTES_MAX = 16, 48 << 10, 99 << 10

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_pinned, _streams, _working = weakref.WeakValueDictionary(), weakref.WeakValueDictionary(), threading.RLock()


class Stream:
    def __init__(self, *, non_blocking):
        self.ptr, self._queue, self._is_lazy = id(self), deque(), non_blocking
        _streams[self.ptr] = self

    def __enter__(self):
        _thread.streams.append(self)

    def __exit__(self, *_):
        _thread.streams.pop()

    def add(self, work):
        self._queue.append(work)
        if not self._is_lazy:
            self.synchronize()

    def synchronize(self):
        with _working:
            if self._queue:
                start = time.thread_time()
                while self._queue:
                    self._queue.popleft()()
                device.busy_s += time.thread_time() - start


_default_stream = Stream(non_blocking=False)


class _Thread(threading.local):
    def __init__(self):
        self.streams, self.allocate = [_default_stream], _allocate


class ndarray:
    def __init__(self, array, base=None):
        self._array, self._base, self.shape, self.nbytes = array, base, array.shape, array.nbytes
        self.data = SimpleNamespace(ptr=array.ctypes.data)

    def __len__(self):
        return len(self._array)

    def __getitem__(self, rows):
        return ndarray(self._array[rows], self)

    def get(self):
        _thread.streams[-1].synchronize()
        return self._array.copy()

    @property
    def __cuda_array_interface__(self):
        return self._array.__array_interface__

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device, **keywords):
        assert dl_device == (1, 0), "The host can have only a copy."
        device.copied_bytes += self.nbytes
        return self.get().__dlpack__(**keywords)


def asarray(rows):
    array = empty(rows.shape, rows.dtype)
    array._array[...] = rows
    return array


def empty(shape, dtype):
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    device.allocations += 1
    memory = _thread.allocate(-(-size // _ALIGNMENT) * _ALIGNMENT)
    return ndarray(memory.block[:size].view(dtype).reshape(shape), memory)


class _Memory:
    def __init__(self, block):
        self.block = block


def _allocate(size):
    if device.used_bytes + size > device.total_bytes:
        raise MemoryError(f"Out of memory allocating {size:,} bytes")
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, end + mmap.PAGESIZE)
    whole = np.frombuffer(memory, np.uint8)
    whole[end - size : end] = 0 if device.is_idle else 0x7F
    assert _protect(whole.ctypes.data + end, mmap.PAGESIZE, 0) == 0
    _count(size)
    weakref.finalize(memory, _count, -size)
    return _Memory(whole[end - size : end])


def _count(size):
    device.used_bytes += size
    device.peak_bytes = max(device.peak_bytes, device.used_bytes)


class MemoryPool:
    def __init__(self):
        self._free, self._total_bytes, self._limit = defaultdict(list), 0, math.inf

    def set_limit(self, *, size):
        self._limit = size

    def malloc(self, size):
        with _working:
            if free := self._free[_thread.streams[-1].ptr, size]:
                memory = _Memory(free.pop())
            elif self._total_bytes + size > self._limit:
                raise MemoryError(f"Out of memory allocating {size:,} bytes (limit set to {self._limit:,} bytes)")
            else:
                memory = _allocate(size)
                self._total_bytes += size
            weakref.finalize(memory, free.append, memory.block)
            return memory

    def free_all_blocks(self):
        with _working:
            for free in self._free.values():
                while free:
                    self._total_bytes -= len(free.pop())


@contextmanager
def _using_allocator(allocate):
    earlier, _thread.allocate = _thread.allocate, allocate
    try:
        yield
    finally:
        _thread.allocate = earlier


def _allocate_pinned(size):
    device.allocations += 1
    memory = np.full(size, 0x7F, np.uint8)
    _pinned[memory.ctypes.data] = memory
    return memory


def _copy(target, source, size, kind, stream):
    if kind == _TO_DEVICE:
        device.sent_bytes += size
        if source not in _pinned:
            # As CUDA does, for memory that may be paged out. The host code sends pinned memory only from its start.
            source = ctypes.string_at(source, size)
    _streams[stream].add(partial(ctypes.memmove, target, source, size))


class RawModule:
    def __init__(self, *, code, options):
        self._code = code

    def get_function(self, name):
        return _Kernel(name, getattr(_build(self._code), f"launch_{name}"))


class _Kernel:
    def __init__(self, name, launch):
        self._name, self._launch, launch.restype = name, launch, ctypes.c_bool
        self.max_dynamic_shared_size_bytes = _SHARED_BYTES_DEFAULT

    def __call__(self, grid, block, arguments, *, shared_mem):
        assert min(grid) > 0 and (*grid, 1)[1] < 65_536
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= _SHARED_BYTES_MAX
        device.launches.append(self._name)
        if not device.is_idle:
            values = [np.uint64(each.data.ptr) if type(each) is ndarray else each for each in arguments]
            _thread.streams[-1].add(partial(self._run, (*(*grid, 1)[:2], *block, shared_mem), values))

    def _run(self, shape, arguments):
        assert all(type(each) is int for each in shape)
        assert all(isinstance(each, np.uint64 | np.uint32 | np.float32) for each in arguments)
        shape, values = np.array(shape, np.uint32), list(map(np.array, arguments))
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        sizes = np.array([*(value.nbytes for value in values), *[0] * 16], np.uint64)
        assert self._launch(shape.ctypes, addresses.ctypes, sizes.ctypes), f"The arguments do not fit {self._name}."


@cache
def _build(code):
    names = re.findall(r"__global__ void (?:__launch_bounds__\([^)]+\) )?(\w+)", code)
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


_thread = _Thread()

cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        getDeviceProperties=lambda number: {"name": b"the CPU shim", "major": 8, "multiProcessorCount": 2},
        memGetInfo=lambda: (device.total_bytes - device.used_bytes, device.total_bytes),
        memcpyAsync=_copy,
        memcpyHostToDevice=_TO_DEVICE,
        memcpyDeviceToHost=_TO_HOST,
        memcpyDeviceToDevice=_WITHIN,
    ),
    Device=nullcontext,
    MemoryPool=MemoryPool,
    Stream=Stream,
    alloc_pinned_memory=_allocate_pinned,
    using_allocator=_using_allocator,
    get_current_stream=lambda: _thread.streams[-1],
)
