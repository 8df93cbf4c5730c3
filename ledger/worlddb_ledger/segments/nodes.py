"""Sealed nodes: files of runs, each run the rows of consecutive nodes and then a table of their ends and checksums."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from pyroaring import BitMap

from worlddb_ledger.segments.mapping import Region, damaged
from worlddb_ledger.segments.writing import ASIDE, new_name, stretches, write_at

# A file takes no more runs past either of these. A purge rewrites a whole file.
FILE_BYTES = 8 << 20
_FILE_RUNS = 128
# A file that is rewritten takes in those before it, up to this share of a full one.
_ABSORBED_SHARE = 1 / 8
# An entry is where a row ends and its checksum, and the first is zeros. Two in a row say where one row lies.
_ENTRY = np.dtype([("end", "<u4"), ("checksum", "<u4")])
_ENTRY_BYTES, _TWO_ENTRIES = _ENTRY.itemsize, struct.Struct("<I4xII")
_KEPT = np.dtype([("number", np.int64), ("length", np.int64), ("checksum", np.uint32)])


class NodeFile(Struct, frozen=True, array_like=True):
    first: int
    name: str
    # How many nodes each run has, and the bytes of their rows.
    runs: tuple[tuple[int, int], ...] = ()
    # A thinned file is one run that has rows for only so many of its nodes, and ends with their numbers.
    kept: int | None = None

    @property
    def end(self) -> int:
        return self.first + sum(count for count, _ in self.runs)

    @property
    def sizes(self) -> dict[str, int]:
        if self.kept is not None:
            return {self.file: self.runs[0][1] + _ENTRY_BYTES * (self.kept + 1) + 4 * self.kept}
        return {self.file: sum(size + _ENTRY.itemsize * (count + 1) for count, size in self.runs)}

    @property
    def file(self) -> str:
        return f"{self.name}.nodes"


class _Run(NamedTuple):
    first: int
    rows: memoryview
    table: memoryview
    file: str
    trusted: bytearray
    # Those of its rows, if it is thinned.
    numbers: memoryview | None

    def place_of(self, number: int) -> int | None:
        if self.numbers is None:
            return number - self.first
        place = bisect_left(self.numbers, number)
        return place if place < len(self.numbers) and self.numbers[place] == number else None


class SealedNodes:
    """Never changes. An erased node has an empty row or none, and the stub that is left lies in RocksDB."""

    def __init__(
        self, folder: Path, files: Sequence[NodeFile] = (), earlier: "SealedNodes | None" = None, first: int = 0
    ) -> None:
        self._folder, self.files = folder, tuple(files)
        mapped = earlier._by_file if earlier else {}
        self._by_file: dict[NodeFile, list[_Run]] = {file: mapped.get(file) or self._map(file) for file in files}
        self._runs = [run for runs in self._by_file.values() for run in runs]
        self._firsts = [run.first for run in self._runs]
        self.count = first
        for file in files:
            if file.first != self.count:
                raise damaged(file.file, "does not follow on from the one before")
            self.count = file.end

    def row(self, number: int) -> bytes | None:
        if number >= self.count:
            return None
        run = self._runs[bisect_right(self._firsts, number) - 1]
        if (place := run.place_of(number)) is None:
            return None
        start, end, checksum = _TWO_ENTRIES.unpack_from(run.table, _ENTRY_BYTES * place)
        row = run.rows[start:end].tobytes()
        if crc32(row, number) != checksum:
            raise damaged(run.file, f"does not hold node {number} as it was written")
        return row or None

    def file_of(self, number: int) -> NodeFile:
        return self.files[bisect_right(self.files, number, key=lambda file: file.first) - 1]

    def last_entry(self, file: NodeFile) -> bytes:
        """It has the checksum of the file's last row, and so tells apart two files that were appended to apart."""
        return self._by_file[file][-1].table[-_ENTRY_BYTES:].tobytes()

    def trusted_rows(self, numbers: Iterable[int]) -> list[memoryview | None]:
        """Those that `trust` has been called for since their file was mapped. They are not checked again."""
        runs, firsts, count, unpack = self._runs, self._firsts, self.count, _TWO_ENTRIES.unpack_from
        found: list[memoryview | None] = []
        for number in numbers:
            if number < count:
                first, rows, table, _, trusted, listed = run = runs[bisect_right(firsts, number) - 1]
                place = number - first if listed is None else run.place_of(number)
                if place is not None and trusted[place]:
                    start, end, _ = unpack(table, _ENTRY_BYTES * place)
                    found.append(rows[start:end])
                    continue
            found.append(None)
        return found

    def stretch(self, numbers: range) -> tuple[list[bytes], bool] | None:
        """`row` for each, and whether all are trusted. None unless they lie side by side in one run, and are sound."""
        if numbers.stop > self.count:
            return None
        run = self._runs[bisect_right(self._firsts, numbers.start) - 1]
        start, stop = numbers.start - run.first, numbers.stop - run.first
        if run.numbers is not None or stop > len(run.trusted):
            return None
        table = np.frombuffer(run.table, _ENTRY)[start : stop + 1]
        data, ends = run.rows[table["end"][0] : table["end"][-1]].tobytes(), (table["end"] - table["end"][0]).tolist()
        rows, is_trusted = list(map(data.__getitem__, map(slice, ends, ends[1:]))), all(run.trusted[start:stop])
        is_sound = is_trusted or list(map(crc32, rows, numbers)) == table["checksum"][1:].tolist()
        return (rows, is_trusted) if is_sound and all(rows) else None

    def trust(self, number: int, count: int = 1) -> None:
        """More than one must be a `stretch`."""
        run = self._runs[bisect_right(self._firsts, number) - 1]
        if (place := run.place_of(number)) is not None:
            run.trusted[place : place + count] = b"\1" * count

    def appended(self, rows: Sequence[bytes]) -> "SealedNodes":
        files, done = list(self.files), 0
        ends = list(accumulate(map(len, rows)))
        while done < len(rows):
            if not files or _is_closed(files[-1]):
                files.append(NodeFile(self.count + done, new_name()))
            last, before = files[-1], ends[done - 1] if done else 0
            run = rows[done : bisect_right(ends, before + FILE_BYTES) + 1]
            table = np.zeros(len(run) + 1, _ENTRY)
            table["end"][1:] = np.array(ends[done : done + len(run)]) - before
            table["checksum"][1:] = list(map(crc32, run, range(last.end, last.end + len(run))))
            write_at(self._folder / last.file, [(last.sizes[last.file], b"".join([*run, table.tobytes()]))])
            files[-1] = NodeFile(last.first, last.name, (*last.runs, (len(run), int(table["end"][-1]))))
            done += len(run)
        return SealedNodes(self._folder, files, self)

    def followed_by(self, rows: dict[int, bytes], end: int) -> "SealedNodes":
        """With a new file for the nodes up to `end`. Those that are not among the rising `rows` are erased."""
        if end == self.count:
            return self
        kept = np.array([(number, len(row), crc32(row, number)) for number, row in rows.items()], _KEPT)
        file, data = _one_run(self.count, end, kept, list(rows.values()))
        write_at(self._folder / file.file, [(0, data)])
        return SealedNodes(self._folder, (*self.files, file), self)

    def write_without(self, number: int, erased: BitMap) -> tuple[tuple[NodeFile, ...], NodeFile]:
        """Write aside that node's file, without the erased nodes. Return the files that it is to replace, and it."""
        start = stop = bisect_right(self.files, number, key=lambda file: file.first)
        start, room = start - 1, _ABSORBED_SHARE * FILE_BYTES
        while start and (room := room - sum(self.files[start - 1].sizes.values())) >= 0:
            start -= 1
        old = self.files[start:stop]
        gone = np.frombuffer((erased & BitMap(range(old[0].first, old[-1].end))).to_array(), np.uint32)
        kept, pieces = [], list[bytes | memoryview]()
        for run in (run for file in old for run in self._by_file[file]):
            table = np.frombuffer(run.table, _ENTRY)
            ends, rows = table["end"].astype(np.int64), np.zeros(len(table) - 1, _KEPT)
            rows["number"] = run.first + np.arange(len(rows)) if run.numbers is None else run.numbers
            rows["length"], rows["checksum"] = np.diff(ends), table["checksum"][1:]
            stays = (rows["length"] > 0) & ~np.isin(rows["number"], gone)
            is_in_order = (rows["length"] >= 0).all() and (np.diff(rows["number"]) > 0).all()
            if not is_in_order or not old[0].first <= rows["number"].max(initial=run.first) < old[-1].end:
                raise damaged(run.file, "has a table that is out of order")
            for first, end in stretches(~stays):
                # Where the table is damaged, it would not be these rows that were cut out.
                for edge in rows["number"][[first, end - 1]].tolist():
                    self.row(edge)
            pieces += (run.rows[ends[first] : ends[end]] for first, end in stretches(stays))
            kept.append(rows[stays])
        new, data = _one_run(old[0].first, old[-1].end, np.concatenate(kept), pieces)
        write_at(self._folder / (new.file + ASIDE), [(0, data)])
        return old, new

    def with_file(self, new: NodeFile) -> "SealedNodes":
        """In place of those that have the same nodes."""
        others = (file for file in self.files if not new.first <= file.first < new.end)
        return SealedNodes(self._folder, sorted([*others, new], key=lambda file: file.first), self)

    def _map(self, file: NodeFile) -> list[_Run]:
        region = Region(size := file.sizes[file.file])
        region.place(0, self._folder / file.file, size)
        runs, first, start = [], file.first, 0
        for count, rows_bytes in file.runs:
            middle, kept = start + rows_bytes, count if file.kept is None else file.kept
            end = middle + _ENTRY_BYTES * (kept + 1)
            rows, table = region.data[start:middle].data, region.data[middle:end].data
            numbers = None if file.kept is None else region.data[end:size].data.cast("I")
            runs.append(_Run(first, rows, table, file.file, bytearray(kept), numbers))
            first, start = first + count, end
        return runs


def _is_closed(file: NodeFile) -> bool:
    return file.kept is not None or len(file.runs) >= _FILE_RUNS or sum(file.sizes.values()) >= FILE_BYTES


def _one_run(first: int, end: int, kept: NDArray[np.void], rows: list[bytes | memoryview]) -> tuple[NodeFile, bytes]:
    """A file and its bytes. It is thinned if most of its nodes have no row."""
    listed, is_thinned = b"", 2 * len(kept) < end - first
    if is_thinned:
        listed, entries = kept["number"].astype("<u4").tobytes(), kept
    else:
        entries = np.zeros(end - first, _KEPT)
        # That of an empty row is its number.
        entries["checksum"] = np.arange(first, end)
        entries[kept["number"] - first] = kept
    table = np.zeros(len(entries) + 1, _ENTRY)
    table["end"][1:], table["checksum"][1:] = entries["length"].cumsum(), entries["checksum"]
    file = NodeFile(first, new_name(), ((end - first, int(table["end"][-1])),), len(kept) if is_thinned else None)
    return file, b"".join([*rows, table.tobytes(), listed])
