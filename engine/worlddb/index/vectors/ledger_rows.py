"""A space's vectors as a column: the ledger's own mapped rows, and then in memory those that it has yet to seal."""

import numpy as np

from worlddb.index.arrays import Array, Checked, Damaged
from worlddb.index.columns import Column
from worlddb_ledger import SealedVectors, SpaceRecord


class LedgerRows(Checked):
    """The first rows of a space. A bad one raises `StoreCorrupt`, since no rebuild of the index would mend it."""

    def __init__(self, record: SpaceRecord, sealed: SealedVectors | None = None, count: int = 0) -> None:
        self.sealed, self.is_whole = sealed, not count
        self.data = np.empty((0, record.dimensions or 0), record.dtype)
        if sealed is not None:
            if sealed.count < count or sealed.data.shape[1] != record.vector_bytes:
                raise Damaged("The ledger does not have the vectors that the projections count.")
            self.data = sealed.data[:count].view(record.dtype)

    @property
    def checked(self) -> Array:
        """A byte for each row, which is 1 once it has passed. Empty if all have."""
        if self.is_whole or self.sealed is None:
            return np.empty(0, np.uint8)
        return self.sealed.passed[: len(self.data)].view(np.uint8)

    def check_range(self, start: int, end: int) -> None:
        if not self.is_whole and self.sealed is not None:
            self.sealed.check_range(start, end)
            self.is_whole = end - start == len(self.data)

    def check_rows(self, rows: Array) -> None:
        if not self.is_whole and self.sealed is not None:
            self.sealed.check_rows(rows)


def mapped(record: SpaceRecord, earlier: Column, sealed: SealedVectors, count: int) -> Column:
    """The column with its first `count` rows, and no fewer than before, read from `sealed`."""
    rows, before = LedgerRows(record, sealed, count), earlier.sealed
    if isinstance(before, LedgerRows) and before.is_whole and (not before.sealed or sealed.extends(before.sealed)):
        sealed.check_range(earlier.sealed_rows, count)
        rows.is_whole = True
    return earlier.rebased(Column.over(rows))
