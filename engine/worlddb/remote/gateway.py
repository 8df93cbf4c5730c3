"""The one way in for callers on a socket: checks each request, batches searches, and holds open transactions."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blake3 import blake3

from worlddb import limits, requests
from worlddb.dispatch.executor import Batch, LocalExecutor
from worlddb.models.batching import Batcher
from worlddb.models.runtime import usable_cores
from worlddb.remote import wire
from worlddb.remote.access import Access, allowed
from worlddb.remote.checking import checked
from worlddb.results import Hit, Receipt
from worlddb_ledger import Error, InvalidInput, OutcomeUnknown, Unavailable

_log = logging.getLogger("worlddb")

_TRANSACTION_IDLE_S = 600
# A larger search would hold up the others in its batch.
_GATHERED_K = 100


class WholeTransaction(requests.Request, frozen=True):
    """It has come in one call. `fill` makes its writes, given the way to add one."""

    fill: Callable[[Callable[[requests.Request], Any]], None]


@dataclass
class _Transaction:
    batch: Batch
    used_at: float
    steps: int = 0
    size_bytes: int = 0
    last_result: object = None


class Gateway:
    def __init__(self, executor: LocalExecutor, *, batches: bool = True, backup_to: str | None = None) -> None:
        self._executor, self.gathers, self._backup_to = executor, batches, backup_to
        self._searches = Batcher(self.search_all, usable_cores()) if batches else None
        self._transactions: dict[bytes, _Transaction] = {}
        self._lock = threading.Lock()
        # How many searches were gathered, and into how many batches.
        self.searches = self.batches = 0
        if batches:
            executor.use(lambda store, _: store.embedding.gather(), None)

    def run(self, request: requests.Request, access: Access, once: bytes = b"") -> Any:
        """For a request that the public methods built in this process."""
        if isinstance(request, WholeTransaction):
            return self._commit_whole(request, access, once)
        request = allowed(request, access)
        if isinstance(request, requests.AddBackup) and request.place is None:
            request = requests.AddBackup(self._backup_to, request.keep)
        if self._searches is not None and isinstance(request, requests.Search) and is_small(request):
            return [self._searches(request)]
        return self._executor.run(request, _own(once, access) if once else None)

    def _commit_whole(self, whole: WholeTransaction, access: Access, once: bytes) -> Receipt:
        key = _own(once, access) if once else None
        # First, since a repeat's writes may no longer be possible.
        if key is not None and (earlier := self._executor.receipt_of(key)) is not None:
            return earlier
        batch = self._executor.batch()
        whole.fill(lambda request: batch.add(allowed(request, access)))
        return batch.commit(key)

    def answer(self, data: bytes, access: Access) -> tuple[bytes, str, Error | None]:
        """Return the reply to a call's bytes, the name of what it asked, and its error."""
        name = "unreadable"
        try:
            call, request = wire.decode_call(data)
            name = call.action if request is None else type(request).__name__
            return wire.encode_result(self._act(call, request and checked(request), access)), name, None
        except Exception as raised:
            error = as_error(raised, name)
            return wire.encode_error(error), name, error

    def _act(self, call: wire.Call, request: requests.Request | None, access: Access) -> object:
        key = _own(call.once, access)
        if call.action == "run" and request is not None:
            return self.run(request, access, call.once)
        if call.action == "buffer" and request is not None:
            return self._buffer(key, call, allowed(request, access))
        if call.action == "discard":
            self._transactions.pop(key, None)
            return None
        if call.action != "commit":
            raise InvalidInput(f"This server does not take {call.action} as it was sent.")
        if (transaction := self._transactions.get(key)) is None or transaction.steps != call.step:
            receipt = self._executor.receipt_of(key) if call.step else self._executor.batch().commit()
            if receipt is None:
                raise _lost()
            return receipt
        try:
            return transaction.batch.commit(key)
        finally:
            self._transactions.pop(key, None)

    def _buffer(self, key: bytes, call: wire.Call, request: requests.Request) -> object:
        now = time.monotonic()
        with self._lock:
            for other, each in list(self._transactions.items()):
                if each.used_at < now - _TRANSACTION_IDLE_S:
                    self._transactions.pop(other, None)
            held = list(self._transactions.values())
            is_full = sum(each.size_bytes for each in held) + len(call.request) > limits.SERVER_BUFFERED_BYTES
            if is_full or (not call.step and len(held) >= limits.SERVER_TRANSACTIONS):
                raise Unavailable("The server holds too much in open transactions. Commit smaller ones, or wait.")
            if not call.step:
                # A retry of the first write begins afresh, and the ids that it first promised were never seen.
                self._transactions[key] = _Transaction(self._executor.batch(), now)
            transaction = self._transactions.get(key)
        if transaction is None or call.step not in (transaction.steps - 1, transaction.steps):
            raise _lost()
        if call.step == transaction.steps:
            transaction.last_result = transaction.batch.add(request)
            transaction.steps, transaction.used_at = call.step + 1, now
            transaction.size_bytes += len(call.request)
        return transaction.last_result

    def search_all(self, searches: list[requests.Search]) -> list[list[Hit]]:
        with self._lock:
            self.searches, self.batches = self.searches + len(searches), self.batches + 1
        hits: list[list[Hit]] = self._executor.run(requests.SearchAcross(searches))
        return hits


def as_error(raised: Exception, call: str) -> Error:
    """What a caller is told. The cause of an unexpected fault may quote another tenant, so only the log has it."""
    if isinstance(raised, Error):
        return raised
    _log.error("A call to %s failed unexpectedly.", call, exc_info=raised)
    return OutcomeUnknown("The server met a fault that it did not expect. Its log has the cause.")


def is_small(search: requests.Search) -> bool:
    counts = {len(each) for each in (search.queries, search.vectors) if each is not None}
    return counts == {1} and search.k <= _GATHERED_K and search.order.plan == "auto"


def _own(once: bytes, access: Access) -> bytes:
    """One caller's names mean nothing to another."""
    return blake3(repr((access.world, access.can_write, once)).encode()).digest(16)


def _lost() -> Unavailable:
    return Unavailable(
        "The server restarted, or the transaction lay idle too long. Nothing of it is stored: run it again."
    )
