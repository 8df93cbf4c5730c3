"""All that the host code asks of CuPy: memory, copies, and the compiled kernels."""

from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

FILES = ("scoring.cu", "selecting.cu", "pooling.cu")
OPTIONS = ("--std=c++17",)

# An array in the device's memory.
OnDevice = Any


def source_of(file: str) -> str:
    """Joined here and not by #include, since CuPy's cache would not notice a change in an included file."""
    folder = resources.files(__package__)
    return "".join(folder.joinpath(name).read_text() for name in ("hardware.cuh", file))


class Gpu:
    """The first visible device. Making one raises whatever CuPy does if there is none."""

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        properties = cupy.cuda.runtime.getDeviceProperties(0)
        self.name: str = properties["name"].decode()
        if properties["major"] < 8:
            raise RuntimeError(f"{self.name} has compute capability {properties['major']}, and 8 or more is needed")
        # Our own pool, so that giving memory back never touches the caller's arrays.
        self._pool = cupy.cuda.MemoryPool()
        self._modules = {file: cupy.RawModule(code=source_of(file), options=OPTIONS) for file in FILES}
        self._functions: dict[str, Any] = {}

    def current(self) -> Any:
        """Every other call goes inside `with gpu.current():`, since a caller's thread may have chosen another."""
        return self._cupy.cuda.Device(0)

    def free_bytes(self) -> int:
        return int(self._cupy.cuda.runtime.memGetInfo()[0])

    def give_back(self) -> None:
        self._pool.free_all_blocks()

    def finish(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> OnDevice:
        """Raises `MemoryError`."""
        with self._cupy.cuda.using_allocator(self._pool.malloc):
            return self._cupy.empty(shape, dtype)

    def upload(self, array: NDArray[Any]) -> OnDevice:
        copy = self.empty(array.shape, array.dtype)
        if array.size:
            copy.set(np.ascontiguousarray(array))
        return copy

    def addresses(self, arrays: list[OnDevice]) -> OnDevice:
        return self.upload(np.array([array.data.ptr for array in arrays], np.uint64))

    def launch(self, kernel: str, blocks: tuple[int, ...], threads: int, *arguments: object) -> None:
        """`kernel` is "file:name". An int is passed as 32 unsigned bits, and a float as float32."""
        if (function := self._functions.get(kernel)) is None:
            file, name = kernel.split(":")
            function = self._functions[kernel] = self._modules[f"{file}.cu"].get_function(name)
        typed = [
            np.uint32(a) if isinstance(a, int) else np.float32(a) if isinstance(a, float) else a for a in arguments
        ]
        if all(blocks):
            function(blocks, (threads,), tuple(typed))
