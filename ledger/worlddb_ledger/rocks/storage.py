"""The open RocksDB: gets, ordered scans and atomic writes, with the traps of rocksdict hidden."""

import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import rocksdict

from worlddb_ledger.errors import Error, StoreCorrupt
from worlddb_ledger.rocks.families import Changes, Family, Row
from worlddb_ledger.rocks.forking import Process
from worlddb_ledger.rocks.guards import Translation, Use, translate
from worlddb_ledger.rocks.handles import Handles
from worlddb_ledger.rocks.pinning import layout_of
from worlddb_ledger.rocks.tuning import Buffers, forced_compaction
from worlddb_ledger.rocks.watermark import Watermark
from worlddb_ledger.system.files import sync_path
from worlddb_ledger.system.gil import LIGHT, sharing_gil

_SMALL_FILE_BYTES = 2 << 20
_SMALL_FILES_MAX = 8
_SHEDDING_LOOKS, _SHEDDING_PAUSE_S = 500, 0.01


_USUAL_BUFFERS = Buffers()


class Storage:
    def __init__(
        self, path: Path, *, create: bool = False, follow_in: Path | None = None, buffers: Buffers = _USUAL_BUFFERS
    ) -> None:
        """With `follow_in`, a scratch folder, this only reads, and `catch_up` brings the owner's writes."""
        Process.claim()
        self._path, self._use, self._syncing = path, Use(), threading.Lock()
        self._db = Handles(path, follow_in, buffers)
        Process.storages.add(self)
        if not create and not (path / "CURRENT").exists():
            raise StoreCorrupt(f"The ledger in {path} is missing. Restore the store from a backup.")
        try:
            if follow_in is None:
                self._db.own(create)
            else:
                self._db.follow()
        except BaseException:
            self._db.drop()
            raise

    def get(self, family: Family, key: bytes) -> bytes | None:
        return self._use.shared(self._get, family, key)

    def get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]:
        return self._use.shared(self._get_many, family, keys)

    def scan(self, family: Family, prefix: bytes = b"", start: bytes = b"", reverse: bool = False) -> Iterator[Row]:
        # Rows are fetched in growing runs, because an iterator that outlived a call would keep the store locked.
        position = prefix + (start or (b"\xff" * 64 if reverse else b""))
        count, skip = 8, 0
        while True:
            rows = self._use.shared(self._db.read_run, family, prefix, position, reverse, count)
            if skip and rows and prefix + rows[0][0] == position:
                yield from rows[1:]
            else:
                yield from rows
            if len(rows) < count:
                return
            position, count, skip = prefix + rows[-1][0], min(count * 4, 128 if family is Family.LOG else 2048), 1

    def used_prefixes(self, family: Family, prefixes: Iterable[bytes]) -> set[bytes]:
        """Return those that some key starts with."""
        return self._use.shared(self._used_prefixes, family, sorted(prefixes))

    def write(self, changes: Changes) -> None:
        """Apply all or none. It survives a crash of the process on return, and a power loss after `sync`."""
        self._use.shared(self._write, changes)

    def sync(self) -> None:
        self._use.shared(self._sync)

    def flush(self) -> None:
        """Move every family out of the write-ahead log, which the next open would otherwise replay."""
        self._use.shared(self._flush)

    def compact(self, family: Family, first: bytes | None = None, last: bytes | None = None) -> None:
        """Rewrite every file that holds a key from `first` to `last`. Unforced, RocksDB would move some unread."""
        self._use.shared(self._compact, family, first, last)

    def logs(self) -> set[str]:
        """The write-ahead logs and the MANIFEST. A flush of every family, with anything to write, replaces them."""
        with Translation():
            return set(layout_of(self._path, with_log_sizes=False))

    def shed(self, logs: set[str]) -> bool:
        """Wait until RocksDB has deleted those files, and the tables that it has replaced. Then empty its own log.

        Return False if it keeps any, and only `reopen` will remove them.
        """
        with Translation():
            tables = {file.name for file in self._path.glob("*.sst")}
            for _ in range(_SHEDDING_LOOKS):
                # A table that was being written at first is in use by the time that it is done, or is deleted.
                tables -= self._use.shared(self._live_tables)
                if not any((self._path / name).exists() for name in tables | logs):
                    for log in self._path.glob("LOG*"):
                        with suppress(FileNotFoundError):
                            os.truncate(log, 0)
                            sync_path(log)
                    sync_path(self._path)
                    return True
                time.sleep(_SHEDDING_PAUSE_S)
        return False

    def merge_small_files(self) -> None:
        """Each close leaves a file per family. Where keys only rise these do not overlap, so RocksDB leaves them."""
        self._use.shared(self._merge_small_files)

    def catch_up(self) -> None:
        if not self._use.shared(self._db.catch_up):
            self._use.exclusive(self._db.follow)

    def reopen(self) -> None:
        """After a failed write, RocksDB refuses all others until it is opened again. If this fails, reads go on."""
        self._use.exclusive(self._reopen)

    def close(self) -> None:
        self._use.exclusive(self._db.drop)

    def _get(self, family: Family, key: bytes) -> bytes | None:
        value: bytes | None = self._db.families[family].get(key)
        return value

    def _get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]:
        # A multi-get gives up the GIL, which costs more than a few single gets when other threads are busy.
        tables = self._db.families
        values: list[bytes | None] = (
            tables[family].get(keys) if len(keys) > 32 else [tables[family].get(key) for key in keys]
        )
        return values

    def _used_prefixes(self, family: Family, prefixes: list[bytes]) -> set[bytes]:
        # Making an iterator costs more than a seek, and in order one seek often passes many prefixes.
        cursor = self._db.families[family].iter()
        try:
            used, key = set(), None
            for prefix in sharing_gil(prefixes, LIGHT):
                if key is None or key < prefix:
                    cursor.seek(prefix)
                    if not cursor.valid():
                        break
                    key = cursor.key()
                if key.startswith(prefix):
                    used.add(prefix)
            cursor.status()
            return used
        finally:
            del cursor

    def _write(self, changes: Changes) -> None:
        self._check_writable()
        batch = rocksdict.WriteBatch(raw_mode=True)
        for family, rows in changes.items():
            # RocksDB inserts keys faster in order, and holds the GIL meanwhile.
            # No local holds a handle: a traceback would keep it, and so the store's lock, alive.
            for key in sharing_gil(sorted(rows), LIGHT) if rows else ():
                if (value := rows[key]) is None:
                    batch.delete(key, self._db.batch_handles[family])
                else:
                    batch.put(key, value, self._db.batch_handles[family])
        self._db.families[Family.SETTINGS].write(batch)
        if heads := changes.get(Family.HEADS):
            self._db.last_head = (
                self._db.find_last_head() if None in heads.values() else max(self._db.last_head, *heads)
            )

    def _sync(self) -> None:
        # A synced write would hold the GIL while the disk works. This does not.
        with self._syncing:
            self._check_writable()
            reached = self._db.reached()
            self._db.families[Family.SETTINGS].flush_wal(True)
            reached.note(self._path)

    def _flush(self) -> None:
        self._check_writable()
        reached = self._db.reached()
        # Heads go last: the watermark takes a head as the sign that its whole commit is there.
        for family in sorted(Family, key=lambda family: family is Family.HEADS):
            self._db.families[family].flush()
        with self._syncing:
            max(reached, Watermark.read(self._path) or reached).note(self._path)

    def _compact(self, family: Family, first: bytes | None, last: bytes | None) -> None:
        self._check_writable()
        # A file may span a range and hold no key in it, and is then rightly left alone.
        files, errors = self._files_of(family) if first is None else set(), self._background_errors()
        self._db.families[family].compact_range(first, last, forced_compaction())
        # rocksdict drops a compaction's status, so a full disk would pass for success.
        if self._background_errors() > errors or files & self._files_of(family):
            raise translate("the ledger's files could not be rewritten")

    def _merge_small_files(self) -> None:
        self._check_writable()
        files = sorted(self._db.families[Family.SETTINGS].live_files(), key=itemgetter("start_key"))
        for family in Family:
            numbers = self._files_of(family)
            own = (file for file in files if int(Path(file["name"]).stem) in numbers)
            for is_small, group in groupby(own, lambda file: file["size"] < _SMALL_FILE_BYTES):
                if is_small and len(run := list(group)) > _SMALL_FILES_MAX:
                    self._db.families[family].compact_range(
                        run[0]["start_key"], run[-1]["start_key"], forced_compaction()
                    )

    def _reopen(self) -> None:
        with Translation():
            # Every open rewrites this file, even one that only reads. Keep the handles until that can be done.
            (self._path / "rocksdict-config.json").write_bytes(b"{}")
        try:
            if not self._db.is_frozen:
                self._db.drop()
            self._db.own(create=False)
        except BaseException:
            if not self._db.families:
                with suppress(Error):
                    self._db.freeze()
            raise

    def _check_writable(self) -> None:
        if self._db.is_frozen:
            raise translate("the ledger could not be opened for writing")

    def _live_tables(self) -> set[str]:
        return {Path(file["name"]).name for file in self._db.families[Family.SETTINGS].live_files()}

    def _files_of(self, family: Family) -> set[int]:
        listing = self._db.families[family].property_value("rocksdb.sstables")
        return set(map(int, re.findall(r"^ (\d+):", listing, re.MULTILINE)))

    def _background_errors(self) -> int:
        # Those of every family are counted on the default one.
        count: int = self._db.families[Family.SETTINGS].property_int_value("rocksdb.background-errors")
        return count
