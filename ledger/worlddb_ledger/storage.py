"""The only code that touches rocksdict: gets, ordered scans and atomic writes, with its traps hidden."""

import ctypes
import os
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, Protocol

import rocksdict

from worlddb_ledger.errors import Error, StoreCorrupt, Unavailable

Row = tuple[bytes, bytes]


class Family(StrEnum):
    SETTINGS = "default"
    LOG = "log"
    HEADS = "heads"
    NODES = "nodes"
    VECTORS = "vectors"
    TABLES = "tables"


# None deletes the key.
Changes = Mapping[Family, Mapping[bytes, bytes | None]]


class Source(Protocol):
    """Somewhere to read keys from: the storage, or a commit being drafted on top of it."""

    def get(self, family: Family, key: bytes) -> bytes | None: ...

    def get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, family: Family, prefix: bytes = b"", start: bytes = b"", reverse: bool = False) -> Iterator[Row]:
        """Yield (the rest of the key, value) under `prefix`, from the suffix `start` on, or down from it."""


class Storage:
    def __init__(self, path: Path, *, create: bool = False, follow_in: Path | None = None) -> None:
        """With `follow_in`, a scratch folder, this only reads, and `catch_up` brings the owner's writes."""
        _Process.claim()
        self._path, self._follow_in = path, follow_in
        self._use = _Use()
        # No local variable may hold one of these: a traceback would keep it, and with it the lock.
        self._families: dict[Family, Any] = {}
        self._handles: dict[Family, Any] = {}
        _Process.storages.add(self)
        with self._use:
            self._open(create)

    def get(self, family: Family, key: bytes) -> bytes | None:
        with self._use:
            value: bytes | None = self._families[family].get(key)
            return value

    def get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]:
        # A multi-get gives up the GIL, which costs more than a few single gets when other threads are busy.
        with self._use:
            tables = self._families
            values: list[bytes | None] = (
                tables[family].get(keys) if len(keys) > 32 else [tables[family].get(key) for key in keys]
            )
            return values

    def scan(self, family: Family, prefix: bytes = b"", start: bytes = b"", reverse: bool = False) -> Iterator[Row]:
        # Rows are fetched in growing runs, because an iterator that outlived a call would keep the store locked.
        position = prefix + (start or (b"\xff" * 64 if reverse else b""))
        count, skip = 8, 0
        while True:
            with self._use:
                rows = self._read_run(family, prefix, position, reverse, count)
            if skip and rows and prefix + rows[0][0] == position:
                yield from rows[1:]
            else:
                yield from rows
            if len(rows) < count:
                return
            position, count, skip = prefix + rows[-1][0], min(count * 4, 128 if family is Family.LOG else 2048), 1

    def write(self, changes: Changes) -> None:
        """Apply all or none. It survives a crash of the process on return, and a power loss after `sync`."""
        with self._use:
            batch = rocksdict.WriteBatch(raw_mode=True)
            for family, rows in changes.items():
                for key, value in rows.items():
                    if value is None:
                        batch.delete(key, self._handles[family])
                    else:
                        batch.put(key, value, self._handles[family])
            self._families[Family.SETTINGS].write(batch)

    def sync(self) -> None:
        # A synced write would hold the GIL while the disk works. This does not.
        with self._use:
            self._families[Family.SETTINGS].flush_wal(True)

    def flush(self) -> None:
        """Move every family out of the write-ahead log, which the next open would otherwise replay."""
        with self._use:
            for family in Family:
                self._families[family].flush()

    def catch_up(self) -> None:
        with self._use:
            self._families[Family.SETTINGS].try_catch_up_with_primary()

    def reopen(self) -> None:
        """After a failed write, RocksDB refuses all others until it is opened again."""
        with self._use.exclusive(), _Translation():
            self._drop_handles()
            self._open(create=False)

    def close(self) -> None:
        with self._use.exclusive():
            self._drop_handles()

    def _open(self, create: bool) -> None:
        if not create and not (self._path / "CURRENT").exists():
            raise StoreCorrupt(f"The ledger in {self._path} is missing. Restore the store from a backup.")
        cache = rocksdict.Cache(64 << 20)
        options = {family.value: _options(family, cache, create) for family in Family}
        access = rocksdict.AccessType.read_write()
        if self._follow_in is not None:
            access = rocksdict.AccessType.secondary(str(self._follow_in))
            # A follower must hold every file open, since the owner deletes them as it compacts.
            options["default"].set_max_open_files(-1)
        root = rocksdict.Rdict(str(self._path), options["default"], options, access)
        self._families = {family: root.get_column_family(family.value) for family in Family}
        self._handles = {family: root.get_column_family_handle(family.value) for family in Family}

    def _drop_handles(self) -> None:
        # RocksDB closes when the last of these goes. rocksdict's `close` does no more than that, and flush one family.
        self._handles.clear()
        self._families.clear()

    def _read_run(self, family: Family, prefix: bytes, position: bytes, reverse: bool, count: int) -> list[Row]:
        # rocksdict's bounds are unsound and its `items` stops silently at a bad block, so seek, compare and ask.
        cursor = self._families[family].iter()
        try:
            rows: list[Row] = []
            if reverse:
                cursor.seek_for_prev(position)
            else:
                cursor.seek(position)
            while len(rows) < count and cursor.valid() and (key := cursor.key()).startswith(prefix):
                rows.append((key[len(prefix) :], cursor.value()))
                if reverse:
                    cursor.prev()
                else:
                    cursor.next()
            cursor.status()
            return rows
        finally:
            # A traceback would keep the iterator, and with it the lock.
            del cursor


