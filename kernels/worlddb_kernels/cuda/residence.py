"""What stays on the device between searches, within a budget: the first rows in half precision, and recent scopes."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from worlddb_kernels.arrays import Ordinals, Rows
from worlddb_kernels.cuda.launching import Gpu, OnDevice

TILE_ROWS = 256


class Slab(NamedTuple):
    """`halves` has the rows from `first` up to `end`, and may have room for more."""

    halves: OnDevice
    first: int
    end: int


class Budget(NamedTuple):
    """How the device's memory is shared out."""

    rows_bytes: int
    scopes_bytes: int
    # For each of: a streamed slab, rows on their way there, one pass's scopes, and one pass's keys.
    work_bytes: int

    @classmethod
    def of(cls, total_bytes: int) -> "Budget":
        work_bytes = min(total_bytes // 16, 1 << 30)
        return cls(total_bytes - total_bytes // 8 - 4 * work_bytes, total_bytes // 8, work_bytes)


def padded(dimensions: int) -> int:
    return -(-dimensions // 32) * 32


def narrow(gpu: Gpu, rows: Rows, halves: OnDevice) -> None:
    """Scale and convert on the device, which is many times quicker at it."""
    width = halves.shape[1] // 8
    blocks, is_half = -(-len(rows) // 8), rows.dtype == np.float16
    gpu.launch("scoring:narrow", (blocks,), 256, gpu.upload(rows), is_half, len(rows), rows.shape[1], width, halves)


class Residence:
    def __init__(self, gpu: Gpu, budget: Budget) -> None:
        self._gpu, self.budget = gpu, budget
        self.name: Hashable = None
        self._slab: Slab | None = None
        self._scopes: OrderedDict[Hashable, tuple[Ordinals, OnDevice]] = OrderedDict()
        self._scopes_bytes = 0

    def clear(self) -> None:
        self.name, self._slab, self._scopes_bytes = None, None, 0
        self._scopes.clear()
        self._gpu.give_back()

    def rows_that_fit(self, dimensions: int) -> int:
        return self.budget.rows_bytes // (2 * padded(dimensions))

    def slabs(self, vectors: Rows, name: Hashable, wanted: list[tuple[int, int]]) -> Iterator[Slab]:
        """Yield the resident rows, and then in one buffer, in turn, the slabs that overlap a `wanted` range."""
        if name != self.name:
            self.clear()
            self.name = name
        count, dimensions = vectors.shape
        resident = min(count, self.rows_that_fit(dimensions))
        if resident:
            yield Slab(self._reach(vectors, resident).halves, 0, resident)
        step, buffer = max(1, self.budget.work_bytes // (2 * padded(dimensions))), None
        for first in range(resident, count, step):
            end = min(first + step, count)
            if any(low < end and first < high for low, high in wanted):
                if buffer is None:
                    buffer = self._gpu.empty((min(step, count - first), padded(dimensions)), np.float16)
                self._fill(buffer, vectors[first:end])
                yield Slab(buffer, first, end)

    def scope(self, rows: Ordinals, slab: Slab, as_mask: bool) -> OnDevice:
        """Return those of the rows that are in the slab, counted from its start: listed, or as a bit for each."""
        key = (id(rows), slab.first, slab.end, as_mask)
        if key in self._scopes:
            self._scopes.move_to_end(key)
            return self._scopes[key][1]
        inside = rows[slice(*rows.searchsorted(np.array([slab.first, slab.end], np.uint32)))] - np.uint32(slab.first)
        if as_mask:
            bits = np.zeros(-(-(slab.end - slab.first) // TILE_ROWS) * TILE_ROWS, np.bool_)
            bits[inside] = True
        copy = self._gpu.upload(np.packbits(bits, bitorder="little").view(np.uint64) if as_mask else inside)
        # The rows are kept beside it, so that their id cannot pass to others. They count too, which bounds them.
        self._scopes[key] = rows, copy
        self._scopes_bytes += _weight(rows, copy)
        while self._scopes_bytes > self.budget.scopes_bytes:
            self._scopes_bytes -= _weight(*self._scopes.popitem(last=False)[1])
        return copy

    def _reach(self, vectors: Rows, count: int) -> Slab:
        slab, self._slab = self._slab, None
        if slab is None or len(slab.halves) < count:
            most = self.rows_that_fit(vectors.shape[1])
            shape = (min(count + count // 4, most), padded(vectors.shape[1]))
            if slab is not None and len(slab.halves) + shape[0] > most:
                # There is no room for both, so the rows are sent again.
                slab = None
                self._gpu.give_back()
            larger = Slab(self._gpu.empty(shape, np.float16), 0, 0 if slab is None else slab.end)
            if slab is not None:
                larger.halves.data.copy_from_device_async(slab.halves.data, slab.halves[: slab.end].nbytes)
            slab = larger
            self._gpu.give_back()
        if slab.end < count:
            self._fill(slab.halves[slab.end :], vectors[slab.end : count])
            slab = slab._replace(end=count)
        self._slab = slab
        return slab

    def _fill(self, halves: OnDevice, rows: Rows) -> None:
        step = max(1, min(self.budget.work_bytes, 64 << 20) // rows.strides[0])
        for first in range(0, len(rows), step):
            narrow(self._gpu, rows[first : first + step], halves[first:])


def _weight(rows: Ordinals, copy: OnDevice) -> int:
    return max(int(copy.nbytes), rows.nbytes // 4, 512)
