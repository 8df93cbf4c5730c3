"""Runs requests against a store in this process."""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from worlddb import requests
from worlddb.index.arrays import Damaged
from worlddb.read import nodes, recall, search, status
from worlddb.store import Store
from worlddb.write import events, upkeep
from worlddb_ledger.errors import InvalidInput, StoreCorrupt, Unavailable

_log = logging.getLogger("worlddb")

_HANDLERS: dict[type[requests.Request], Callable[[Store, Any], Any]] = {
    requests.Add: events.add,
    requests.CheckAdd: events.check_add,
    requests.Search: search.search,
    requests.Ask: recall.recall,
    requests.Get: nodes.get,
    requests.List: nodes.list_page,
    requests.Count: nodes.count,
    requests.GetHead: status.head,
    requests.GetStats: status.stats,
    requests.Rebuild: upkeep.rebuild,
    requests.Optimize: upkeep.optimize,
}


class Executor(Protocol):
    def run(self, request: requests.Request) -> Any: ...

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pid = os.getpid()
        self._idle = threading.Condition()
        self._running = 0
        self._closing = False
        # A program that never closes its store still leaves it unlocked, and quick to open.
        self._close_store = weakref.finalize(self, _close_if_ours, store, self._pid)

    def run(self, request: requests.Request) -> Any:
        # Before any lock: one that another thread held at the fork would never be released here.
        if os.getpid() != self._pid:
            raise Unavailable(
                "This store was opened before a fork, and only the parent may use it. Open it in each worker "
                "instead, after forking: with read_only=True to read, or shared=True in every process that writes."
            )
        with self._idle:
            if self._closing:
                raise InvalidInput("This store is closed. Open it again.")
            self._running += 1
        try:
            return self._run_repairing(request)
        finally:
            with self._idle:
                self._running -= 1
                if self._closing:
                    self._idle.notify_all()

    def close(self) -> None:
        """Waits for the calls under way. In a forked child it does nothing, since the store is the parent's."""
        if os.getpid() != self._pid:
            return
        with self._idle:
            self._closing = True
            self._idle.wait_for(lambda: not self._running)
            self._close_store()

    def _run_repairing(self, request: requests.Request) -> Any:
        handler, store = _HANDLERS[type(request)], self._store
        view = store.index.view
        try:
            return handler(store, request)
        except Damaged as damage:
            _log.warning("Rebuilding the projections from the ledger. %s", damage)
            store.index.rebuild(view)
        try:
            return handler(store, request)
        except Damaged as damage:
            raise StoreCorrupt(f"The projections are damaged again after a rebuild. {damage} Check the disk.") from None


def _close_if_ours(store: Store, pid: int) -> None:
    if os.getpid() == pid:
        store.close()
