"""Keeps a forked child away from RocksDB."""

import ctypes
import os
import weakref
from typing import ClassVar

from worlddb_ledger.errors import Unavailable


class Process:
    """RocksDB's background threads do not survive `fork`, and a child that waited for them would hang."""

    storages: ClassVar[weakref.WeakSet[object]] = weakref.WeakSet()
    _pid: int | None = None

    @classmethod
    def claim(cls) -> None:
        if cls._pid not in (None, os.getpid()):
            raise Unavailable(
                "This process was forked from one that had opened a store, and RocksDB cannot run in it. Fork before "
                "opening any store, or start workers with 'spawn'. Several writing processes must pass shared=True."
            )
        cls._pid = os.getpid()

    @classmethod
    def abandon_inherited(cls) -> None:
        # Leaked on purpose: closing them here would write to the parent's files.
        for storage in cls.storages:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(storage))
        # RocksDB's exit handler joins those threads, and crashes. Once Python has finished, leave before it runs.
        if cls._pid is not None and hasattr(libc := ctypes.CDLL(None), "on_exit"):
            libc.on_exit(libc._exit, None)


os.register_at_fork(after_in_child=Process.abandon_inherited)
