"""Runs a standby: follows a primary on a thread of its own, and answers reads meanwhile."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

from worlddb import requests
from worlddb.core.following import Following
from worlddb.core.store import Store
from worlddb.dispatch.executor import LocalExecutor
from worlddb.dispatch.verbs import verb_of
from worlddb.remote import wire
from worlddb.remote.client import RemoteExecutor, Transport
from worlddb.upkeep.standby import applying, copies
from worlddb.upkeep.standby.messages import (
    PARCEL,
    Asked,
    GetPage,
    GetParcel,
    Parcel,
    Position,
    Promote,
    server_settings,
)
from worlddb_ledger import Bookmark, Error, InvalidInput, Rejected, Settings, StoreCorrupt, Unavailable, decode, encode

_log = logging.getLogger("worlddb")

_POLL_S, _RETRY_MOST_S = 0.05, 1.0
# A read waits this long for the store to be whole again, which mostly takes milliseconds.
_PATIENCE_S = 2.0


class _Stopped(Exception):
    pass


class Standby(LocalExecutor):
    """It stands in for the store's executor, which it replaces after a copy or a promotion."""

    def __init__(self, open_store: Callable[[], LocalExecutor], transport: Transport) -> None:
        self._open_store, self._transport = open_store, transport
        self._inner, self._bookmark = open_store(), Bookmark()
        self._primary: RemoteExecutor | None = None
        self._is_readable, self._stopping = threading.Event(), threading.Event()
        # How often it has ceased to be readable.
        self._outages = 0
        # Held while the store is changed, and not while the primary is waited for.
        self._changing = threading.RLock()
        self.is_promoted = self._gathers = self._is_shut = False
        self._logged: str | None = None
        self._on_server_rows: Callable[[Settings], None] = lambda _: None
        try:
            self._begin()
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._follow, name="worlddb-standby", daemon=True).start()

    def run(self, request: requests.Request, once: bytes | None = None) -> Any:
        if isinstance(request, Promote):
            with self._changing:
                if self._is_shut:
                    self._reopen()
                epoch = self._inner.run(request)
                self._stopping.set()
                self._reopen()
            return epoch
        # The lag is most wanted while the store catches up.
        if isinstance(request, requests.GetStats | requests.GetHead):
            return self._guarded(verb_of(request).run, request)
        return super().run(request, once)

    def use(self, handler: Callable[[Store, Any], Any], argument: object) -> Any:
        if not self._is_readable.wait(_PATIENCE_S):
            raise self._unreadable()
        return self._guarded(handler, argument)

    def gather(self) -> None:
        with self._changing:
            self._gathers = True
            self._inner.gather()

    def watch_server_rows(self, watcher: Callable[[Settings], None]) -> None:
        """It gets the tenants and tokens now, and again before any later commit can be read."""
        with self._changing:
            self._on_server_rows = watcher
            self._tell_server_rows()

    def close(self) -> None:
        self._stopping.set()
        with self._changing:
            self._inner.close()

    def _guarded(self, handler: Callable[[Store, Any], Any], argument: object) -> Any:
        """A call that the store changed under is made again."""
        while True:
            outages, was_readable = self._outages, self._is_readable.is_set()
            try:
                return self._inner.use(handler, argument)
            except (InvalidInput, StoreCorrupt) as error:
                if was_readable and outages == self._outages:
                    raise
                if not self._is_readable.wait(_PATIENCE_S):
                    raise self._unreadable() from error

    def _unreadable(self) -> Unavailable:
        if self._is_shut:
            return Unavailable("The standby cannot open its store yet. Ask the primary, and see the standby's log.")
        return Unavailable("The standby is catching up with its primary. Try again shortly, or ask the primary.")

    def _tell_server_rows(self) -> None:
        self._on_server_rows(self._inner.use(lambda store, _: server_settings(store.ledger), None))

    def _close_to_reads(self) -> None:
        self._is_readable.clear()
        self._outages += 1

    @property
    def _following(self) -> Following:
        following: Following | None = self._inner.use(lambda store, _: store.following, None)
        if following is None:
            raise _Stopped
        return following

    def _begin(self) -> None:
        """A store becomes a standby only once the primary has accepted its history."""
        if self._inner.use(lambda store, _: store.following is None, None):
            parcel = self._ask()
            if parcel.needs_copy and 0 < self._inner.run(requests.GetHead()).tx < parcel.horizon_tx:
                raise Rejected("The store is too old to compare with the pruned primary. Follow into an empty folder.")
            self._inner.use(lambda store, _: applying.mark_as_standby(store.ledger), None)
            self._reopen()
        self._settle()
        try:
            self._step()
        except Unavailable as error:
            self._note(error)

    def _follow(self) -> None:
        pause_s = 0.0
        while not self._stopping.wait(pause_s):
            try:
                if self._is_shut or self._following.error is not None:
                    self._settle()
                pause_s = _POLL_S if self._step() else 0.0
            # Nobody waits for this thread, so whatever goes wrong goes to the log and to `stats`.
            except Exception as error:
                pause_s = min(max(2 * pause_s, _POLL_S), _RETRY_MOST_S)
                with self._changing:
                    if not self._stopping.is_set():
                        self._note(error)
        if self._primary is not None:
            self._primary.close()

    def _step(self) -> bool:
        """Return whether the standby is level with its primary."""
        asked_at, parcel, following = time.monotonic(), self._ask(), self._following
        following.last_tx = parcel.last_tx
        # An erasure that the primary has no commit for was lost in a failover, and the node is whole there.
        if parcel.needs_copy or (following.awaited and not parcel.commits):
            with self._changing:
                self._check_running()
                self._inner.use(self._take_server_rows, parcel)
            self._copy()
            return False
        with self._changing:
            self._check_running()
            self._inner.use(self._apply, parcel)
            self._bookmark, following.error, self._logged = parcel.bookmark, None, None
            if is_level := self._inner.run(requests.GetHead()).tx == parcel.last_tx:
                following.level_at, following.horizon_tx = asked_at, parcel.horizon_tx
                self._inner.use(_allow_pruning, parcel)
            self._open_to_reads()
            return bool(is_level)

    def _take_server_rows(self, store: Store, parcel: Parcel) -> None:
        if parcel.server is not None:
            self._on_server_rows(parcel.server)
            applying.set_server_rows(store.ledger, parcel.server)

    def _apply(self, store: Store, parcel: Parcel) -> None:
        self._take_server_rows(store, parcel)
        if stubs := applying.early_stubs(store, parcel):
            self._close_to_reads()
        applying.apply_parcel(store, self._following, parcel, stubs)

    def _ask(self) -> Parcel:
        position = self._inner.use(lambda store, _: Position.of(store.ledger, store.shown.tx), None)
        return decode(self._call(GetParcel(encode(Asked(position, self._bookmark))), patience_s=0), PARCEL)

    def _call(self, request: requests.Request, patience_s: float | None = None) -> bytes:
        self._primary = self._primary or RemoteExecutor(self._transport)
        reply: bytes = self._primary.send(wire.encode_call("run", request), patience_s=patience_s)
        self._check_running()
        return reply

    def _copy(self) -> None:
        """Reads go on from the old ledger meanwhile."""
        _log.warning("Copying the store from %s.", self._transport.where)
        name, folder = secrets.token_hex(8), self._inner.use(lambda store, _: store.ledger.folder, None)
        copies.fetch_copy(folder, lambda page: self._call(GetPage(name, page)), applying.mark_as_standby)
        with self._changing:
            self._check_running()
            folder.offer_scratch()
            self._bookmark = Bookmark()
            self._reopen()

    def _reopen(self) -> None:
        self._close_to_reads()
        self._is_shut = True
        self._inner.close()
        self._inner = self._open_store()
        self._is_shut = False
        self._tell_server_rows()
        self.is_promoted = self._inner.use(lambda store, _: store.following is None, None)
        if self._gathers:
            self._inner.gather()
        self._open_to_reads()

    def _settle(self) -> None:
        with self._changing:
            self._check_running()
            if self._is_shut:
                self._reopen()
            self._inner.use(applying.settle_awaited, self._following)
            self._open_to_reads()

    def _open_to_reads(self) -> None:
        if self._inner.use(_is_whole, None):
            self._is_readable.set()

    def _check_running(self) -> None:
        if self._stopping.is_set():
            raise _Stopped

    def _note(self, error: Exception) -> None:
        message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        if message != self._logged:
            # An unexpected error may quote a memory.
            shown = message if isinstance(error, Error) else type(error).__name__
            _log.warning("The standby cannot follow %s, and will try again: %s", self._transport.where, shown)
        self._logged = message
        if not self._is_shut:
            self._following.error = message


def _is_whole(store: Store, _: None) -> bool:
    """Before its first copy it is empty, and its primary may not be."""
    following = store.following
    return following is None or (not following.awaited and (store.shown.tx > 0 or following.level_at is not None))


def _allow_pruning(store: Store, parcel: Parcel) -> None:
    if parcel.horizon_tx and not store.prunes:
        store.prunes = True
        store.jobs.notice_change()
