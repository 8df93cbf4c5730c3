"""Ways for threads to wait for each other that an interrupt cannot leave half done.

A signal's handler may raise on the main thread as any Python function begins, or any call or loop ends. So `with` is
safe on a plain lock, but not on a `Condition`, an `Event`, a `Future` or a context manager written in Python.
"""

import _thread
import os
import sys
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class _Seat(threading.local):
    def __init__(self, every: set[weakref.ref[Any]]) -> None:
        self.lock = threading.RLock()
        every.add(weakref.ref(self.lock, every.discard))


class Seats:
    """A thread works inside `with seats.own.lock`, where it first checks that nobody has asked it to stay out."""

    def __init__(self) -> None:
        self._every: set[weakref.ref[Any]] = set()
        self.own = _Seat(self._every)

    def is_seated(self) -> bool:
        is_owned: bool = self.own.lock._is_owned()  # type: ignore[attr-defined]
        return is_owned

    def wait_until_empty(self) -> None:
        for reference in self._every.copy():
            if (lock := reference()) is not None:
                with lock:
                    pass


def start_thread(work: Callable[[], object], name: str) -> None:
    """Start it or not, and nothing in between. Raises `RuntimeError` if the process can have no more threads."""
    thread = threading.Thread(target=work, name=name, daemon=True)

    def start() -> None:
        try:
            thread.start()
        except RuntimeError:
            work()

    # `Thread.start` waits on an `Event`, so it must not run on the main thread.
    _thread.start_new_thread(start, ())


def uninterrupted(work: Callable[[], T]) -> T:
    """An interrupt ends the wait, and the work goes on to its end. It must take every lock that it needs itself."""
    # A thread that starts while the interpreter is finalizing never runs.
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return work()
    outcomes: SimpleQueue[tuple[T] | BaseException] = SimpleQueue()

    def run() -> None:
        try:
            outcomes.put((work(),))
        except BaseException as error:
            outcomes.put(error)

    try:
        start_thread(run, "worlddb-uninterrupted")
    except RuntimeError:
        return work()
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome[0]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
