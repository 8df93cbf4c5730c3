"""Decides when an IVF or HNSW index is due, and builds it aside, for a job or for a caller who waits."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from worlddb.index.ann import Built, build
from worlddb.index.view import View
from worlddb_kernels.ann import ROWS_MIN, Method, has_faiss

# Below this, the codes answer about as quickly.
_IVF_FROM_ROWS = 100_000
# Rows that the index lacks are searched by their codes, until they are this many and this share of it.
_BEHIND_ROWS, _BEHIND_SHARE = 8192, 1 / 32


class Projections(Protocol):
    view: View

    def install(self, source: View, built: Built) -> None: ...


class _Abandoned(Exception):
    """The store is closing, or the vectors have been replaced."""


class AnnBuilder:
    def __init__(self, projections: Projections, may_use_gpu: Callable[[], bool], closing: threading.Event) -> None:
        self._projections, self._may_use_gpu, self._closing = projections, may_use_gpu, closing
        # Taken before any lock of the projections.
        self._building: dict[Method, threading.Lock] = {"ivf": threading.Lock(), "hnsw": threading.Lock()}

    def is_due(self) -> bool:
        return bool(_due(self._projections.view))

    def build_due(self) -> None:
        for method in _due(self._projections.view):
            self._build(method, _due)

    def catch_up(self) -> None:
        """Bring every index that the store should have up to the saved vectors."""
        for method in _due(self._projections.view, thoroughly=True):
            if has_faiss():
                self._build(method, lambda view: _due(view, thoroughly=True))

    def ensure(self, method: Method) -> None:
        self._build(method, lambda view: [] if method in view.anns or _rows(view) < ROWS_MIN else [method])

    def _build(self, method: Method, due: Callable[[View], list[Method]]) -> None:
        with self._building[method], suppress(_Abandoned):
            view = self._projections.view

            def pause() -> None:
                if self._closing.is_set() or not view.shares_vectors(self._projections.view):
                    raise _Abandoned

            if method in due(view):
                built = build(method, view.columns, view.anns.get(method), pause, self._may_use_gpu)
                self._projections.install(view, built)


def _due(view: View, *, thoroughly: bool = False) -> list[Method]:
    rows = _rows(view)
    behind = 1 if thoroughly else max(_BEHIND_ROWS, rows * _BEHIND_SHARE)
    due = [method for method, ann in view.anns.items() if rows - ann.coverage.rows >= behind]
    return ["ivf", *due] if "ivf" not in view.anns and rows >= _IVF_FROM_ROWS else due


def _rows(view: View) -> int:
    return view.columns["vectors"].sealed_rows
