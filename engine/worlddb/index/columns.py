"""An array that only grows: a saved part mapped from its file, and a tail in memory. Pages of zeros take no room."""

import os
import secrets
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import DTypeLike

from worlddb.index import holes
from worlddb.index.arrays import Array, Checked, Extent, bytes_of, extend_checksums, map_file
from worlddb_ledger import LIGHT, sharing_gil

# So that the rows that follow do not make the zeros be copied.
_ROOM_AFTER_ZEROS = 65_536


class SavedColumn(Struct, frozen=True, array_like=True):
    file: str
    extent: Extent


class Column:
    """Immutable. Successive columns share one buffer, each seeing only its own rows of it."""

    def __init__(self, sealed: Checked, saved: SavedColumn | None, buffer: Array, tail_rows: int) -> None:
        self.sealed, self.saved = sealed, saved
        self.sealed_rows = len(sealed.data)
        self.tail = buffer[:tail_rows]
        self._buffer = buffer

    @classmethod
    def empty(cls, dtype: DTypeLike) -> "Column":
        return cls(Checked(np.empty(0, dtype)), None, np.empty(0, dtype), 0)

    @classmethod
    def over(cls, sealed: Checked, saved: SavedColumn | None = None) -> "Column":
        return cls(sealed, saved, np.empty((0, *sealed.data.shape[1:]), sealed.data.dtype), 0)

    @classmethod
    def load(cls, folder: Path, saved: SavedColumn, dtype: DTypeLike) -> "Column":
        sealed = Checked.at(map_file(folder / saved.file), saved.extent, dtype)
        with (folder / saved.file).open("rb") as file:
            sealed.pass_holes(holes.holes_in(file, sealed.data.nbytes))
        return cls.over(sealed, saved)

    @property
    def stored(self) -> SavedColumn:
        if self.saved is None:
            raise ValueError("This column has no file.")
        return self.saved

    def __len__(self) -> int:
        return self.sealed_rows + len(self.tail)

    def take(self, rows: Array) -> Array:
        """`rows` is sorted."""
        if not len(rows) or rows[0] >= self.sealed_rows:
            return self.tail.take(rows - self.sealed_rows, axis=0)
        cut = len(rows) if rows[-1] < self.sealed_rows else rows.searchsorted(rows.dtype.type(self.sealed_rows))
        self.sealed.check_rows(rows[:cut])
        first = self.sealed.data.take(rows[:cut], axis=0)
        return first if cut == len(rows) else np.concatenate([first, self.take(rows[cut:])], dtype=first.dtype)

    def row(self, number: int) -> Any:
        return self.take(np.array([number]))[0]

    def whole(self) -> Array:
        if not self.sealed_rows:
            return self.tail
        return np.concatenate([self.sealed.whole(), self.tail]) if len(self.tail) else self.sealed.whole()

    def extended(self, rows: Array) -> "Column":
        if not len(rows):
            return self
        used, buffer = len(self.tail), self._buffer
        if used + len(rows) > len(buffer):
            buffer = np.empty((2 * used + len(rows), *rows.shape[1:]), buffer.dtype)
            if used:
                buffer[:used] = self.tail
        buffer[used : used + len(rows)] = rows
        return Column(self.sealed, self.saved, buffer, used + len(rows))

    def with_zeros(self, count: int) -> "Column":
        """They take no memory, since nothing writes to their pages."""
        used = len(self.tail)
        buffer = np.zeros((2 * used + count + _ROOM_AFTER_ZEROS, *self.tail.shape[1:]), self.tail.dtype)
        buffer[:used] = self.tail
        return Column(self.sealed, self.saved, buffer, used + count)

    def rebased(self, saved: "Column") -> "Column":
        """This column, on top of an earlier state of it that has since been saved."""
        return saved.extended(self.tail[len(saved) - self.sealed_rows :])

    def unchecked(self) -> "Column":
        """The saved part, with no block taken as passed: a purge that then failed may have changed it since."""
        return Column.over(Checked(self.sealed.data, self.saved.extent.checksums if self.saved else None), self.saved)

    def overwritten(self, folder: Path, rows: Array, values: Array | None = None) -> "Column":
        """Put values, or zeros, at the sorted saved rows, in the file itself. An earlier manifest no longer matches."""
        if not len(rows):
            return self
        saved, data, size = self.stored, self.sealed.data, self.sealed.data.strides[0]
        values = np.zeros((len(rows), *data.shape[1:]), data.dtype) if values is None else values
        # Or the new checksums would vouch for old damage.
        self.sealed.check_rows(rows)
        cuts = [0, *(np.flatnonzero(np.diff(rows) > 1) + 1).tolist(), len(rows)]
        with (folder / saved.file).open("r+b") as file:
            for first, end in sharing_gil(list(pairwise(cuts)), LIGHT):
                file.seek(int(rows[first]) * size)
                file.write(values[first:end].data)
            file.flush()
            page = holes.PAGE_BYTES
            for near in np.split(rows, np.flatnonzero(np.diff(rows) > page // size) + 1):
                start, end = int(near[0]) * size // page * page, (int(near[-1]) + 1) * size + page - 1
                for blank in holes.blank_pages(bytes_of(data), start, min(end, data.nbytes)):
                    holes.punch(file, *blank)
            os.fsync(file.fileno())
        extent = Extent(0, saved.extent.shape, self.sealed.checksums_after(rows))
        column = Column.load(folder, SavedColumn(saved.file, extent), self.tail.dtype)
        column.sealed.inherit_checks(self.sealed)
        return self.rebased(column)

    def save(self, folder: Path, name: str, more: Iterable[Array] = ()) -> "Column":
        """Append the tail, and then `more`, to the file. Bytes that a manifest already covers are never touched."""
        file_name = self.saved.file if self.saved else f"{name}-{secrets.token_hex(6)}.column"
        checksums = self.saved.extent.checksums if self.saved else b""
        shape = self.sealed.data.shape
        for parts in ([self.tail], more):
            for rows in filter(len, parts):
                with (folder / file_name).open("r+b" if shape[0] else "wb") as file:
                    holes.append(file, shape[0] * (rows.nbytes // len(rows)), bytes_of(rows))
                    file.flush()
                    os.fsync(file.fileno())
                checksums = extend_checksums(checksums, shape[0], rows)
                shape = (shape[0] + len(rows), *rows.shape[1:])
        if shape[0] == self.sealed_rows:
            return Column(self.sealed, self.saved, self.tail[:0], 0)
        column = Column.load(folder, SavedColumn(file_name, Extent(0, shape, checksums)), self.tail.dtype)
        column.sealed.inherit_checks(self.sealed)
        return column
