"""An IVF or HNSW index over the first saved vectors of a space: its files, and how entries leave them."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from worlddb.index.arrays import Array, Checked, Ordinals
from worlddb.index.columns import Column, SavedColumn
from worlddb_kernels.ann import NOBODY, Method, Proposer
from worlddb_kernels.ann_gpu import GpuLists
from worlddb_kernels.calibration import Setting
from worlddb_kernels.ivf_file import Lists

_log = logging.getLogger("worlddb")


class Coverage(Struct, frozen=True):
    """The index holds the first `rows` vectors, which are all those of the first `nodes` nodes."""

    method: Method
    nodes: int
    rows: int
    trained_rows: int
    settings: list[Setting]


class SavedAnn(Struct, frozen=True):
    coverage: Coverage
    column: SavedColumn
    lists: Lists | None = None
    slots: SavedColumn | None = None


class Built(NamedTuple):
    """An index with `lists` has each row's slot in them, or `NOBODY`."""

    coverage: Coverage
    data: Array
    lists: Lists | None = None
    slots: Ordinals = np.empty(0, np.uint32)

    def wipe(self, rows: Array) -> bool:
        """Take out the rows that were erased during the build. Return False if the whole index must go."""
        wiped = _wiped(self.coverage, self.lists, Checked(self.data), Column.over(Checked(self.slots)), rows)
        for start, piece in wiped or ():
            self.data[start : start + len(piece)] = piece
        return wiped is not None


class Ann:
    """Immutable. The file is mapped at once, and is neither read nor checked until a search needs it."""

    def __init__(self, folder: Path, saved: SavedAnn, proposer: Proposer | None = None) -> None:
        self.saved, self.coverage = saved, saved.coverage
        self.column = Column.load(folder, saved.column, np.uint8)
        self._slots = Column.load(folder, saved.slots, np.uint32) if saved.slots else Column.empty(np.uint32)
        self._proposer = proposer
        self._on_gpu: Proposer | None = None
        self._loading = threading.Lock()

    @classmethod
    def write(cls, folder: Path, built: Built) -> "Ann":
        column = Column.empty(np.uint8).save(folder, built.coverage.method, [built.data])
        slots = Column.empty(np.uint32).save(folder, "slots", [built.slots])
        return cls(folder, SavedAnn(built.coverage, column.stored, built.lists, slots.saved))

    def columns(self) -> tuple[Column, Column]:
        return self.column, self._slots

    def without(self, folder: Path, rows: Array) -> "Ann | None":
        """Wipe the sorted rows' entries in the files themselves. Return None if the whole index must go."""
        wiped = _wiped(self.coverage, self.saved.lists, self.column.unchecked().sealed, self._slots.unchecked(), rows)
        if not wiped:
            return None if wiped is None else self
        # A slot tells which list the row was in.
        blanks = [(row, np.array([NOBODY], np.uint32)) for row in rows[rows < self.coverage.rows].tolist()]
        column, slots = self.column.overwritten(folder, wiped), self._slots.overwritten(folder, blanks)
        # The copy in memory may still propose those nodes, which no scope has.
        return Ann(folder, replace(self.saved, column=column.stored, slots=slots.stored), self._proposer)

    def proposer(self) -> Proposer:
        if self._proposer is None:
            with self._loading:
                if self._proposer is None:
                    self._proposer = Proposer.from_bytes(self.coverage.method, self.column.whole())
        return self._proposer

    def proposer_on_gpu(self, vectors: Checked, owners: Callable[[], Ordinals]) -> Proposer:
        """The CPU's, unless these are lists and the GPU has room for them."""
        proposer = self.proposer()
        if self._on_gpu is None and self.coverage.method == "ivf":
            rows, own = vectors.whole()[: self.coverage.rows], owners()[: self.coverage.rows]
            with self._loading:
                self._on_gpu = self._on_gpu or try_on_gpu(lambda: GpuLists(proposer, rows, own)) or proposer
        return self._on_gpu or proposer


def try_on_gpu(make: Callable[[], Proposer | None]) -> Proposer | None:
    try:
        return make()
    except (RuntimeError, MemoryError) as error:
        _log.warning("FAISS could not use the GPU, which may be out of memory, so it uses the CPU: %s", error)
        return None


def _wiped(
    coverage: Coverage, lists: Lists | None, data: Checked, slots: Column, rows: Array
) -> list[tuple[int, Array]] | None:
    """The new bytes of each list that holds any of the rows, by where they start. None if the whole index must go."""
    if not len(rows := rows[rows < coverage.rows]):
        return []
    if lists is None:
        # The links that lead to a row tell where it lay, and only reading a whole graph would find them.
        return None
    own, wiped = slots.take(rows), []
    for start, end, places in lists.holding(own[own != NOBODY].astype(np.int64), len(data.data)):
        data.check_range(start, end)
        if not lists.wipe(piece := data.data[start:end].copy(), places):
            return None
        wiped.append((start, piece))
    return wiped
