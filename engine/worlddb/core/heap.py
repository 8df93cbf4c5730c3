"""Gives the system back the memory that background work has freed, which glibc would keep for each thread."""

import ctypes

# Other C libraries have no such call.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim_heap() -> None:
    if _trim is not None:
        _trim(0)
