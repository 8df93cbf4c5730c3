"""Decides when an IVF or HNSW index is due, and builds it aside: in a thread of its own, or for a caller who waits."""

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from worlddb.index.ann import Built, build
from worlddb.index.arrays import Damaged
from worlddb.index.view import View
from worlddb.models.runtime import usable_cores
from worlddb_kernels.ann import ROWS_MIN, Method, build_with_threads, has_faiss
from worlddb_ledger.errors import Error

_log = logging.getLogger("worlddb")

# Below this, the codes answer about as quickly.
_IVF_FROM_ROWS = 100_000
# Rows that the index lacks are searched by their codes, until they are this many and this share of it.
_BEHIND_ROWS, _BEHIND_SHARE = 8192, 1 / 32
# A bulk load would outgrow one index after another, so the thread waits for it to slow, though not for ever.
_SETTLING_S, _SETTLED_ROWS, _SETTLING_ROUNDS = 1.0, 1024, 300


class Projections(Protocol):
    view: View

    def install(self, source: View, built: Built) -> None: ...

    def rebuild(self, damaged: View) -> None: ...


class _Abandoned(Exception):
    """The store is closing, or the vectors have been replaced."""


class AnnBuilder:
    def __init__(self, projections: Projections, may_use_gpu: Callable[[], bool]) -> None:
        self._projections, self._may_use_gpu = projections, may_use_gpu
        # Taken before any lock of the projections.
        self._building: dict[Method, threading.Lock] = {"ivf": threading.Lock(), "hnsw": threading.Lock()}
        self._starting, self._closing = threading.RLock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._retry_from_rows = 0

    def wake(self) -> None:
        """Start the thread if there is work for it."""
        with self._starting:
            if self._thread is None and not self._closing.is_set() and self._background_work():
                # A daemon, or the interpreter would wait for the build before it closed the store.
                thread = threading.Thread(target=self._run, name="worlddb-ann", daemon=True)
                # Refused once the interpreter is closing.
                with suppress(RuntimeError):
                    thread.start()
                    self._thread = thread

    def catch_up(self) -> None:
        """Bring every index that the store should have up to the saved vectors."""
        for method in _due(self._projections.view, thoroughly=True):
            if has_faiss():
                self._build(method, lambda view: _due(view, thoroughly=True))

    def ensure(self, method: Method) -> None:
        self._build(method, lambda view: [] if method in view.anns or _rows(view) < ROWS_MIN else [method])

    def close(self) -> None:
        with self._starting:
            self._closing.set()
            thread = self._thread
        # The garbage collector may close a store from any thread.
        if thread is not None and thread is not threading.current_thread():
            thread.join()

    def _run(self) -> None:
        try:
            self._settle()
            if self._closing.is_set() or not has_faiss():
                self._retry_from_rows = sys.maxsize
                return
            build_with_threads(max(1, usable_cores() // 2))
            for method in self._background_work():
                view = self._projections.view
                try:
                    self._build(method, _due)
                except Damaged:
                    self._projections.rebuild(view)
        except (Error, Damaged, MemoryError, RuntimeError) as error:
            # Nobody waits for this build, and searches do without it.
            self._retry_from_rows = _rows(self._projections.view) * 5 // 4
            _log.warning("The vector index was not built, so broad searches stay slower: %r", error)
        finally:
            with self._starting:
                self._thread = None
        self.wake()

    def _settle(self) -> None:
        for _ in range(_SETTLING_ROUNDS):
            before = len(self._projections.view.columns["vectors"])
            if (
                self._closing.wait(_SETTLING_S)
                or len(self._projections.view.columns["vectors"]) < before + _SETTLED_ROWS
            ):
                return

    def _background_work(self) -> list[Method]:
        view = self._projections.view
        return _due(view) if _rows(view) >= self._retry_from_rows else []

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
