"""Sealed vectors of one space: rows in the order of their nodes, in files of equal length that are mapped as one.

A row keeps its number for good. Once its node is erased it is zeros, and takes no room where a whole page is.
"""

import math
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from worlddb_ledger.segments.mapping import ALIGNMENT, Region, damaged
from worlddb_ledger.segments.writing import new_name, write_at, write_sparse
from worlddb_ledger.system.gil import LIGHT, sharing_gil

Array = NDArray[Any]

# A purge rewrites a whole file.
FILE_BYTES = 32 << 20
# Whose vector a row is, and the characters of the text that it stands for.
PASSAGE = np.dtype([("node", "<u4"), ("span", "<u4", 2), ("checksum", "<u4")])


class VectorFile(Struct, frozen=True, array_like=True):
    space: int
    # Its place among the space's files.
    place: int
    name: str
    row_bytes: int
    # How many rows each file of the space holds once it is full, and how many this one has.
    capacity: int
    rows: int = 0
    # Less than its rows take, if the last of them are zeros.
    size: int = 0

    @property
    def sizes(self) -> dict[str, int]:
        return {f"{self.name}.vectors": self.size, f"{self.name}.passages": self.rows * PASSAGE.itemsize}


class _Mapped:
    """Shared by the states that only append to one another."""

    def __init__(self, rows: int, row_bytes: int) -> None:
        self.vectors, self.passages = Region(rows * row_bytes), Region(rows * PASSAGE.itemsize)
        self.passed = np.zeros(rows, np.bool_)
        self.files: list[VectorFile] = []


