"""Runs requests on a server. A call whose reply is lost is sent again, under a name that stops it writing twice."""

import os
import time
from contextlib import suppress
from typing import Any, Protocol

from worlddb import requests
from worlddb.dispatch.verbs import Sender, verb_of
from worlddb.remote import wire
from worlddb.results import Receipt
from worlddb_ledger import Error, InvalidInput, OutcomeUnknown, Seats, Unavailable

# Long enough for a supervisor to start a server again.
RETRY_S = 30.0
_LOST_CALLS_MAX = 4


class Connection(Protocol):
    def exchange(self, call: bytes) -> bytes:
        """Raises `OSError` if no whole reply comes, and `NotSent` or `RateLimited` if the call did not get in."""

    def close(self) -> None: ...


class NotSent(Exception):
    """No connection was made, so the server cannot have run the call."""


class RateLimited(Exception):
    """The server has refused the call, and said when to send it again."""

    def __init__(self, cause: str, retry_after_s: float) -> None:
        self.cause, self.retry_after_s = cause, retry_after_s


class Transport(Protocol):
    where: str

    def connect(self) -> Connection:
        """Raises `OSError` if nothing listens."""


class RemoteExecutor:
    """Threads may share it, and it survives a fork. Each call under way has a connection of its own."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._is_closed = transport, False
        self._begin_in_this_process()
        # A wrong address or token shows here, at once.
        self.send(wire.encode_call("run", requests.GetHead()), patience_s=0)

    def run(self, request: requests.Request) -> Any:
        verb = verb_of(request)
        if verb.sender is Sender.THIS_PROCESS:
            raise InvalidInput("A handler cannot run through a server. Open the store in this process.")
        return self.send(wire.encode_call("run", request, os.urandom(16) if verb.commits else b""), verb.commits)

    def batch(self) -> "_RemoteBatch":
        return _RemoteBatch(self)

    def close(self) -> None:
        """Waits for the calls under way."""
        self._finish_interrupted()
        self._is_closed = True
        self._calls.wait_until_empty()
        for connection in self._connections.copy():
            self._drop(connection)

    def send(self, call: bytes, writes: bool = False, patience_s: float | None = None) -> Any:
        self._finish_interrupted()
        try:
            with self._calls.own.lock:
                return self._send(call, writes, patience_s)
        except Error:
            raise
        except BaseException:
            if writes:
                self._interrupted.add(call)
            raise

    def _begin_in_this_process(self) -> None:
        self._calls = Seats()
        # All that are open, since an interrupt can leave one neither idle nor in use.
        self._connections: set[Connection] = set()
        self._idle: list[Connection] = []
        # The writes that were interrupted, which the server may still be working on.
        self._interrupted: set[bytes] = set()
        self._pid = os.getpid()

    def _finish_interrupted(self) -> None:
        """Send them again and wait, so that none can turn up after a read that did not show it."""
        if self._pid != os.getpid():
            self._begin_in_this_process()
        for call in self._interrupted.copy():
            # Its caller has had the interrupt, and counts on nothing.
            with suppress(Error), self._calls.own.lock:
                self._send(call, True, 0)
            self._interrupted.discard(call)

    def _send(self, call: bytes, writes: bool, patience_s: float | None) -> Any:
        deadline, pause_s, lost, refused_s = None, 0.01, 0, 0.0
        while True:
            connection = None
            try:
                connection = self._take()
                reply = connection.exchange(call)
                break
            except RateLimited as refusal:
                self._idle += [connection] if connection else []
                if refused_s + refusal.retry_after_s > RETRY_S:
                    cause = f"{self._transport.where} still refuses the call after {refused_s:.0f} s. {refusal.cause}"
                    raise (_outcome_unknown(cause) if writes and lost else Unavailable(cause)) from None
                # A little longer for some, so that those refused together do not come back together.
                time.sleep(wait_s := refusal.retry_after_s * (1 + os.urandom(1)[0] / 1024))
                refused_s += wait_s
                continue
            except (OSError, NotSent) as error:
                failure = error
                lost += connection is not None and not isinstance(error, NotSent)
                # The others went with the same server.
                self._drop(connection)
            except BaseException:
                # An interrupted call's reply would be taken for the next one's.
                self._drop(connection)
                raise
            deadline = deadline or time.monotonic() + (RETRY_S if patience_s is None else patience_s)
            if time.monotonic() >= deadline or lost > _LOST_CALLS_MAX:
                cause = f"{self._transport.where} does not answer ({failure or type(failure).__name__})."
                if writes and lost:
                    raise _outcome_unknown(cause)
                raise Unavailable(f"{cause} Check the address, and that worlddb serve is running.")
            time.sleep(pause_s := min(2 * pause_s, 1.0))
        self._idle.append(connection)
        return wire.decode_reply(reply)

    def _take(self) -> Connection:
        if self._is_closed:
            raise InvalidInput("This store is closed. Open it again.")
        with suppress(IndexError):
            return self._idle.pop()
        self._connections.add(connection := self._transport.connect())
        return connection

    def _drop(self, connection: Connection | None) -> None:
        """Close it, and the idle ones."""
        with suppress(IndexError):
            while True:
                if connection is not None:
                    connection.close()
                    self._connections.discard(connection)
                connection = self._idle.pop()


def _outcome_unknown(cause: str) -> OutcomeUnknown:
    return OutcomeUnknown(f"{cause} The write may or may not be stored: retry it with the same key.")


class _RemoteBatch:
    """The server buffers each write as it comes, since only it can say what ids they will get."""

    def __init__(self, executor: RemoteExecutor) -> None:
        self._executor, self._name, self._steps = executor, os.urandom(16), 0

    def add(self, request: requests.Request) -> Any:
        result = self._executor.send(wire.encode_call("buffer", request, self._name, self._steps))
        self._steps += 1
        return result

    def commit(self, once: bytes | None = None) -> Receipt:
        steps, self._steps = self._steps, 0
        receipt: Receipt = self._executor.send(wire.encode_call("commit", None, self._name, steps), True)
        return receipt

    def discard(self) -> None:
        # The server forgets it anyway, a little later.
        with suppress(Unavailable, InvalidInput):
            if self._steps:
                self._executor.send(wire.encode_call("discard", None, self._name), patience_s=0)
