"""Runs requests against a store in this process."""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from worlddb import limits, requests
from worlddb.core.store import Store
from worlddb.dispatch.verbs import verb_of
from worlddb.index.arrays import Damaged
from worlddb.jobs.consolidation.extraction import extract_added
from worlddb.limits import check_limit
from worlddb.results import Receipt
from worlddb.write.commit import commit
from worlddb.write.receipts import earlier_receipt
from worlddb.write.writer import Expected, Write
from worlddb_ledger import (
    Erased,
    Error,
    InvalidInput,
    Seats,
    StoreCorrupt,
    Unavailable,
    callers,
    start_thread,
    uninterrupted,
)

_log = logging.getLogger("worlddb")

_ATTEMPTS = 100


class Batch(Protocol):
    """The writes of one transaction."""

    def add(self, request: requests.Request) -> Any: ...

    def commit(self, once: bytes | None = None) -> Receipt: ...

    def discard(self) -> None: ...


class Executor(Protocol):
    def run(self, request: requests.Request) -> Any: ...

    def batch(self) -> Batch: ...

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pid = os.getpid()
        self._calls = Seats()
        self._closing = False
        # A program that never closes its store still leaves it unlocked, and quick to open.
        self._close_at_exit = weakref.finalize(self, _close_if_ours, store, self._pid)

    def run(self, request: requests.Request, once: bytes | None = None) -> Any:
        """A write that comes again with the same `once` is stored only the first time."""
        verb = verb_of(request)
        if not verb.commits:
            return self.use(verb.run, request)
        # What is remembered is a receipt. A write with another reply finds what it stored by itself.
        return self.use(partial(_write, once=once if verb.reply is Receipt else None), request)

    def receipt_of(self, once: bytes) -> Receipt | None:
        receipt: Receipt | None = self.use(lambda store, _: store.commit(partial(earlier_receipt, once=once))[0], None)
        return receipt

    def batch(self) -> Batch:
        return _LocalBatch(self)

    def gather(self) -> None:
        """For a server: small calls that arrive together then reach the model as one."""
        self.use(lambda store, _: store.embedding.gather(), None)

    def use(self, handler: Callable[[Store, Any], Any], argument: object) -> Any:
        """Call the handler on the store, which stays open meanwhile."""
        # Before any lock: one that another thread held at the fork would never be released here.
        if os.getpid() != self._pid:
            raise Unavailable(
                "This store was opened before a fork, and only the parent may use it. Start workers with 'spawn', or "
                "fork first, and open it in each: read_only=True to read, or shared=True in every process that writes."
            )
        store, caller = self._store, threading.get_ident()
        store.edge_types.check_outside_handler()
        with self._calls.own.lock:
            if self._closing:
                raise InvalidInput("This store is closed. Open it again.")
            try:
                callers.add(caller)
                if store.interrupted:
                    store.finish_interrupted()
                return self._run_repairing(handler, argument)
            except Error:
                raise
            except BaseException as error:
                # Only noted, since a second interrupt could cut short whatever else was done here.
                store.interrupted.add(caller)
                # numba wraps an interrupt that strikes as a kernel returns.
                if isinstance(error, SystemError) and error.__cause__ is not None:
                    raise _first_cause(error) from None
                raise
            finally:
                store.edge_types.thread.is_running = False
                callers.discard(caller)

    def close(self) -> None:
        """Waits for the calls under way. In a forked child it does nothing, since the store is the parent's."""
        if os.getpid() != self._pid:
            return
        self._store.edge_types.check_outside_handler()
        if self._calls.is_seated() or self._store.jobs.is_inside_job():
            raise InvalidInput("A store cannot be closed from inside one of its calls. Raise, and close it afterwards.")
        uninterrupted(self._close)

    def _close(self) -> None:
        self._closing = True
        self._store.jobs.closing.set()
        self._calls.wait_until_empty()
        self._store.close()
        self._close_at_exit.detach()

    def _run_repairing(self, handler: Callable[[Store, Any], Any], request: object) -> Any:
        store, rebuilds = self._store, 0
        for _ in range(_ATTEMPTS):
            view, shown = store.index.view, store.shown
            try:
                return handler(store, request)
            except Erased:
                # Erasure alone changes what an earlier view points to, so begin again after it.
                if not store.erased_since(shown):
                    raise
            except Damaged as damage:
                # More than once, since a follower may take up other damaged files from the owner in between.
                if (rebuilds := rebuilds + 1) > 3:
                    raise StoreCorrupt("The projections are damaged after each rebuild. Check the disk.") from damage
                if store.index.rebuild(view):
                    _log.warning("The projections were rebuilt from the ledger. %s", damage)
        raise Unavailable("What this call read was erased during each attempt. Try again when the erasing ends.")


class _LocalBatch:
    def __init__(self, executor: LocalExecutor) -> None:
        self._executor = executor
        self._writes: list[Write] = []
        self._expected: Expected = {}
        self._items = 0

    def add(self, request: requests.Request) -> Any:
        if not verb_of(request).commits:
            raise InvalidInput("A transaction only writes. Read through db.world(...), before or after it.")
        return self._executor.use(self._add, request)

    def commit(self, once: bytes | None = None) -> Receipt:
        receipt: Receipt = self._executor.use(partial(_commit, once=once), self._writes)
        return receipt

    def discard(self) -> None:
        self._writes, self._expected = [], {}

    def _add(self, store: Store, request: requests.Request) -> object:
        write = _prepare(store, request)
        ids = write.expect(self._expected)
        check_limit(self._items + len(ids), limits.TRANSACTION_ITEMS, "Items in the transaction", "Split it.")
        self._items += len(ids)
        self._writes.append(write)
        return write.result(Receipt(ids, 0, None, 0, write.skipped))


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if isinstance(error, SystemError) and error.__cause__ else error


def _prepare(store: Store, request: requests.Request) -> Write:
    store.check_writable()
    write: Write = verb_of(request).handler(store, request)
    write.prepare()
    return write


def _write(store: Store, request: requests.Request, once: bytes | None) -> object:
    write = _prepare(store, request)
    return write.result(_commit(store, [write], once))


def _commit(store: Store, writes: list[Write], once: bytes | None) -> Receipt:
    writes = [part for write in writes for part in write.parts]
    receipt = commit(store, writes, once)
    extract_added(store, writes)
    return receipt


def _close_if_ours(store: Store, pid: int) -> None:
    if os.getpid() != pid:
        return
    # The garbage collector may call this on one of the store's own threads, inside a lock that closing takes.
    if threading.current_thread().name.startswith("worlddb-"):
        start_thread(store.close, "worlddb-close")
    else:
        store.close()
