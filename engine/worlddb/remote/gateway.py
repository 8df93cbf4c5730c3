"""The one way in for callers on a socket: checks each request, batches searches, and holds open transactions."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from blake3 import blake3

from worlddb import limits, requests
from worlddb.core.store import commit_guard
from worlddb.dispatch.executor import Batch, LocalExecutor
from worlddb.dispatch.verbs import Effect, verb_of
from worlddb.models.batching import Batcher
from worlddb.remote import wire
from worlddb.remote.access import Access, allowed
from worlddb.remote.accounts import Account
from worlddb.remote.checking import checked
from worlddb.remote.tenancy import Tenancy
from worlddb.results import Hit, Receipt
from worlddb.upkeep.tenants.messages import REQUESTS
from worlddb_ledger import Error, InvalidInput, OutcomeUnknown, Unavailable, usable_cores

_log = logging.getLogger("worlddb")

_TRANSACTION_IDLE_S = 600
# A larger search would hold up the others in its batch.
_GATHERED_K, _GATHERED_CHARACTERS = 100, 2000


class WholeTransaction(NamedTuple):
    """It has come in one call. `fill` makes its writes, given the way to add one."""

    fill: Callable[[requests.Run], None]


@dataclass
class _Transaction:
    batch: Batch
    account: Account | None
    used_at: float
    steps: int = 0
    size_bytes: int = 0
    last_result: object = None


class Gateway:
    def __init__(self, executor: LocalExecutor, *, batches: bool = True, backup_to: str | None = None) -> None:
        self._executor, self.gathers, self._backup_to = executor, batches, backup_to
        self._searches = Batcher(self.search_all, usable_cores()) if batches else None
        self.tenancy = Tenancy(executor)
        self._transactions: dict[bytes, _Transaction] = {}
        self._lock = threading.Lock()
        # How many searches were gathered, and into how many batches.
        self.searches = self.batches = 0
        if batches:
            executor.gather()

    def run(self, request: requests.Request | WholeTransaction, access: Access, once: bytes = b"") -> Any:
        """For a request that the public methods built in this process."""
        if isinstance(request, WholeTransaction):
            return self._commit_whole(request, access, once)
        request = allowed(request, access)
        if isinstance(request, requests.AddBackup) and request.place is None:
            request = requests.AddBackup(self._backup_to, request.keep)
        if self._searches is not None and isinstance(request, requests.Search) and is_small(request):
            return [self._searches(request)]
        if isinstance(request, REQUESTS):
            return self.tenancy.run(request)
        if verb_of(request).effect is Effect.READ:
            return self._executor.run(request)
        with writing_as(access):
            return self._executor.run(request, _own(once, access) if once else None)

    def _commit_whole(self, whole: WholeTransaction, access: Access, once: bytes) -> Receipt:
        key = _own(once, access) if once else None
        # First, since a repeat's writes may no longer be possible.
        if key is not None and (earlier := self._executor.receipt_of(key)) is not None:
            return earlier
        batch = self._executor.batch()
        whole.fill(lambda request: batch.add(allowed(request, access)))
        with writing_as(access):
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
            return self._buffer(key, call, allowed(request, access), access.account)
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
            with writing_as(access):
                return transaction.batch.commit(key)
        finally:
            self._transactions.pop(key, None)

    def _buffer(self, key: bytes, call: wire.Call, request: requests.Request, account: Account | None) -> object:
        now = time.monotonic()
        with self._lock:
            for other, each in list(self._transactions.items()):
                if each.used_at < now - _TRANSACTION_IDLE_S or (each.account and each.account.row.state != "active"):
                    self._transactions.pop(other, None)
            held = list(self._transactions.values())
            own = [each for each in held if each.account is account]
            if account is not None and _is_full(own, call, limits.TENANT_TRANSACTIONS, limits.TENANT_BUFFERED_BYTES):
                account.refused_buffers += 1
                raise Unavailable("This tenant holds too much in open transactions. Commit smaller ones, or fewer.")
            if _is_full(held, call, limits.SERVER_TRANSACTIONS, limits.SERVER_BUFFERED_BYTES):
                raise Unavailable("The server holds too much in open transactions. Commit smaller ones, or wait.")
            if not call.step:
                # A retry of the first write begins afresh, and the ids that it first promised were never seen.
                self._transactions[key] = _Transaction(self._executor.batch(), account, now)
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


@contextmanager
def writing_as(access: Access) -> Iterator[None]:
    """Each commit that this thread makes meanwhile is held to the caller's token and limit on bytes."""
    earlier = commit_guard.set(access.grant.guard if access.grant else None)
    try:
        yield
    finally:
        commit_guard.reset(earlier)


def as_error(raised: Exception, call: str) -> Error:
    """What a caller is told. The cause of an unexpected fault may quote another tenant, so only the log has it."""
    if isinstance(raised, Error):
        return raised
    _log.error("A call to %s failed unexpectedly.", call, exc_info=raised)
    return OutcomeUnknown("The server met a fault that it did not expect. Its log has the cause.")


def is_small(search: requests.Search) -> bool:
    counts = {len(each) for each in (search.queries, search.vectors) if each is not None}
    is_short = sum(map(len, search.queries or ())) <= _GATHERED_CHARACTERS
    return counts == {1} and is_short and search.k <= _GATHERED_K and search.order.plan == "auto"


def _is_full(held: list[_Transaction], call: wire.Call, count: int, size_bytes: int) -> bool:
    is_over = sum(each.size_bytes for each in held) + len(call.request) > size_bytes
    return is_over or (not call.step and len(held) >= count)


def _own(once: bytes, access: Access) -> bytes:
    """One caller's names mean nothing to another, nor to a later tenant of the same name."""
    nonce = access.account.row.nonce if access.account else b""
    return blake3(repr((access.world, access.can_write, once)).encode() + nonce).digest(16)


def _lost() -> Unavailable:
    return Unavailable(
        "The server restarted, or the transaction lay idle too long. Nothing of it is stored: run it again."
    )
