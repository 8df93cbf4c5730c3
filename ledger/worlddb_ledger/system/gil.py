"""Has long Python loops offer the GIL to other calls, without changing any setting of the interpreter.

A search gives up the GIL at each kernel, and would otherwise wait a whole switch interval, 5 ms, to get it back.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")

# A few hundred microseconds of work, for items that take tens of them and for those that take about one.
_ITEMS_PER_TURN = 16
LIGHT = 256

# The threads that are inside a call to any store.
callers: set[int] = set()


def sharing_gil(items: Iterable[T], per_turn: int = _ITEMS_PER_TURN) -> Iterable[T]:
    """Return the same items, with a pause now and then while another thread's call is under way."""
    if isinstance(items, list) and len(items) <= per_turn:
        return items
    return chain.from_iterable(_turns(iter(items), per_turn))


def yield_gil() -> None:
    if len(callers) > (threading.get_ident() in callers):
        time.sleep(0)


def _turns(items: Iterator[T], per_turn: int) -> Iterator[Iterable[T]]:
    # Nothing is fetched ahead, since a caller's generator may yield one dict again and again.
    for first in items:
        yield (first,)
        yield islice(items, per_turn - 1)
        yield_gil()
