"""Decides when an IVF or HNSW index is due, and builds it aside, for a job or for a caller who waits."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Damaged, Ordinals
from worlddb.index.vectors.ann import Built, Coverage, Method
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb_kernels.ann import NOBODY, ROWS_MIN, Proposer, has_faiss
from worlddb_kernels.ann_gpu import graph_on_gpu
from worlddb_kernels.calibration import calibrate, split_rows
from worlddb_kernels.lists import Pause, assign, train_centres
from worlddb_ledger import slices

# Below this, the codes answer about as quickly.
_IVF_FROM_ROWS = 50_000
# Rows that the index lacks are searched by their codes, until they are this many and this share of it.
_BEHIND_ROWS, _BEHIND_SHARE = 8192, 1 / 32
_RETRAIN_GROWTH = 2
_STEP_ROWS = 65_536


class Projections(Protocol):
    view: View

    def install(self, source: Space, left_out: BitMap, built: Built) -> None: ...


class Accelerator(Protocol):
    def for_faiss(self) -> bool: ...

    def nearest_centres(self, rows: Array, centres: Array) -> Ordinals | None: ...


class _Abandoned(Exception):
    """The store is closing, or the vectors have been replaced."""


class AnnBuilder:
    def __init__(self, projections: Projections, device: Accelerator, closing: threading.Event) -> None:
        self._projections, self._device, self._closing = projections, device, closing
        # Taken before any lock of the projections.
        self._building: dict[Method, threading.Lock] = {"ivf": threading.Lock(), "hnsw": threading.Lock()}

    def is_due(self) -> bool:
        return any(map(_due, self._projections.view.spaces))

    def build_due(self, *, thoroughly: bool = False) -> None:
        """With `thoroughly`, an index is due as soon as it lacks any saved vector."""
        for space in self._projections.view.spaces:
            for method in _due(space, thoroughly=thoroughly):
                self._build(space.record.name, method, partial(_due, thoroughly=thoroughly))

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
                built = build(method, space, erased := view.erased(), pause, self._device)
            except Damaged:
                # A purge may have changed the earlier index's file under the checksums that this view has.
                if (latest := self._projections.view.spaces.latest(space)) and latest.purges == space.purges:
                    raise
                return
            if built is not None:
                self._projections.install(space, erased, built)


def build(method: Method, space: Space, erased: BitMap, pause: Pause, device: Accelerator) -> Built | None:
    """Index the saved vectors, on top of a copy of the earlier index unless they have outgrown its training."""
    rows, nodes = space.standing(erased)
    if len(rows) < ROWS_MIN:
        return None
    for some in slices(rows, _STEP_ROWS):
        pause()
        space.vectors.sealed.check_rows(some)
    if method == "ivf":
        return _build_lists(space, rows, pause, device)
    return _build_graph(space, rows, nodes, pause, device)


def _build_lists(space: Space, standing: Array, pause: Pause, device: Accelerator) -> Built:
    vectors, count, earlier = space.saved_vectors, space.saved_rows, space.anns.get("ivf")
    if earlier and len(standing) < _RETRAIN_GROWTH * earlier.coverage.trained_rows:
        centres, trained_rows = earlier.centres.rows, earlier.coverage.trained_rows
        of_rows, margins = earlier.copy_lists(count), earlier.margins()
        added = standing[standing >= earlier.coverage.rows]
    else:
        centres = train_centres(vectors, standing, pause, device.nearest_centres).astype(np.float16)
        of_rows, margins = np.zeros(count, np.uint16), np.zeros(len(centres), "<i4")
        added, trained_rows = standing, len(standing)
    for rows in slices(added, _STEP_ROWS):
        some = vectors[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] < len(rows) else vectors.take(rows, axis=0)
        nearest = assign(some, centres.astype(np.float32), pause, device.nearest_centres)
        of_rows[rows] = nearest + 1
        margins += np.bincount(nearest, minlength=len(margins)).astype(margins.dtype)
    coverage = Coverage("ivf", space.spans.sealed_rows, count, trained_rows, blank_rows=count - len(standing))
    return Built(coverage, standing, centres.view(np.uint8).reshape(-1), of_rows, margins)


def _build_graph(space: Space, standing: Array, nodes: Ordinals, pause: Pause, device: Accelerator) -> Built:
    vectors, count, spans, earlier = space.saved_vectors, space.saved_rows, space.spans.sealed, space.anns.get("hnsw")
    owners = np.full(count, NOBODY, np.uint32)
    owners[standing] = nodes
    queries, others = split_rows(owners)
    if earlier:
        proposer, added = Proposer.from_bytes(earlier.column.whole(), to_add=True), earlier.coverage.rows
    elif device.for_faiss() and (whole := graph_on_gpu(vectors, owners)):
        proposer, added = whole, count
    else:
        proposer, added = Proposer.train(vectors, others), 0
    proposer.add(vectors, owners, pause, added)
    settings = calibrate(proposer, vectors, spans.whole(), owners, queries, pause)
    return Built(Coverage("hnsw", len(spans.data), count, count, settings), standing, proposer.to_bytes())


def _due(space: Space, *, thoroughly: bool = False) -> list[Method]:
    rows = space.saved_rows
    standing = rows - (space.codes.blank_rows if space.codes else 0)
    if space.record.metric != "cosine" or standing < ROWS_MIN:
        return []
    behind = 1 if thoroughly else max(_BEHIND_ROWS, standing * _BEHIND_SHARE)
    due = [method for method, ann in space.anns.items() if rows - ann.coverage.rows >= behind]
    due = [method for method in due if method == "ivf" or has_faiss()]
    return ["ivf", *due] if "ivf" not in space.anns and standing >= _IVF_FROM_ROWS else due