def _options(family: Family, cache: rocksdict.Cache, create: bool) -> rocksdict.Options:
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(create)
    options.create_missing_column_families(create)
    # The default mode drops, without a word, every commit that follows a flipped bit.
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    options.set_write_buffer_size(32 << 20)
    options.set_max_total_wal_size(256 << 20)
    options.set_max_open_files(128)
    options.set_max_file_opening_threads(1)
    options.set_keep_log_file_num(1)
    options.set_max_log_file_size(1 << 20)
    options.set_stats_dump_period_sec(0)
    options.set_stats_persist_period_sec(0)
    # Bodies are compressed one by one, and hashes and vectors do not compress.
    options.set_compression_type(rocksdict.DBCompressionType.none())
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(cache)
    if family is Family.TABLES:
        blocks.set_bloom_filter(10, False)
    if family is Family.VECTORS:
        blocks.set_block_size(32 << 10)
    options.set_block_based_table_factory(blocks)
    return options


class _Translation:
    """Turns rocksdict's bare exceptions into ours."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if kind is KeyError:
            raise Unavailable(
                "The ledger is not open. Free some disk space if it ran out, and open it again."
            ) from None
        if kind is Exception:
            raise _translate(str(error)) from None


def _translate(message: str) -> Error:
    if any(sign in message for sign in ("Corruption", "No such file", "Column famil", "Not implemented")):
        return StoreCorrupt(f"The ledger is damaged ({message}). Restore the store from a backup.")
    return Unavailable(f"The disk refused ({message}). Check its free space and permissions, then try again.")


class _Use(_Translation):
    """Lets any number of threads use the handles, or one thread replace them."""

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._users: set[int] = set()

    def __enter__(self) -> None:
        user = threading.get_ident()
        self._users.add(user)
        if self._door.locked():
            self._users.discard(user)
            with self._door:
                self._users.add(user)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._users.discard(threading.get_ident())
        if kind is not None:
            super().__exit__(kind, error, None)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._door:
            while self._users:
                time.sleep(0.001)
            yield


class _Process:
    """RocksDB's background threads do not survive `fork`, and a child that waited for them would hang."""

    storages: ClassVar[weakref.WeakSet[Storage]] = weakref.WeakSet()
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


os.register_at_fork(after_in_child=_Process.abandon_inherited)
