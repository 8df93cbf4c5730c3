"""Sealed vectors of one space: rows in the order of their nodes, in files of equal length that are mapped as one.

A row keeps its number for good. Once its node is erased it is zeros, and takes no room where a whole page is. Where a
whole page of passages is erased the rows are a gap, which belongs to no node, and a file that is all gap is deleted.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from pyroaring import BitMap

from worlddb_ledger.segments.mapping import ALIGNMENT, Region, damaged
from worlddb_ledger.segments.writing import ASIDE, PAGE_BYTES, new_name, stretches, write_at, write_sparse
from worlddb_ledger.system.gil import LIGHT, sharing_gil

Array = NDArray[Any]

# A purge rewrites a whole file.
FILE_BYTES, _FILE_ROWS = 32 << 20, 16_384
# Whose vector a row is, and the characters of the text that it stands for.
PASSAGE = np.dtype([("node", "<u4"), ("span", "<u4", 2), ("checksum", "<u4")])
_PAGE_ROWS = PAGE_BYTES // PASSAGE.itemsize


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
    # Where each gap starts and ends, among its own rows.
    gaps: tuple[tuple[int, int], ...] = ()

    @property
    def held(self) -> Iterator[tuple[int, int]]:
        """Where the rows between its gaps start and end, among those of the space."""
        edges, first = [0, *(edge for gap in self.gaps for edge in gap), self.rows], self.place * self.capacity
        return ((first + start, first + end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end)

    @property
    def sizes(self) -> dict[str, int]:
        rows = self.gaps[-1][0] if self.gaps and self.gaps[-1][1] == self.rows else self.rows
        return {f"{self.name}.vectors": self.size, f"{self.name}.passages": rows * PASSAGE.itemsize}


class _Mapped:
    """Shared by the states that only append to one another."""

    def __init__(self, rows: int, row_bytes: int) -> None:
        self.vectors, self.passages = Region(rows * row_bytes), Region(rows * PASSAGE.itemsize)
        self.passed = np.zeros(rows, np.bool_)
        self.files: tuple[VectorFile, ...] = ()


class SealedVectors:
    """Never changes. `data` and `passages` may be read once a `check` method has passed the rows in question."""

    def __init__(self, folder: Path, files: Sequence[VectorFile], earlier: "SealedVectors | None" = None) -> None:
        self._folder, self.files = folder, tuple(files)
        row_bytes, capacity = files[0].row_bytes, files[0].capacity
        for file in files:
            is_full = file.rows == capacity or file is files[-1]
            if not is_full or (file.row_bytes, file.capacity) != (row_bytes, capacity):
                raise damaged(f"{file.name}.vectors", "does not follow on from the one before")
        self.count = capacity * files[-1].place + files[-1].rows
        mapped = earlier._mapped if earlier else None
        if mapped is None or self.count > len(mapped.passed) or not _only_appends(mapped.files, files):
            mapped = _Mapped(capacity * (files[-1].place + 1 + len(files)), row_bytes)
            for file in set(earlier.files).intersection(files) if earlier else ():
                for start, end in file.held:
                    mapped.passed[start:end] = earlier._mapped.passed[start:end] if earlier else False
        for file in set(files).difference(mapped.files):
            (vectors, size), (passages, passages_size) = file.sizes.items()
            mapped.vectors.place(file.place * capacity * row_bytes, folder / vectors, size)
            mapped.passages.place(file.place * capacity * PASSAGE.itemsize, folder / passages, passages_size)
        mapped.files = self.files
        self._mapped: _Mapped = mapped
        self.passed = mapped.passed
        self.data: Array = mapped.vectors.data[: self.count * row_bytes].reshape(self.count, row_bytes)
        self.passages: Array = mapped.passages.data[: self.count * PASSAGE.itemsize].view(PASSAGE)

    @classmethod
    def first(cls, folder: Path, space: int, nodes: Array, spans: Array, data: Array) -> "SealedVectors":
        row_bytes = data.shape[1]
        # Each file must begin on a page, and so must its passages.
        step = math.lcm(ALIGNMENT // math.gcd(row_bytes, ALIGNMENT), ALIGNMENT // PASSAGE.itemsize)
        empty = VectorFile(
            space, 0, new_name(), row_bytes, step * max(1, min(FILE_BYTES // row_bytes, _FILE_ROWS) // step)
        )
        return cls(folder, _append(folder, [empty], nodes, spans, data))._trusting(0)

    def appended(self, nodes: Array, spans: Array, data: Array) -> "SealedVectors":
        return SealedVectors(self._folder, _append(self._folder, list(self.files), nodes, spans, data), self)._trusting(
            self.count
        )

    def extends(self, earlier: "SealedVectors") -> bool:
        """Whether no file has been rewritten since."""
        return self._mapped is earlier._mapped or _only_appends(earlier.files, self.files)

    def write_without(self, place: int, erased: BitMap) -> tuple[tuple[VectorFile, ...], VectorFile]:
        """Write aside the file at that place, with zeros for those nodes. Return what it is to replace, and it."""
        (old,) = (file for file in self.files if file.place == place)
        first = place * old.capacity
        data, passages = np.zeros((old.rows, old.row_bytes), np.uint8), np.zeros(old.rows, PASSAGE)
        for start, end in old.held:
            data[start - first : end - first] = self.data[start:end]
            passages[start - first : end - first] = self.passages[start:end]
        edges = self.rows_of(np.frombuffer(erased.to_array(), np.uint32))
        rows = _expanded(*(np.clip(each - first, 0, old.rows) for each in edges))
        data[rows], passages["span"][rows] = 0, 0
        passages["checksum"][rows] = _checksums(passages[rows], data[rows])
        whole = old.rows - old.rows % _PAGE_ROWS
        is_used = passages["span"][:whole].reshape(-1, 2 * _PAGE_ROWS).any(axis=1)
        is_used |= data[:whole].reshape(-1, _PAGE_ROWS * old.row_bytes).view(np.uint64).any(axis=1)
        gaps = tuple((start * _PAGE_ROWS, end * _PAGE_ROWS) for start, end in stretches(np.logical_not(is_used)))
        new = replace(old, name=new_name(), gaps=gaps)
        held = (((start - first) * PASSAGE.itemsize, passages[start - first : end - first]) for start, end in new.held)
        write_at(self._folder / f"{new.name}.passages{ASIDE}", ((offset, each.tobytes()) for offset, each in held))
        return (old,), replace(new, size=write_sparse(self._folder / f"{new.name}.vectors{ASIDE}", data.reshape(-1)))

    def with_file(self, new: VectorFile) -> "SealedVectors":
        """In place of the one at its place. The last file stays even if it is all gap, since it tells the count."""
        *files, last = (new if file.place == new.place else file for file in self.files)
        return SealedVectors(self._folder, [*(file for file in files if any(file.held)), last], self)

    @property
    def node_count(self) -> int:
        """Every vector of a node below this is here, or was erased."""
        if not len(self._held):
            return 0
        self.check_range((end := int(self._held[-1, 1])) - 1, end)
        return int(self.passages["node"][end - 1]) + 1

    def rows_of(self, nodes: Array) -> tuple[Array, Array]:
        """Where each node's rows start and end. Those rows are checked."""
        starts, ends = self._first_from(nodes), self._end_up_to(nodes)
        # A search that a damaged row has misled ends beside that row.
        beside = np.concatenate([starts - 1, starts, ends - 1, ends]).clip(0, self.count - 1)
        ends = np.maximum(starts, ends)
        self.check_rows(np.union1d(beside, _expanded(starts, ends)))
        return starts, ends

    def boundary(self, node: int) -> range:
        """The rows at which the earlier nodes may be said to end: one, or any in a gap."""
        nodes = np.array([max(node - 1, 0), node], np.uint32)
        edges = int(self._end_up_to(nodes[:1])[0]) if node else 0, int(self._first_from(nodes[1:])[0])
        for edge in set(edges):
            self.check_range(max(edge - 1, 0), min(edge + 1, self.count))
        return range(edges[0], edges[1] + 1)

    def held_rows(self, start: int, end: int) -> Array:
        """Those from `start` up to `end` that are in no gap."""
        return _expanded(*self._held.clip(start, end).T)

    def check_range(self, start: int, end: int) -> None:
        for first, stop in self._held.clip(start, end).tolist():
            if first < stop and not (passed := self._mapped.passed[first:stop]).all():
                self._check(first + np.flatnonzero(~passed))

    def check_rows(self, rows: Array) -> None:
        if not (passed := self._mapped.passed.take(rows)).all():
            rows = rows[~passed]
            self._check(rows[self._held.reshape(-1).searchsorted(rows, "right") % 2 == 1])
            self._mapped.passed[rows] = True

    @cached_property
    def _held(self) -> Array:
        """Where each stretch of rows between two gaps starts and ends."""
        edges = np.array([edge for file in self.files for each in file.held for edge in each], np.int64)
        distinct, counts = np.unique(edges, return_counts=True)
        held: Array = distinct[counts == 1].reshape(-1, 2)
        return held

    @cached_property
    def _outer_nodes(self) -> Array:
        """The first and the last node of each stretch."""
        self.check_rows((rows := self._held - [0, 1]).reshape(-1))
        nodes: Array = self.passages["node"][rows]
        return nodes

    def _first_from(self, nodes: Array) -> Array:
        """For each, the first row of that node or of a later one."""
        return self._search(nodes, self._outer_nodes[:, 1].searchsorted(nodes), "left", self.count)

    def _end_up_to(self, nodes: Array) -> Array:
        """For each, the end of the last row of that node or of an earlier one."""
        return self._search(nodes, self._outer_nodes[:, 0].searchsorted(nodes, "right") - 1, "right", 0)

    def _search(self, nodes: Array, within: Array, side: Literal["left", "right"], beyond: int) -> Array:
        """Each node is looked for within one stretch, since the nodes do not rise across a gap's zeros."""
        rows = np.full(len(nodes), beyond, np.int64)
        for stretch in set(within.tolist()) - {-1, len(self._held)}:
            (start, end), own = self._held[stretch].tolist(), within == stretch
            rows[own] = start + self.passages["node"][start:end].searchsorted(nodes[own], side)
        return rows

    def _trusting(self, first: int) -> "SealedVectors":
        """The checksums of the rows from there on were made from these very bytes a moment ago."""
        self._mapped.passed[first : self.count] = True
        return self

    def _check(self, rows: Array) -> None:
        for first in range(0, len(rows), 4096):
            passages = self.passages[some := rows[first : first + 4096]]
            if len(wrong := some[passages["checksum"] != _checksums(passages, self.data[some])]):
                (name,) = (file.name for file in self.files if file.place == wrong[0] // file.capacity)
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
        files[-1] = replace(last, rows=rows, size=rows * last.row_bytes)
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
