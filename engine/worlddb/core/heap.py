"""Has glibc give freed memory back. It would keep megabytes for each thread, which adds up on a robot."""

import ctypes

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_heap_small() -> None:
    """For the whole process. Left alone, both thresholds rise with the largest array that has been freed."""
    if _IS_GLIBC:
        _libc.mallopt(_M_TRIM_THRESHOLD, 2 << 20)
        _libc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def trim_heap() -> None:
    if _IS_GLIBC:
        _libc.malloc_trim(0)
