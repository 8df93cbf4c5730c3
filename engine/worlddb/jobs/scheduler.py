"""Runs a store's jobs: one thread sleeps until a job is due, and each job that is at work has a thread of its own.

A job is a generator that never ends. It yields a `Wait` to sleep, and a `Work` to say what it does next. If it raises,
it is begun again after a pause. Its locals live on while it waits, so none may hold a view of the projections.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from worlddb.results import JobStatus
from worlddb_ledger import Seats, start_thread

_log = logging.getLogger("worlddb")

# The pause doubles with each failure in a row, and is longer after work that failed slowly.
_RETRY_LEAST_S, _RETRY_MOST_S, _RETRY_PER_SECOND_LOST = 5.0, 600.0, 10


class Wait(NamedTuple):
    """Ends after `seconds`, or once `until` holds. Writers call that, so it must be quick and take no lock."""

    awaited: str
    seconds: float = math.inf
    until: Callable[[], bool] | None = None


class Work(NamedTuple):
    doing: str


Steps = Iterator[Wait | Work]


class Stopped(BaseException):
    """The store is closing. It is no `Exception`, so that nothing takes it for a model's failure."""


class _Job:
    def __init__(self, name: str, begin: Callable[[], Steps]) -> None:
        self.name, self._begin, self._steps = name, begin, begin()
        self.status = JobStatus("starting", None, None)
        # When the wait ends, and what ends it sooner. None while the job has a thread.
        self.waiting: tuple[float, Callable[[], bool] | None] | None = None
        self._retry_s = 0.0

    def is_called_for(self) -> bool:
        return (waiting := self.waiting) is not None and waiting[1] is not None and waiting[1]()

    def advance(self, closing: threading.Event) -> None:
        """Run it up to its next wait. It begins no more work once the store is closing."""
        began, last_ran, error = time.monotonic(), self.status.last_ran, self.status.error
        try:
            has_worked = False
            while isinstance(step := next(self._steps), Work):
                if closing.is_set():
                    return
                self.status, has_worked = JobStatus(step.doing, last_ran, error), True
        # Nobody waits for a job, so whatever goes wrong goes to the log and to `stats`.
        except Exception as failure:
            self.fail(failure, time.monotonic() - began)
            return
        if has_worked:
            last_ran = datetime.now(UTC)
        # With no time set it has nothing left to do, so a caller has done what it failed at.
        if has_worked or step.seconds == math.inf:
            error, self._retry_s = None, 0.0
        self._wait(step, last_ran, error)

    def fail(self, failure: Exception, lost_s: float) -> None:
        error = f"{type(failure).__name__}: {failure}"[:1000]
        _log.warning("The job '%s' failed, and will try again: %r", self.name, error)
        self._steps, self._retry_s = self._begin(), min(max(2 * self._retry_s, _RETRY_LEAST_S), _RETRY_MOST_S)
        pause_s = max(self._retry_s, _RETRY_PER_SECOND_LOST * lost_s)
        self._wait(Wait("its next try", pause_s), datetime.now(UTC), error)

    def _wait(self, wait: Wait, last_ran: datetime | None, error: str | None) -> None:
        self.status = JobStatus(f"waiting for {wait.awaited}", last_ran, error)
        self.waiting = time.monotonic() + wait.seconds, wait.until


class Scheduler:
    """Its threads are not among the `callers`, so their long loops give way to every call."""

    def __init__(self) -> None:
        self.closing = threading.Event()
        self.after_work: Callable[[], None] = lambda: None
        self._jobs: list[_Job] = []
        self._last_tasks: list[Callable[[], None]] = []
        self._at_work = Seats()
        # Unlike an `Event`, it is safe to use where an interrupt or the garbage collector may strike.
        self._alarms: SimpleQueue[None] = SimpleQueue()

    def start(self, jobs: dict[str, Callable[[], Steps]], last_tasks: list[Callable[[], None]]) -> None:
        """Each job runs up to its first wait here, so it must begin with one. `close` runs the last tasks."""
        self._jobs, self._last_tasks = [_Job(name, begin) for name, begin in jobs.items()], last_tasks
        for job in self._jobs:
            job.advance(self.closing)
        # Refused once the interpreter is closing.
        with suppress(RuntimeError):
            start_thread(self._dispatch, "worlddb-jobs")

    def notice_change(self) -> None:
        """Call it after changing anything that a job's `until` may read."""
        if any(map(_Job.is_called_for, self._jobs)):
            self._alarms.put(None)

    def statuses(self) -> dict[str, JobStatus]:
        return {job.name: job.status for job in self._jobs}

    def is_inside_job(self) -> bool:
        return self._at_work.is_seated()

    def close(self) -> None:
        """Waits for the work under way. A last task that fails is left to the next open."""
        self.closing.set()
        self._alarms.put(None)
        self._at_work.wait_until_empty()
        tasks, self._jobs, self._last_tasks = self._last_tasks, [], []
        for task in tasks:
            try:
                task()
            except Exception as error:
                _log.warning("Closing left work for the next open: %r", error)

    def _dispatch(self) -> None:
        while not self.closing.is_set():
            for job in self._jobs:
                if job.waiting is not None and (job.waiting[0] <= time.monotonic() or job.is_called_for()):
                    job.waiting = None
                    try:
                        start_thread(partial(self._run, job), f"worlddb-{job.name}")
                    except RuntimeError as error:
                        job.fail(error, 0.0)
            due = min((waiting[0] for job in self._jobs if (waiting := job.waiting)), default=math.inf)
            with suppress(Empty):
                self._alarms.get(timeout=None if due == math.inf else max(0.0, due - time.monotonic()))

    def _run(self, job: _Job) -> None:
        with self._at_work.own.lock, suppress(Stopped):
            if not self.closing.is_set():
                job.advance(self.closing)
                self.after_work()
        self._alarms.put(None)
