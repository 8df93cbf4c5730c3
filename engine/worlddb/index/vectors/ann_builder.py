"""Decides when an IVF or HNSW index is due, and builds it aside, for a job or for a caller who waits."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Damaged, Ordinals, expand_ranges, to_ordinals
from worlddb.index.vectors.ann import Built, Coverage, try_on_gpu
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb_kernels.ann import NOBODY, ROWS_MIN, Method, Pause, Proposer, has_faiss
from worlddb_kernels.ann_gpu import build_on_gpu
from worlddb_kernels.calibration import calibrate, split_rows
from worlddb_kernels.ivf_file import Lists

# Below this, the codes answer about as quickly.
_IVF_FROM_ROWS = 100_000
# Rows that the index lacks are searched by their codes, until they are this many and this share of it.
_BEHIND_ROWS, _BEHIND_SHARE = 8192, 1 / 32
_RETRAIN_GROWTH = 2
_CHECKED_ROWS = 65_536


class Projections(Protocol):
    view: View

    def install(self, source: Space, left_out: BitMap, built: Built) -> None: ...


class _Abandoned(Exception):
    """The store is closing, or the vectors have been replaced."""


class AnnBuilder:
    def __init__(self, projections: Projections, may_use_gpu: Callable[[], bool], closing: threading.Event) -> None:
        self._projections, self._may_use_gpu, self._closing = projections, may_use_gpu, closing
        # Taken before any lock of the projections.
        self._building: dict[Method, threading.Lock] = {"ivf": threading.Lock(), "hnsw": threading.Lock()}

    def is_due(self) -> bool:
        return any(map(_due, self._projections.view.spaces))

    def build_due(self, *, thoroughly: bool = False) -> None:
        for space in self._projections.view.spaces:
            for method in _due(space, thoroughly=thoroughly):
                if has_faiss():
                    self._build(space.record.name, method, partial(_due, thoroughly=thoroughly))

    def catch_up(self) -> None:
        """Bring every index that the store should have up to the saved vectors."""
        self.build_due(thoroughly=True)

    def ensure(self, name: str, method: Method) -> None:
        self._build(name, method, lambda space: [] if method in space.anns else [method])

    def _build(self, name: str, method: Method, due: Callable[[Space], list[Method]]) -> None:
        with self._building[method], suppress(_Abandoned):
            view = self._projections.view
            if (space := view.spaces.by_name.get(name)) is None or method not in due(space):
                return

            def pause() -> None:
                if self._closing.is_set() or self._projections.view.spaces.latest(space) is None:
                    raise _Abandoned

            try:
                built = build(method, space, to_ordinals(erased := view.erased()), pause, self._may_use_gpu)
            except Damaged:
                # A purge may have changed the earlier index's file under the checksums that this view has.
                if (latest := self._projections.view.spaces.latest(space)) and latest.purges == space.purges:
                    raise
                return
            if built is not None:
                self._projections.install(space, erased, built)


def build(
    method: Method, space: Space, erased: Ordinals, pause: Pause, may_use_gpu: Callable[[], bool]
) -> Built | None:
    """Index the saved vectors, on top of a copy of the earlier index unless they have outgrown its training."""
    vectors, count, earlier = space.saved_vectors, space.saved_rows, space.anns.get(method)
    spans, owners = space.spans.sealed.whole(), space.owners(erased)
    queries, others = split_rows(owners)
    if len(queries) + len(others) < ROWS_MIN:
        return None
    for start in range(0, count, _CHECKED_ROWS):
        pause()
        space.vectors.sealed.check_range(start, min(start + _CHECKED_ROWS, count))
    if earlier and (method == "hnsw" or count < _RETRAIN_GROWTH * earlier.coverage.trained_rows):
        proposer = Proposer.from_bytes(method, earlier.column.whole(), to_add=True)
        added, trained_rows = earlier.coverage.rows, earlier.coverage.trained_rows
    else:
        whole = may_use_gpu() and try_on_gpu(lambda: build_on_gpu(method, vectors, others, owners, pause))
        proposer = whole or Proposer.train(method, vectors, others, pause)
        added, trained_rows = count if whole else 0, count
    proposer.add(vectors, owners, pause, added)
    settings = calibrate(proposer, vectors, spans, owners, queries, pause)
    coverage, data = Coverage(method, len(spans), count, trained_rows, settings), proposer.to_bytes()
    if method != "ivf" or (found := Lists.of(proposer, data)) is None:
        return Built(coverage, data)
    lists, held = found
    nodes = np.unique(held[held != NOBODY])
    rows, slots = expand_ranges(*spans[nodes].T), np.full(count, NOBODY, np.uint32)
    slots[rows] = held.argsort()[: len(rows)]
    return Built(coverage, data, lists, slots)


def _due(space: Space, *, thoroughly: bool = False) -> list[Method]:
    rows = space.saved_rows
    standing = rows - (space.codes.blank_rows if space.codes else 0)
    if space.record.metric != "cosine" or standing < ROWS_MIN:
        return []
    behind = 1 if thoroughly else max(_BEHIND_ROWS, rows * _BEHIND_SHARE)
    due = [method for method, ann in space.anns.items() if rows - ann.coverage.rows >= behind]
    return ["ivf", *due] if "ivf" not in space.anns and standing >= _IVF_FROM_ROWS else due
