"""Arrays mapped from files, whose blocks are checked against their checksums when first used."""

import array
import math
import mmap
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import DTypeLike, NDArray
from pyroaring import BitMap

from worlddb_kernels.lexicon import BLOCK_BYTES
from worlddb_ledger import sharing_gil, stretches

Array = NDArray[Any]
Ordinals = NDArray[np.uint32]

_BLOCKS_PER_TURN = 64
_NO_FLAGS = np.empty(0, np.bool_)


class Damaged(Exception):
    """A projection's file is not what was written. The executor answers by rebuilding it."""


class Extent(Struct, frozen=True, array_like=True):
    """Where an array lies in its file, and the CRC-32 of each of its blocks."""

    offset: int
    shape: tuple[int, ...]
    checksums: bytes


class Checked:
    """`data` may be read once a `check` method has passed the rows in question."""

    def __init__(self, data: Array, checksums: bytes | None = None) -> None:
        """With no checksums, the array has never left memory and needs no check."""
        self.data = data
        self.is_whole = not checksums
        # A flag for each block that is zeros and takes no room, if there are any.
        self._is_hole: Array | None = None
        if checksums:
            self._block_rows = block_rows(data)
            self._checksums = np.frombuffer(checksums, "<u4")
            # The same bytes twice: a range is searched faster as bytes, and scattered blocks as an array.
            self._flags = bytearray(len(self._checksums))
            self._passed = np.frombuffer(self._flags, np.bool_)

    @classmethod
    def at(cls, file: mmap.mmap | bytes, extent: Extent, dtype: DTypeLike) -> "Checked":
        try:
            data = np.frombuffer(file, dtype, math.prod(extent.shape), extent.offset)
        except ValueError as error:
            raise Damaged("A file is cut short.") from error
        return cls(data.reshape(extent.shape), extent.checksums)

    @property
    def passed(self) -> Array:
        """A flag for each block, which is set in place as it passes; or none if all have."""
        return _NO_FLAGS if self.is_whole else self._passed

    def inherit_checks(self, shorter: "Checked") -> None:
        """Spare the whole blocks that passed when the same file was shorter."""
        if len(shorter.data) and not self.is_whole:
            count = len(shorter.data) // self._block_rows
            self._passed[:count] |= shorter._passed[:count]
            self.is_whole = 0 not in self._flags

    def pass_holes(self, holes: Array) -> None:
        """Spare the blocks that should be zeros, and lie in these holes of the file."""
        if len(holes):
            size = self._block_rows * self.data.strides[0]
            is_hole = np.zeros(len(self._checksums), np.bool_)
            for start, end in holes.tolist():
                is_hole[-(-start // size) : end // size] = True
            self._is_hole = is_hole & (self._checksums == _blank_checksum(size))
            self._passed |= self._is_hole
            self.is_whole = 0 not in self._flags

    @property
    def first_in_use(self) -> int:
        """The rows before it lie in a hole."""
        return 0 if self._is_hole is None else int(self._is_hole.argmin()) * self._block_rows

    def rows_in_use(self, end: int) -> Ordinals:
        """The rows below `end`, but for those in holes. They are checked."""
        self.check_range(0, end)
        if self._is_hole is None:
            return np.arange(end, dtype=np.uint32)
        edges = (np.array(stretches(~self._is_hole), np.int64).reshape(-1, 2) * self._block_rows).clip(max=end)
        return expand_ranges(edges[:, 0], edges[:, 1] - edges[:, 0]).astype(np.uint32)

    def whole(self) -> Array:
        if not self.is_whole:
            self.check_range(0, len(self.data))
        return self.data

    def check_range(self, start: int, end: int) -> None:
        if self.is_whole or start >= end:
            return
        first, stop = start // self._block_rows, (end - 1) // self._block_rows + 1
        if self._flags.find(0, first, stop) >= 0:
            self._check_blocks(first + np.flatnonzero(~self._passed[first:stop]))

    def check_rows(self, rows: Array) -> None:
        """`rows` is sorted."""
        if self.is_whole or not len(rows):
            return
        first, last = int(rows[0]), int(rows[-1])
        if len(rows) * self._block_rows > last - first:
            self.check_range(first, last + 1)
            return
        blocks = rows // self._block_rows
        passed = self._passed.take(blocks)
        if np.count_nonzero(passed) < len(passed):
            self._check_blocks(np.unique(blocks[~passed]))

    def checksums_after(self, changed: Array) -> bytes:
        """Return the checksums, now that those rows have changed in the file."""
        size, checksums = self._block_rows, self._checksums.copy()
        blocks = np.unique(changed // size)
        checksums[blocks] = self._sum_blocks(blocks)
        return checksums.tobytes()

    def _sum_blocks(self, blocks: Array) -> list[int]:
        raw, size = _raw(self.data), self._block_rows * self.data.strides[0]
        starts = (blocks.astype(np.int64) * size).tolist()
        return [_checksum(raw[start : start + size]) for start in sharing_gil(starts, _BLOCKS_PER_TURN)]

    def _check_blocks(self, blocks: Array) -> None:
        if self._sum_blocks(blocks) != self._checksums[blocks].tolist():
            raise Damaged("A block does not match its checksum.")
        self._passed[blocks] = True
        self.is_whole = 0 not in self._flags


def block_rows(data: Array) -> int:
    return max(1, BLOCK_BYTES // (data.itemsize * math.prod(data.shape[1:])))


def extend_checksums(checksums: bytes, rows_before: int, rows: Array) -> bytes:
    """Return the checksums of an array once `rows` is appended to it."""
    if not len(rows):
        return checksums
    raw, per_block, row_bytes = _raw(rows), block_rows(rows), rows.nbytes // len(rows)
    size, filling = per_block * row_bytes, -rows_before % per_block * row_bytes
    starts = np.arange(filling, len(raw), size)
    sums = np.full(len(starts), _blank_checksum(size), "<u4")
    if len(starts):
        is_used = np.maximum.reduceat(np.frombuffer(raw, np.uint8), starts) > 0
        is_used[-1] = True
        used = sharing_gil(starts[is_used].tolist(), _BLOCKS_PER_TURN)
        sums[is_used] = [_checksum(raw[start : start + size]) for start in used]
    if filling:
        last = zlib.crc32(raw[:filling], int.from_bytes(checksums[-4:], "little"))
        checksums = checksums[:-4] + last.to_bytes(4, "little")
    return checksums + sums.tobytes()


def map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        try:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError as error:
            raise Damaged(f"{path.name} is empty.") from error


def expand_ranges(starts: Array, counts: Array) -> NDArray[np.int64]:
    """Return every number of each range, one range after another."""
    if len(counts) == 1:
        return np.arange(start := int(starts[0]), start + int(counts[0]))
    counts = counts.astype(np.int64)
    numbers: NDArray[np.int64] = np.repeat(starts - (counts.cumsum() - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers


def with_rows(buffer: Array, used: int, rows: Array) -> Array:
    """Return a buffer that has the first `used` rows of this one, and then `rows`: the same one, if it has room."""
    if not used:
        return rows
    if used + len(rows) > len(buffer):
        larger = np.empty((used + used // 4 + len(rows), *rows.shape[1:]), rows.dtype)
        larger[:used], buffer = buffer[:used], larger
    buffer[used : used + len(rows)] = rows
    return buffer


def _checksum(block: memoryview) -> int:
    # zlib gives up the GIL above 5 KiB, and beside a busy thread each block would then wait 5 ms to get it back.
    return zlib.crc32(block[BLOCK_BYTES // 2 :], zlib.crc32(block[: BLOCK_BYTES // 2]))


@cache
def _blank_checksum(size: int) -> int:
    return zlib.crc32(bytes(size))


def bytes_of(data: Array) -> Array:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


def _raw(data: Array) -> memoryview:
    return bytes_of(data).data


def to_bitmap(nodes: Ordinals) -> BitMap:
    # pyroaring reads an ndarray item by item, and an array.array at once.
    return BitMap(array.array("I", nodes.tobytes()))


def to_ordinals(nodes: BitMap) -> Ordinals:
    return np.frombuffer(nodes.to_array(), np.uint32)


def compact_union(nodes: BitMap, more: BitMap) -> BitMap:
    """The same object if there are no more. Long runs take next to no room."""
    if not more:
        return nodes
    (both := nodes | more).run_optimize()
    return both
