"""Gathers the jobs of threads that arrive together into batches. A job that comes alone never waits."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, TypeVar

J = TypeVar("J")
R = TypeVar("R")

_BATCH_JOBS = 64


@dataclass
class _Call(Generic[J, R]):
    job: J
    result: Future[R] = field(default_factory=Future)
    woken: threading.Event = field(default_factory=threading.Event)
    # Set if this call's thread is to run a batch.
    batch: "list[_Call[J, R]] | None" = None


class Batcher(Generic[J, R]):
    """Up to `slots` batches run at once, each on the thread of its first job. The rest queue for the next."""

    def __init__(self, run: Callable[[list[J]], Sequence[R]], slots: int) -> None:
        self._run, self._free_slots = run, slots
        self._lock = threading.Lock()
        self._waiting: list[_Call[J, R]] = []

    def __call__(self, job: J) -> R:
        own: _Call[J, R] = _Call(job)
        with self._lock:
            self._waiting.append(own)
            if self._free_slots:
                self._free_slots -= 1
                self._hand_out()
        own.woken.wait()
        batch, own.batch = own.batch, None
        if batch:
            try:
                self._settle(batch)
            finally:
                with self._lock:
                    self._hand_out()
                for call in batch:
                    call.result.cancel()
                    call.woken.set()
        return own.result.result()

    def _hand_out(self) -> None:
        """Give a slot to the first job that waits, or set it free."""
        batch, self._waiting = self._waiting[:_BATCH_JOBS], self._waiting[_BATCH_JOBS:]
        if batch:
            batch[0].batch = batch
            batch[0].woken.set()
        else:
            self._free_slots += 1

    def _settle(self, batch: list[_Call[J, R]]) -> None:
        try:
            results = self._run([call.job for call in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
                return
            # One caller's bad job is not the others' error, nor its text for them to read.
            for call in batch:
                self._settle([call])
        else:
            for call, result in zip(batch, results, strict=True):
                call.result.set_result(result)
