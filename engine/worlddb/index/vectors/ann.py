"""Lists or an HNSW graph over the first saved vectors of a space: their files, and how entries leave them."""

import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from worlddb.index.arrays import Array
from worlddb.index.columns import Column, SavedColumn
from worlddb_kernels import Packed
from worlddb_kernels.ann import Proposer
from worlddb_kernels.calibration import Setting
from worlddb_kernels.routes import NOWHERE, Centres, Lists

Method = Literal["ivf", "hnsw"]


class Coverage(Struct, frozen=True):
    """The index holds the first `rows` vectors, which are all those of the first `nodes` nodes."""

    method: Method
    nodes: int
    rows: int
    trained_rows: int
    settings: list[Setting] = []
    # How many of the rows were erased before it was made.
    blank_rows: int = 0

    @property
    def size(self) -> int:
        """About how many nodes it holds."""
        return max(min(self.nodes, self.rows - self.blank_rows), 1)


class SavedAnn(Struct, frozen=True):
    """`column` has the graph, or the lists' centres. Lists also have each row's list, and each list's `margin`."""

    coverage: Coverage
    column: SavedColumn
    of_rows: SavedColumn | None = None
    # As int32: how many more of its rows stand than have been erased. A centre must go once that is none.
    margins: bytes = b""


class Built(NamedTuple):
    coverage: Coverage
    # The rows that stood when the build began.
    standing: Array
    data: Array
    of_rows: Lists = np.empty(0, np.uint16)
    margins: Array = np.empty(0, "<i4")

    def wipe(self, still_standing: Array) -> bool:
        """Take out the rows that were erased during the build. Return False if the whole index must go."""
        if not len(rows := self.standing[~np.isin(self.standing, still_standing)]):
            return True
        if self.coverage.method == "hnsw" or not _spend(self.margins, self.of_rows[rows]):
            return False
        self.of_rows[rows] = NOWHERE
        return True


class Ann:
    """Immutable. The files are mapped at once, and are neither read nor checked until a search needs them."""

    def __init__(self, folder: Path, saved: SavedAnn) -> None:
        self.saved, self.coverage, self.list_count = saved, saved.coverage, len(saved.margins) // 4
        self.column = Column.load(folder, saved.column, np.uint8)
        self._of_rows = Column.load(folder, saved.of_rows, np.uint16) if saved.of_rows else Column.empty(np.uint16)
        self._proposer: Proposer | None = None
        self._packed: tuple[str, int, Packed] | None = None
        self._loading = threading.Lock()

    @classmethod
    def write(cls, folder: Path, built: Built) -> "Ann":
        column = Column.empty(np.uint8).save(folder, built.coverage.method, [built.data])
        of_rows = Column.empty(np.uint16).save(folder, "lists", [built.of_rows])
        return cls(folder, SavedAnn(built.coverage, column.stored, of_rows.saved, built.margins.tobytes()))

    def columns(self) -> tuple[Column, Column]:
        return self.column, self._of_rows

    def without(self, folder: Path, rows: Array) -> "Ann | None":
        """Wipe the sorted rows' entries in the files themselves. Return None if the whole index must go."""
        if not len(rows := rows[rows < self.coverage.rows]):
            return self
        # The links that lead to a row tell where it lay, and only reading a whole graph would find them.
        if self.coverage.method == "hnsw" or not _spend(
            margins := self.margins(), self._of_rows.unchecked().take(rows)
        ):
            return None
        wiped = self._of_rows.overwritten(folder, rows)
        left = Ann(folder, replace(self.saved, of_rows=wiped.stored, margins=margins.tobytes()))
        # The copy in memory still has those nodes, which no scope has.
        left._packed = self._packed
        return left

    def proposer(self) -> Proposer:
        with self._loading:
            self._proposer = self._proposer or Proposer.from_bytes(self.column.whole())
            return self._proposer

    @cached_property
    def centres(self) -> Centres:
        return Centres.of(self.column.whole().view(np.float16).reshape(self.list_count, -1))

    def of_rows(self) -> Lists:
        return self._of_rows.whole()

    def copy_lists(self, rows: int) -> Lists:
        """With room for so many rows. Those in no list take no memory."""
        lists, used = np.zeros(rows, np.uint16), self._of_rows.sealed.rows_in_use(self.coverage.rows)
        lists[used] = self._of_rows.take(used)
        return lists

    def margins(self) -> Array:
        return np.frombuffer(self.saved.margins, "<i4").copy()

    def packed(self, codes_file: str, nodes: int, pack: Callable[[], Packed]) -> Packed:
        """The codes of at least so many nodes, in the order of the lists. They are kept in memory."""
        with self._loading:
            if self._packed is None or self._packed[0] != codes_file or self._packed[1] < nodes:
                self._packed = codes_file, nodes, pack()
            return self._packed[2]


def _spend(margins: Array, lists: Lists) -> bool:
    """Count a row of each of those lists as erased. Return False once half of one is."""
    lists = lists[lists != NOWHERE] - 1
    np.subtract.at(margins, lists, 2)
    return bool((margins[lists] > 0).all())
