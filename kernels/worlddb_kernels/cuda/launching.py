"""All that the host code asks of CuPy: memory, streams, copies, and the compiled kernels."""

from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from worlddb_kernels.arrays import Bytes

FILES = ("narrowing.cu", "scanning.cu", "multiplying.cu", "pooling.cu")
OPTIONS = ("--std=c++17",)
# The shared memory that each kernel of a file is launched with.
SHARED_BYTES = {"multiplying.cu": 96 << 10}

# An array in the device's memory.
OnDevice = Any
# A place in the device's memory.
Address = np.uint64
NULL = Address(0)

_SCALARS: dict[type, Any] = {int: np.uint32, bool: np.uint32, float: np.float32}


def source_of(file: str) -> str:
    """Joined here and not by #include, since CuPy's cache would not notice a change in an included file."""
    folder = resources.files(__package__)
    return "".join(folder.joinpath(name).read_text() for name in ("hardware.cuh", file))


def address_of(array: OnDevice, offset_bytes: int = 0) -> Address:
    return Address(array.data.ptr + offset_bytes)


class Gpu:
    """The first visible device. Making one raises whatever CuPy does if there is none.

    Copies and launches join the calling thread's current stream, and return before they are done.
    """

    def __init__(self) -> None:
        import cupy

        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        properties = self._runtime.getDeviceProperties(0)
        self.name: str = properties["name"].decode()
        if properties["major"] < 8:
            raise RuntimeError(f"{self.name} has compute capability {properties['major']}, and 8 or more is needed")
        self.multiprocessors: int = properties["multiProcessorCount"]
        # Our own pool, so that neither its limit nor giving memory back touches the caller's arrays.
        self._pool = cupy.cuda.MemoryPool()
        self._modules = {file: cupy.RawModule(code=source_of(file), options=OPTIONS) for file in FILES}
        self._functions: dict[str, tuple[Any, int]] = {}
        self._streams: list[Any] = []

    def current(self) -> Any:
        """Every other call goes inside `with gpu.current():`, since a caller's thread may have chosen another."""
        return self._cupy.cuda.Device(0)

    def free_bytes(self) -> int:
        return int(self._runtime.memGetInfo()[0])

    def limit(self, total_bytes: int) -> None:
        """The pool never holds more, counting the blocks that it keeps for later."""
        self._pool.set_limit(size=total_bytes)

    def free_unused(self) -> None:
        self._pool.free_all_blocks()

    def stream(self) -> Any:
        """Return a stream that waits for no other. `with` makes it the current one."""
        self._streams.append(self._cupy.cuda.Stream(non_blocking=True))
        return self._streams[-1]

    def finish(self) -> None:
        """Wait for the current stream."""
        self._cupy.cuda.get_current_stream().synchronize()

    def finish_all(self) -> None:
        """Wait for all of our streams, before memory that they may be reading is dropped."""
        for stream in self._streams:
            stream.synchronize()

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> OnDevice:
        """Raises `MemoryError`."""
        with self._cupy.cuda.using_allocator(self._pool.malloc):
            try:
                return self._cupy.empty(shape, dtype)
            except MemoryError:
                self.free_unused()
                return self._cupy.empty(shape, dtype)

    def pinned(self, size: int) -> Bytes:
        """Return host memory that the device copies to and from while the host goes on."""
        return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def upload(self, array: NDArray[Any]) -> OnDevice:
        copy = self.empty(array.shape, array.dtype)
        self.send(np.ascontiguousarray(array), address_of(copy))
        return copy

    def send(self, array: NDArray[Any], target: Address) -> None:
        """`array` is contiguous. Unless it is pinned, it has been read by the time that this returns."""
        self._copy(int(target), array.ctypes.data, array.nbytes, self._runtime.memcpyHostToDevice)

    def fetch(self, source: Address, pinned: NDArray[Any]) -> None:
        self._copy(pinned.ctypes.data, int(source), pinned.nbytes, self._runtime.memcpyDeviceToHost)

    def move(self, source: Address, target: Address, size: int) -> None:
        self._copy(int(target), int(source), size, self._runtime.memcpyDeviceToDevice)

    def launch(self, kernel: str, blocks: tuple[int, ...], threads: int, *arguments: object) -> None:
        """`kernel` is "file:name". An int is passed as 32 unsigned bits, and a float as float32."""
        function, shared_bytes = self._functions.get(kernel) or self._load(kernel)
        typed = [_SCALARS[type(each)](each) if type(each) in _SCALARS else each for each in arguments]
        if all(blocks):
            function(blocks, (threads,), tuple(typed), shared_mem=shared_bytes)

    def _load(self, kernel: str) -> tuple[Any, int]:
        file, name = kernel.split(":")
        function, shared_bytes = self._modules[f"{file}.cu"].get_function(name), SHARED_BYTES.get(f"{file}.cu", 0)
        if shared_bytes:
            function.max_dynamic_shared_size_bytes = shared_bytes
        self._functions[kernel] = function, shared_bytes
        return function, shared_bytes

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        if size:
            self._runtime.memcpyAsync(target, source, size, kind, self._cupy.cuda.get_current_stream().ptr)
