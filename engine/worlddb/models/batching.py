"""Gathers the jobs of threads that arrive together into batches. A job that comes alone never waits."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

J = TypeVar("J")
R = TypeVar("R")

_BATCH_JOBS = 64


class Batcher(Generic[J, R]):
    """Up to `lanes` batches run at once, each on the thread of its first job. The rest queue for the next."""

    def __init__(self, run: Callable[[list[J]], Sequence[R]], lanes: int) -> None:
        self._run, self._free_lanes = run, lanes
        self._lock = threading.Lock()
        self._waiting: list[tuple[J, Future[R], threading.Event]] = []
        self._batches: dict[threading.Event, list[tuple[J, Future[R], threading.Event]]] = {}

    def __call__(self, job: J) -> R:
        own: tuple[J, Future[R], threading.Event] = (job, Future(), threading.Event())
        with self._lock:
            self._waiting.append(own)
            if self._free_lanes:
                self._free_lanes -= 1
                self._hand_out()
        own[2].wait()
        if (batch := self._batches.pop(own[2], None)) is not None:
            try:
                self._settle([(each, result) for each, result, _ in batch])
            finally:
                with self._lock:
                    self._hand_out()
                for _, result, woken in batch:
                    result.cancel()
                    woken.set()
        return own[1].result()

    def _hand_out(self) -> None:
        """Give a lane to the first job that waits, or set it free."""
        batch, self._waiting = self._waiting[:_BATCH_JOBS], self._waiting[_BATCH_JOBS:]
        if batch:
            self._batches[batch[0][2]] = batch
            batch[0][2].set()
        else:
            self._free_lanes += 1

    def _settle(self, batch: list[tuple[J, Future[R]]]) -> None:
        try:
            results = self._run([job for job, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            # One caller's bad job is not the others' error, nor its text for them to read.
            for each in batch:
                self._settle([each])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