class SealedVectors:
    """Never changes. `data` and `passages` may be read once a `check` method has passed the rows in question."""

    def __init__(self, folder: Path, files: Sequence[VectorFile], earlier: "SealedVectors | None" = None) -> None:
        self._folder, self.files = folder, tuple(files)
        row_bytes, capacity = files[0].row_bytes, files[0].capacity
        for place, file in enumerate(files):
            is_full = file.rows == capacity or place == len(files) - 1
            if not is_full or (file.place, file.row_bytes, file.capacity) != (place, row_bytes, capacity):
                raise damaged(f"{file.name}.vectors", "does not follow on from the one before")
        self.count = capacity * (len(files) - 1) + files[-1].rows
        mapped = earlier._mapped if earlier else None
        if mapped is None or self.count > len(mapped.passed) or not _only_appends(mapped.files, files):
            mapped = _Mapped(2 * capacity * len(files), row_bytes)
            for file in set(earlier.files).intersection(files) if earlier else ():
                rows = slice(file.place * capacity, file.place * capacity + file.rows)
                mapped.passed[rows] = earlier._mapped.passed[rows] if earlier else False
        for file in (file for file in files if mapped.files[file.place : file.place + 1] != [file]):
            (vectors, size), (passages, passages_size) = file.sizes.items()
            mapped.vectors.place(file.place * capacity * row_bytes, folder / vectors, size)
            mapped.passages.place(file.place * capacity * PASSAGE.itemsize, folder / passages, passages_size)
        mapped.files = list(files)
        self._mapped: _Mapped = mapped
        self.passed = mapped.passed
        self.data: Array = mapped.vectors.data[: self.count * row_bytes].reshape(self.count, row_bytes)
        self.passages: Array = mapped.passages.data[: self.count * PASSAGE.itemsize].view(PASSAGE)

    @classmethod
    def first(cls, folder: Path, space: int, nodes: Array, spans: Array, data: Array) -> "SealedVectors":
        row_bytes = data.shape[1]
        # Each file must begin on a page, and so must its passages.
        step = math.lcm(ALIGNMENT // math.gcd(row_bytes, ALIGNMENT), ALIGNMENT // PASSAGE.itemsize)
        empty = VectorFile(space, 0, new_name(), row_bytes, step * max(1, FILE_BYTES // (step * row_bytes)))
        return cls(folder, _append(folder, [empty], nodes, spans, data))._trusting(0)

    def appended(self, nodes: Array, spans: Array, data: Array) -> "SealedVectors":
        return SealedVectors(self._folder, _append(self._folder, list(self.files), nodes, spans, data), self)._trusting(
            self.count
        )

    def extends(self, earlier: "SealedVectors") -> bool:
        """Whether no file has been rewritten since."""
        return self._mapped is earlier._mapped or _only_appends(earlier.files, self.files)

    def without(self, place: int, erased: Iterable[int]) -> "SealedVectors":
        """With the file at that place rewritten, and those nodes' rows as zeros."""
        old = self.files[place]
        first = place * old.capacity
        data, passages = (each[first : first + old.rows].copy() for each in (self.data, self.passages))
        starts, ends = (np.clip(each - first, 0, old.rows) for each in self.rows_of(np.fromiter(erased, np.uint32)))
        rows = _expanded(starts, ends)
        data[rows], passages["span"][rows] = 0, 0
        passages["checksum"][rows] = _checksums(passages[rows], data[rows])
        name = new_name()
        write_at(self._folder / f"{name}.passages", [(0, passages.tobytes())])
        size = write_sparse(self._folder / f"{name}.vectors", data.reshape(-1))
        new = VectorFile(old.space, place, name, old.row_bytes, old.capacity, old.rows, size)
        return SealedVectors(self._folder, (*self.files[:place], new, *self.files[place + 1 :]), self)

    @property
    def node_count(self) -> int:
        """Every vector of a node below this is here."""
        self.check_range(self.count - 1, self.count)
        return int(self.passages["node"][-1]) + 1

    def rows_of(self, nodes: Array) -> tuple[Array, Array]:
        """Where each node's rows start and end. Those rows are checked."""
        starts, ends = (self.passages["node"].searchsorted(nodes, side) for side in ("left", "right"))
        # A search that a damaged row has misled ends beside that row.
        self.check_rows(np.unique(_expanded(np.maximum(starts - 1, 0), np.minimum(ends + 1, self.count))))
        return starts, ends

    def check_range(self, start: int, end: int) -> None:
        if not (passed := self._mapped.passed[start:end]).all():
            self._check(start + np.flatnonzero(~passed))

    def check_rows(self, rows: Array) -> None:
        if not (passed := self._mapped.passed.take(rows)).all():
            self._check(rows[~passed])

    def _trusting(self, first: int) -> "SealedVectors":
        """The checksums of the rows from there on were made from these very bytes a moment ago."""
        self._mapped.passed[first : self.count] = True
        return self

    def _check(self, rows: Array) -> None:
        for first in range(0, len(rows), 4096):
            passages = self.passages[some := rows[first : first + 4096]]
            if len(wrong := some[passages["checksum"] != _checksums(passages, self.data[some])]):
                name = self.files[int(wrong[0]) // self.files[0].capacity].name
                raise damaged(f"{name}.vectors", f"does not hold row {wrong[0]} as it was written")
            self._mapped.passed[some] = True


def _append(folder: Path, files: list[VectorFile], nodes: Array, spans: Array, data: Array) -> list[VectorFile]:
    passages = np.zeros(len(nodes), PASSAGE)
    passages["node"], passages["span"] = nodes, spans
    passages["checksum"] = _checksums(passages, data)
    while len(data):
        last = files[-1]
        if last.rows == last.capacity:
            files.append(last := VectorFile(last.space, last.place + 1, new_name(), last.row_bytes, last.capacity))
        room, (vectors_file, passages_file) = last.capacity - last.rows, last.sizes
        write_at(folder / vectors_file, [(last.rows * last.row_bytes, np.ascontiguousarray(data[:room]).data)])
        write_at(folder / passages_file, [(last.rows * PASSAGE.itemsize, passages[:room].tobytes())])
        rows = last.rows + len(data[:room])
        files[-1] = VectorFile(
            last.space, last.place, last.name, last.row_bytes, last.capacity, rows, rows * last.row_bytes
        )
        data, passages = data[room:], passages[room:]
    return files


def _checksums(passages: Array, data: Array) -> Array:
    """The CRC-32 of each row, begun from a mix of its node and its span."""
    starts = (
        passages["node"]
        + passages["span"][:, 0] * np.uint32(0x9E3779B1)
        + passages["span"][:, 1] * np.uint32(0x85EBCA6B)
    )
    return np.fromiter(
        map(zlib.crc32, sharing_gil(np.ascontiguousarray(data), LIGHT), starts.tolist()), np.uint32, len(data)
    )


def _expanded(starts: Array, ends: Array) -> Array:
    counts = ends - starts
    rows: Array = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return rows


def _only_appends(earlier: Sequence[VectorFile], later: Sequence[VectorFile]) -> bool:
    pairs = zip(earlier, later, strict=False)
    return len(earlier) <= len(later) and all(old.name == new.name and old.rows <= new.rows for old, new in pairs)
