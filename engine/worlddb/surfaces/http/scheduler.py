"""Decides whose call runs next, so that one tenant's load does not land on another, and runs searches as batches.

Python runs one thread at a time, so more threads only take turns less fairly. A call therefore starts once its
tenant's earlier ones have ended or have run for a while, which means that they wait for a disk or a model.
"""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

# Given the arguments of several calls, it returns a result for each.
Batched = Callable[[list[Any]], Sequence[Any]]

# Even a tenant that is alone leaves some, for the next one to come.
_THREADS, _THREADS_ALONE = 64, 48
# What has run for longer is no longer waited for. While the process is busy, a call is slow and not waiting.
_BRIEF_S, _BRIEF_IF_BUSY_S, _BUSY_SHARE = 0.005, 0.1, 0.5
# While tenants compete, each has one brief call, and this many threads.
_THREADS_EACH = 8
# A call waits this long each time that it needs the interpreter back. The shorter costs throughput, so it is kept
# for while some tenant has this many calls waiting.
_SWITCH_S, _SWITCH_IN_A_FLOOD_S, _FLOOD_CALLS = 0.001, 0.00005, 4
# A tenant has the server to itself once no other has called for this long.
_ALONE_AFTER_S = 2.0
_BATCH_CALLS = 64
# A batch is waited for this much longer for each of its calls.
_BRIEF_EACH_S = 0.001


@dataclass(slots=True)
class _Call:
    work: Batched
    argument: Any
    is_batched: bool
    result: asyncio.Future[Any]
    owner: Hashable
    began: float = 0.0


@dataclass(slots=True)
class _Queue:
    waiting: deque[_Call] = field(default_factory=deque)
    running: list[_Call] = field(default_factory=list)


class FairScheduler:
    """Only the event loop's thread calls it."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "worlddb-http")
        # In the order of their turns. An owner is here only while it has calls.
        self._queues: dict[Hashable, _Queue] = {}
        self._last_owner: Hashable = None
        self._contested_at = self._batch_due = 0.0
        self._last_batch: list[_Call] = []
        self._brief_s, self._sampled = _BRIEF_S, (0.0, 0.0)
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None

    def run(self, owner: Hashable, work: Callable[[], T]) -> asyncio.Future[T]:
        return self._enter(owner, _each_alone, work, False)

    def run_batched(self, owner: Hashable, work: Batched, argument: object) -> asyncio.Future[Any]:
        """Calls that wait together share one `work`, which must be the same for all."""
        return self._enter(owner, work, argument, True)

    def _enter(self, owner: Hashable, work: Batched, argument: object, is_batched: bool) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if owner != self._last_owner:
            self._last_owner, self._contested_at = owner, time.monotonic()
        queue = self._queues.get(owner) or self._queues.setdefault(owner, _Queue())
        queue.waiting.append(call := _Call(work, argument, is_batched, loop.create_future(), owner))
        if not self._is_due:
            # After the other requests that have arrived by now, so that they can share a batch.
            self._is_due = True
            loop.call_soon(self._start_calls, loop)
        return call.result

    def _start_calls(self, loop: asyncio.AbstractEventLoop) -> None:
        self._is_due, now, batch = False, time.monotonic(), list[_Call]()
        is_shared, room = now - self._contested_at < _ALONE_AFTER_S, _BATCH_CALLS * (now >= self._batch_due)
        most_left = 0
        if (elapsed := now - self._sampled[0]) >= _BRIEF_S:
            is_busy = (used := time.process_time()) - self._sampled[1] > _BUSY_SHARE * elapsed
            self._brief_s, self._sampled = _BRIEF_IF_BUSY_S if is_busy else _BRIEF_S, (now, used)
        for owner, queue in [each for each in self._queues.items() if each[1].waiting]:
            while queue.waiting and not (is_shared and _must_wait(queue, now - self._brief_s)):
                if len(batch) >= room if queue.waiting[0].is_batched else len(queue.running) >= _THREADS_ALONE:
                    break
                (call := queue.waiting.popleft()).began = now
                queue.running.append(call)
                self._queues[owner] = self._queues.pop(owner)
                if call.is_batched:
                    batch.append(call)
                else:
                    self._threads.submit(self._work, loop, [call])
            most_left = max(most_left, len(queue.waiting))
        if batch:
            self._last_batch, self._batch_due = batch, now + _BRIEF_S + _BRIEF_EACH_S * len(batch)
            self._threads.submit(self._work, loop, batch)
        sys.setswitchinterval(_SWITCH_IN_A_FLOOD_S if is_shared and most_left >= _FLOOD_CALLS else _SWITCH_S)
        if most_left and self._timer is None:
            self._timer = loop.call_later(_BRIEF_S, self._time_out, loop)

    def _time_out(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        self._start_calls(loop)

    def _work(self, loop: asyncio.AbstractEventLoop, calls: list[_Call]) -> None:
        results: Sequence[Any] | BaseException
        try:
            results = calls[0].work([call.argument for call in calls])
        except BaseException as error:
            results = error
        loop.call_soon_threadsafe(self._finish, loop, calls, results)

    def _finish(self, loop: asyncio.AbstractEventLoop, calls: list[_Call], results: Any) -> None:
        if calls is self._last_batch:
            self._last_batch, self._batch_due = [], 0.0
        for place, call in enumerate(calls):
            queue = self._queues[call.owner]
            queue.running[:] = [each for each in queue.running if each is not call]
            if not queue.running and not queue.waiting:
                del self._queues[call.owner]
            if call.result.cancelled():
                continue
            if isinstance(results, BaseException):
                call.result.set_exception(results)
            else:
                call.result.set_result(results[place])
        self._start_calls(loop)


def _must_wait(queue: _Queue, brief_since: float) -> bool:
    running = queue.running
    return len(running) >= _THREADS_EACH or (bool(running) and running[-1].began > brief_since)


def _each_alone(works: list[Callable[[], Any]]) -> list[Any]:
    return [work() for work in works]
