"""An IVF or HNSW index over the first saved vectors: how it is built, and its file."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from worlddb.index.arrays import Array
from worlddb.index.columns import Column, SavedColumn
from worlddb_kernels.ann import Method, Pause, Proposer
from worlddb_kernels.ann_gpu import GpuLists, build_on_gpu
from worlddb_kernels.calibration import Setting, calibrate, split_rows

_log = logging.getLogger("worlddb")

_RETRAIN_GROWTH = 2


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


class Built(NamedTuple):
    coverage: Coverage
    data: Array


class Ann:
    """Immutable. The file is mapped at once, and is neither read nor checked until a search needs it."""

    def __init__(self, folder: Path, saved: SavedAnn) -> None:
        self.saved, self.coverage = saved, saved.coverage
        self.column = Column.load(folder, saved.column, np.uint8)
        self._proposer: Proposer | None = None
        self._on_gpu: Proposer | None = None
        self._loading = threading.Lock()

    @classmethod
    def write(cls, folder: Path, built: Built) -> "Ann":
        saved = Column.empty(np.uint8).save(folder, built.coverage.method, [built.data]).saved
        if saved is None:
            raise ValueError("An index is never empty.")
        return cls(folder, SavedAnn(built.coverage, saved))

    def proposer(self) -> Proposer:
        if self._proposer is None:
            with self._loading:
                if self._proposer is None:
                    self._proposer = Proposer.from_bytes(self.coverage.method, self.column.whole())
        return self._proposer

    def proposer_on_gpu(self, columns: dict[str, Column]) -> Proposer:
        """The CPU's, unless these are lists and the GPU has room for them."""
        proposer = self.proposer()
        if self._on_gpu is None and self.coverage.method == "ivf":
            vectors, owners = columns["vectors"].sealed.whole(), _owners(columns["spans"].sealed.whole())
            with self._loading:
                rows = self.coverage.rows
                self._on_gpu = self._on_gpu or _try(lambda: GpuLists(proposer, vectors[:rows], owners)) or proposer
        return self._on_gpu or proposer


def build(
    method: Method, columns: dict[str, Column], earlier: Ann | None, pause: Pause, may_use_gpu: Callable[[], bool]
) -> Built:
    """Index all the saved vectors, on top of a copy of the `earlier` index unless they have outgrown its training."""
    saved, spans = columns["vectors"].sealed, columns["spans"].sealed.whole()
    vectors, count = saved.data, len(saved.data)
    for start in range(0, count, 65_536):
        pause()
        saved.check_range(start, min(start + 65_536, count))
    owners = _owners(spans)
    queries, others = split_rows(count)
    if earlier and (method == "hnsw" or count < _RETRAIN_GROWTH * earlier.coverage.trained_rows):
        proposer = Proposer.from_bytes(method, earlier.column.whole(), to_add=True)
        trained_rows = earlier.coverage.trained_rows
    else:
        whole = may_use_gpu() and _try(lambda: build_on_gpu(method, vectors, others, owners, pause))
        proposer, trained_rows = whole or Proposer.train(method, vectors, others, pause), count
    proposer.add(vectors, owners, pause)
    settings = calibrate(proposer, vectors, spans, owners, queries, pause)
    return Built(Coverage(method, len(spans), count, trained_rows, settings), proposer.to_bytes())


def _owners(spans: Array) -> Array:
    return np.repeat(np.arange(len(spans), dtype=np.uint32), spans[:, 1])


def _try(make: Callable[[], Proposer | None]) -> Proposer | None:
    try:
        return make()
    except (RuntimeError, MemoryError) as error:
        _log.warning("FAISS could not use the GPU, which may be out of memory, so it uses the CPU: %s", error)
        return None
