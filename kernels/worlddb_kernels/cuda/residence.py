"""Keeps a table's first rows on the device in half precision, and streams those that the budget has no room for."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from worlddb_kernels.arrays import Rows
from worlddb_kernels.cuda.budget import Budget
from worlddb_kernels.cuda.launching import NULL, Address, Gpu, OnDevice, address_of

_SENT_BYTES_MAX = 64 << 20


class Slab(NamedTuple):
    """The rows from `first` up to `end`, as a kernel takes them."""

    halves: Address
    first: int
    end: int
    width: int


def half_bytes(dimensions: int) -> int:
    """Of a row on the device, which is padded to a multiple of 32 dimensions."""
    return -(-dimensions // 32) * 64


def narrow(
    gpu: Gpu,
    rows: Address,
    is_half: bool,
    shape: tuple[int, ...],
    halves: Address,
    addresses: Address = NULL,
    length: float = 0.0,
) -> None:
    """Scale and convert on the device, which is many times quicker at it. With no `length`, each row gets length 1."""
    count, dimensions = shape
    width = half_bytes(dimensions) // 16
    gpu.launch(
        "narrowing:narrow", (-(-count // 8),), 256, rows, is_half, addresses, count, dimensions, length, width, halves
    )


def send_rows(gpu: Gpu, rows: Rows, staging: OnDevice, halves: Address, length: float = 0.0) -> None:
    """Narrow the host's rows, as many at a time as `staging` holds."""
    step, row_bytes = staging.nbytes // rows[0].nbytes, half_bytes(rows.shape[1])
    for first in range(0, len(rows), step):
        part = np.ascontiguousarray(rows[first : first + step])
        gpu.send(part, address_of(staging))
        target = halves + Address(first * row_bytes)
        narrow(gpu, address_of(staging), rows.dtype == np.float16, part.shape, target, length=length)


class Residence:
    """For one table. What a method sends is there by the time that it ends, so any stream may read it."""

    def __init__(self, gpu: Gpu, budget: Budget) -> None:
        self._gpu, self._budget = gpu, budget
        self._halves: OnDevice = None
        self._staging: OnDevice = None
        self._streamed: OnDevice = None
        self.count = 0

    def extend_to(self, vectors: Rows) -> None:
        """Send those of the rows that fit, and are not there yet."""
        row_bytes = half_bytes(vectors.shape[1])
        most = self._budget.rows_bytes // row_bytes
        if (count := min(len(vectors), most)) <= self.count:
            return
        if self._halves is None or len(self._halves) < count:
            self._enlarge(min(count + count // 4, most), most, row_bytes)
        self._send(vectors[self.count : count], address_of(self._halves, self.count * row_bytes))
        self._gpu.finish()
        self.count = count

    def slabs(self, vectors: Rows, first: int, end: int) -> Iterator[Slab]:
        """Yield the resident part of those rows, and then the rest, through one buffer."""
        row_bytes = half_bytes(vectors.shape[1])
        if first < min(end, self.count):
            yield Slab(address_of(self._halves, first * row_bytes), first, min(end, self.count), row_bytes // 16)
        if end <= self.count:
            return
        step = max(1, self._budget.work_bytes // row_bytes)
        if self._streamed is None:
            self._streamed = self._gpu.empty((step, row_bytes), np.uint8)
        try:
            for start in range(max(first, self.count), end, step):
                stop = min(start + step, end)
                self._send(vectors[start:stop], address_of(self._streamed))
                yield Slab(address_of(self._streamed), start, stop, row_bytes // 16)
        finally:
            # The next to use the buffer may be on another stream.
            self._gpu.finish_all()

    def _enlarge(self, room: int, most: int, row_bytes: int) -> None:
        gpu = self._gpu
        gpu.finish_all()
        if self._halves is not None and len(self._halves) + room > most:
            # There is no room for both, so the rows are sent again.
            self.count, self._halves = 0, None
        gpu.free_unused()
        larger = gpu.empty((room, row_bytes), np.uint8)
        if self.count:
            gpu.move(address_of(self._halves), address_of(larger), self.count * row_bytes)
            gpu.finish()
        self._halves = larger
        gpu.free_unused()

    def _send(self, rows: Rows, halves: Address) -> None:
        size = max(min(rows.nbytes, self._budget.work_bytes, _SENT_BYTES_MAX), rows[0].nbytes)
        if self._staging is None or self._staging.nbytes < size:
            self._gpu.finish_all()
            self._staging = None
            self._gpu.free_unused()
            self._staging = self._gpu.empty(size, np.uint8)
        send_rows(self._gpu, rows, self._staging, halves)
