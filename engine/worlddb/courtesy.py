"""Has long Python loops offer the GIL to other calls, without changing any setting of the interpreter.

A search gives up the GIL at each kernel, and would otherwise wait a whole switch interval, 5 ms, to get it back.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# A few hundred microseconds of work.
_ITEMS_PER_TURN = 16

# The threads that are inside a call to any store.
callers: set[int] = set()


def courteously(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, pausing now and then while another thread's call is under way."""
    for count, item in enumerate(items, 1):
        if not count % _ITEMS_PER_TURN and len(callers) > (threading.get_ident() in callers):
            time.sleep(0)
        yield item
