"""Sealed nodes: files of runs, each run the rows of consecutive nodes and then a table of their ends and checksums."""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec import Struct

from worlddb_ledger.segments.mapping import Region, damaged
from worlddb_ledger.segments.writing import new_name, write_at

# A file takes no more runs past either of these. A purge rewrites a whole file.
FILE_BYTES = 8 << 20
_FILE_RUNS = 128
# An entry is where a row ends and its checksum, and the first is zeros. Two in a row say where one row lies.
_ENTRY = np.dtype([("end", "<u4"), ("checksum", "<u4")])
_ENTRY_BYTES, _TWO_ENTRIES = _ENTRY.itemsize, struct.Struct("<I4xII")


class NodeFile(Struct, frozen=True, array_like=True):
    first: int
    name: str
    # How many nodes each run has, and the bytes of their rows.
    runs: tuple[tuple[int, int], ...] = ()

    @property
    def end(self) -> int:
        return self.first + sum(count for count, _ in self.runs)

    @property
    def sizes(self) -> dict[str, int]:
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


class SealedNodes:
    """Never changes. A row is empty if its node was erased, and the stub that is left lies in RocksDB."""

    def __init__(self, folder: Path, files: Sequence[NodeFile] = (), earlier: "SealedNodes | None" = None) -> None:
        self._folder, self.files = folder, tuple(files)
        mapped = earlier._by_file if earlier else {}
        self._by_file: dict[NodeFile, list[_Run]] = {file: mapped.get(file) or self._map(file) for file in files}
        self._runs = [run for runs in self._by_file.values() for run in runs]
        self._firsts = [run.first for run in self._runs]
        self.count = 0
        for file in files:
            if file.first != self.count:
                raise damaged(file.file, "does not follow on from the one before")
            self.count = file.end

    def row(self, number: int) -> bytes | None:
        if number >= self.count:
            return None
        first, rows, table, file, _ = self._runs[bisect_right(self._firsts, number) - 1]
        start, end, checksum = _TWO_ENTRIES.unpack_from(table, _ENTRY_BYTES * (number - first))
        row = rows[start:end].tobytes()
        if crc32(row, number) != checksum:
            raise damaged(file, f"does not hold node {number} as it was written")
        return row or None

    def trusted_rows(self, numbers: Iterable[int]) -> list[memoryview | None]:
        """Those that `trust` has been called for since their file was mapped. They are not checked again."""
        runs, firsts, count, unpack = self._runs, self._firsts, self.count, _TWO_ENTRIES.unpack_from
        found: list[memoryview | None] = []
        for number in numbers:
            if number < count:
                first, rows, table, _, trusted = runs[bisect_right(firsts, number) - 1]
                if trusted[number - first]:
                    start, end, _ = unpack(table, _ENTRY_BYTES * (number - first))
                    found.append(rows[start:end])
                    continue
            found.append(None)
        return found

    def trust(self, number: int) -> None:
        run = self._runs[bisect_right(self._firsts, number) - 1]
        run.trusted[number - run.first] = 1

    def appended(self, rows: Sequence[bytes]) -> "SealedNodes":
        files, done = list(self.files), 0
        ends = list(accumulate(map(len, rows)))
        while done < len(rows):
            if not files or len(files[-1].runs) >= _FILE_RUNS or sum(files[-1].sizes.values()) >= FILE_BYTES:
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

    def without(self, place: int, erased: Iterable[int]) -> "SealedNodes":
        """With the file at that place rewritten, and those nodes' rows left empty."""
        old, numbers = self.files[place], np.fromiter(erased, np.int64)
        pieces, runs = list[bytes | memoryview](), list[tuple[int, int]]()
        for first, rows, entries, *_ in self._by_file[old]:
            table = np.frombuffer(entries, _ENTRY).copy()
            own = numbers[(first <= numbers) & (numbers < first + len(table) - 1)]
            ends, kept = table["end"].astype(np.int64), 0
            for number in own.tolist():
                # Where the table is damaged, it would not be this row that was cut out.
                self.row(number)
                pieces.append(rows[kept : ends[number - first]])
                kept = ends[number - first + 1]
            lengths = np.diff(ends)
            lengths[own - first] = 0
            table["end"][1:], table["checksum"][own - first + 1] = lengths.cumsum(), own
            size = len(rows) - int((np.diff(ends) - lengths).sum())
            pieces += [rows[kept:], table.tobytes()]
            runs.append((len(table) - 1, size))
        new = NodeFile(old.first, new_name(), tuple(runs))
        write_at(self._folder / new.file, [(0, b"".join(pieces))])
        return SealedNodes(self._folder, (*self.files[:place], new, *self.files[place + 1 :]), self)

    def _map(self, file: NodeFile) -> list[_Run]:
        region = Region(size := file.sizes[file.file])
        region.place(0, self._folder / file.file, size)
        runs, first, start = [], file.first, 0
        for count, rows_bytes in file.runs:
            middle = start + rows_bytes
            end = middle + _ENTRY.itemsize * (count + 1)
            runs.append(
                _Run(first, region.data[start:middle].data, region.data[middle:end].data, file.file, bytearray(count))
            )
            first, start = first + count, end
        return runs
