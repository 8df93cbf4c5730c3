"""The 1-bit codes of a space's saved vectors, and when their codebook is trained again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from worlddb.index.arrays import Array, Checked
from worlddb.index.columns import Column, SavedColumn
from worlddb_kernels import Codebook, Metric, load_kernels

FROM_ROWS = 2048

_RETRAIN_GROWTH = 4
_TRAINING_ROWS = 4096
# The sample's mean outlives the erasure of a row, so it is never that of fewer than this.
_TRAINING_ROWS_MIN = 64
_ENCODING_ROWS = 65_536


class SavedCodes(Struct, frozen=True):
    codebook: bytes
    column: SavedColumn
    blank_rows: int
    retrain_at_rows: int
    retrain_at_blank_rows: int


@dataclass(frozen=True, slots=True)
class Codes:
    """A record for each row. That of an erased row is blank, which is all zeros."""

    codebook: Codebook
    column: Column
    blank_rows: int
    retrain_at_rows: int
    # By then most of the sample may be erased, and its mean should go too.
    retrain_at_blank_rows: int

    @classmethod
    def load(cls, folder: Path, saved: SavedCodes) -> "Codes":
        codebook, column = Codebook.from_bytes(saved.codebook), Column.load(folder, saved.column, np.uint8)
        return cls(codebook, column, saved.blank_rows, saved.retrain_at_rows, saved.retrain_at_blank_rows)

    @property
    def saved(self) -> SavedCodes:
        counts = self.blank_rows, self.retrain_at_rows, self.retrain_at_blank_rows
        return SavedCodes(self.codebook.to_bytes(), self.column.stored, *counts)

    def is_outdated(self, count: int) -> bool:
        return count >= self.retrain_at_rows or self.blank_rows >= self.retrain_at_blank_rows

    def without(self, folder: Path, rows: Array) -> "Codes":
        """Blank those sorted rows in the file itself."""
        rows = rows[self.column.unchecked().take(rows).any(axis=1)]
        return replace(self, column=self.column.overwritten(folder, rows), blank_rows=self.blank_rows + len(rows))


def save_codes(earlier: Codes | None, vectors: Checked, metric: Metric, standing: Array, folder: Path) -> Codes:
    """Code the rows that `earlier` lacks, or all with a new codebook. Of those, only the sorted `standing` are read."""
    count, blank_rows = len(vectors.data), earlier.blank_rows if earlier else 0
    codebook = earlier.codebook if earlier else _train(vectors, metric, standing)
    column, kernels = earlier.column if earlier else Column.empty(np.uint8), load_kernels("numba")

    def pieces() -> Iterator[Array]:
        nonlocal blank_rows
        for start in range(len(column), count, _ENCODING_ROWS):
            end = min(start + _ENCODING_ROWS, count)
            codes = np.zeros((end - start, codebook.code_bytes), np.uint8)
            if len(rows := standing[slice(*standing.searchsorted([start, end]))]):
                vectors.check_rows(rows)
                # In place where they are dense, since a copy of the vectors would take more than coding them.
                if 2 * len(rows) > rows[-1] - rows[0]:
                    coded = kernels.encode(codebook, vectors.data[rows[0] : rows[-1] + 1])[rows - rows[0]]
                else:
                    coded = kernels.encode(codebook, vectors.data.take(rows, axis=0))
                codes[rows - start] = coded
            blank_rows += len(codes) - int(codes.view(np.uint64).any(axis=1).sum())
            yield codes

    column = column.save(folder, "codes", pieces())
    if earlier:
        return replace(earlier, column=column, blank_rows=blank_rows)
    coded_rows = count - blank_rows
    retrain_at_rows = count + (_RETRAIN_GROWTH - 1) * max(coded_rows, FROM_ROWS)
    return Codes(codebook, column, blank_rows, retrain_at_rows, blank_rows + max(coded_rows // 2, 1))


def _train(vectors: Checked, metric: Metric, standing: Array) -> Codebook:
    rows = standing[:: len(standing) // _TRAINING_ROWS + 1]
    vectors.check_rows(rows)
    sample = vectors.data.take(rows, axis=0)
    sample = sample[sample.any(axis=1)]
    return Codebook.train(sample if len(sample) >= _TRAINING_ROWS_MIN else np.zeros((1, sample.shape[1])), metric)
