"""The open RocksDB: gets, ordered scans and atomic writes, with the traps of rocksdict hidden."""

import logging
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import rocksdict

from worlddb_ledger.courtesy import LIGHT, courteously
from worlddb_ledger.errors import Error, StoreCorrupt, Unavailable
from worlddb_ledger.families import Changes, Family, Row
from worlddb_ledger.forking import Process
from worlddb_ledger.gaps import as_if_cut, cut_file, cuts_to_try, find_gap, garbled_files, has_first_log
from worlddb_ledger.guards import Translation, Use, lost_writes, translate
from worlddb_ledger.tuning import Buffers, family_options, forced_compaction
from worlddb_ledger.watermark import Watermark

_log = logging.getLogger("worlddb")

_SMALL_FILE_BYTES = 2 << 20
_SMALL_FILES_MAX = 8


_USUAL_BUFFERS = Buffers()


class Storage:
    def __init__(
        self, path: Path, *, create: bool = False, follow_in: Path | None = None, buffers: Buffers = _USUAL_BUFFERS
    ) -> None:
        """With `follow_in`, a scratch folder, this only reads, and `catch_up` brings the owner's writes."""
        Process.claim()
        self._path, self._follow_in, self._buffers = path, follow_in, buffers
        self._use = Use()
        # No local variable may hold one of these: a traceback would keep it, and with it the lock.
        self._families: dict[Family, Any] = {}
        self._handles: dict[Family, Any] = {}
        # Whether the handles only read, and stand in for ones that could not be opened.
        self._is_frozen = False
        self._last_head = b""
        self._syncing = threading.Lock()
        Process.storages.add(self)
        if not create and not (path / "CURRENT").exists():
            raise StoreCorrupt(f"The ledger in {path} is missing. Restore the store from a backup.")
        try:
            if follow_in is None:
                self._own(create)
            else:
                self._follow()
        except BaseException:
            self._drop_handles()
            raise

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

    def used_prefixes(self, family: Family, prefixes: Iterable[bytes]) -> set[bytes]:
        """Return those that some key starts with."""
        # Making an iterator costs more than a seek, and in order one seek often passes many prefixes.
        with self._use:
            cursor = self._families[family].iter()
            try:
                used, key = set(), None
                for prefix in courteously(sorted(prefixes), LIGHT):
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

    def write(self, changes: Changes) -> None:
        """Apply all or none. It survives a crash of the process on return, and a power loss after `sync`."""
        with self._use:
            self._check_writable()
            batch = rocksdict.WriteBatch(raw_mode=True)
            for family, rows in changes.items():
                # RocksDB inserts keys faster in order, and holds the GIL meanwhile.
                for key in courteously(sorted(rows), LIGHT) if rows else ():
                    if (value := rows[key]) is None:
                        batch.delete(key, self._handles[family])
                    else:
                        batch.put(key, value, self._handles[family])
            self._families[Family.SETTINGS].write(batch)
            if heads := changes.get(Family.HEADS):
                self._last_head = self._find_last_head() if None in heads.values() else max(self._last_head, *heads)

    def sync(self) -> None:
        # A synced write would hold the GIL while the disk works. This does not.
        with self._use, self._syncing:
            self._check_writable()
            reached = self._reached()
            self._families[Family.SETTINGS].flush_wal(True)
            reached.note(self._path)

    def flush(self) -> None:
        """Move every family out of the write-ahead log, which the next open would otherwise replay."""
        with self._use:
            self._check_writable()
            reached = self._reached()
            # Heads go last: the watermark takes a head as the sign that its whole commit is there.
            for family in sorted(Family, key=lambda family: family is Family.HEADS):
                self._families[family].flush()
            with self._syncing:
                max(reached, Watermark.read(self._path) or reached).note(self._path)

    def compact(self, families: list[Family]) -> None:
        """Rewrite every file of the families. Unforced, RocksDB would move some of them unread."""
        for family in families:
            with self._use:
                self._check_writable()
                files, errors = self._files_of(family), self._background_errors()
                self._families[family].compact_range(None, None, forced_compaction())
                # rocksdict drops a compaction's status, so a full disk would pass for success.
                if self._background_errors() > errors or files & self._files_of(family):
                    raise translate("the ledger's files could not be rewritten")

    def merge_small_files(self) -> None:
        """Each close leaves a file per family. Where keys only rise these do not overlap, so RocksDB leaves them."""
        with self._use:
            self._check_writable()
            files = sorted(self._families[Family.SETTINGS].live_files(), key=itemgetter("start_key"))
            for family in Family:
                numbers = self._files_of(family)
                own = (file for file in files if int(Path(file["name"]).stem) in numbers)
                for is_small, group in groupby(own, lambda file: file["size"] < _SMALL_FILE_BYTES):
                    if is_small and len(run := list(group)) > _SMALL_FILES_MAX:
                        self._families[family].compact_range(
                            run[0]["start_key"], run[-1]["start_key"], forced_compaction()
                        )

    def catch_up(self) -> None:
        if not self._is_frozen:
            with self._use:
                self._families[Family.SETTINGS].try_catch_up_with_primary()
        elif self._log_sizes() != self._followed_logs:
            with self._use.exclusive():
                self._follow()

    def reopen(self) -> None:
        """After a failed write, RocksDB refuses all others until it is opened again. If this fails, reads go on."""
        with self._use.exclusive():
            with Translation():
                # Every open rewrites this file, even one that only reads. Keep the handles until that can be done.
                (self._path / "rocksdict-config.json").write_bytes(b"{}")
            if not self._is_frozen:
                self._drop_handles()
            try:
                self._own(create=False)
            except Unavailable:
                if not self._families:
                    with suppress(Error):
                        self._freeze()
                raise

    def close(self) -> None:
        with self._use.exclusive():
            self._drop_handles()

    def _own(self, create: bool) -> None:
        with Translation():
            synced = Watermark.read(self._path)
            if synced is not None:
                self._try_recovery(synced)
            elif not create and garbled_files(self._path):
                raise lost_writes()
            # Without a watermark nothing shows that a damaged record was never synced, so it raises.
            self._open(self._path, rocksdict.AccessType.read_write(), create=create, stop_at_damage=synced is not None)
            self._is_frozen = True
            self._check_reaches(synced)
            # Opening has moved all that it recovered into synced files.
            self._last_head = self._find_last_head()
            if synced is None:
                self._reached().create(self._path)
            else:
                self._reached().note(self._path)
            self._is_frozen = False

    def _try_recovery(self, synced: Watermark) -> None:
        """Recover in memory alone, and raise unless all that was synced comes back. Then drop what follows a gap."""
        cuts = self._freeze()
        self._check_reaches(synced)
        gap = find_gap(self._path, self._first_log())
        if gap is not None and gap.sequence is not None and gap.sequence < synced.sequence:
            raise lost_writes()
        for name in cuts:
            if name.startswith("MANIFEST"):
                cut_file(self._path / name, cuts[name])
        if gap is not None:
            _log.warning("The write-ahead log %s ends in an unfinished write, which is dropped.", gap.logs[0])
            gap.cut()

    def _first_log(self) -> int:
        number: int = self._families[Family.SETTINGS].property_int_value("rocksdb.min-log-number-to-keep")
        return number

    def _follow(self) -> None:
        with Translation():
            synced, self._followed_logs = Watermark.read(self._path), self._log_sizes()
            is_garbled = bool(garbled_files(self._path))
        try:
            if is_garbled:
                raise lost_writes()
            self._open_secondary()
        except StoreCorrupt:
            if synced is None:
                raise
            # Nothing can be followed past what a power loss left, until an owner has opened the store again.
            self._freeze()
        with Translation():
            # An open that crossed the owner's flush can miss commits, which a catch-up then brings.
            for _ in range(3):
                if not self._is_frozen and not self._reaches(synced):
                    self._families[Family.SETTINGS].try_catch_up_with_primary()
            self._check_reaches(synced)

    def _open_secondary(self) -> None:
        """This mode passes over a table that it cannot read, and then shows its family as empty."""
        access = rocksdict.AccessType.secondary(str(self._follow_in))
        self._open(self._path, access, hold_files=True)
        with Translation():
            seen = {Path(file["name"]).name for file in self._families[Family.SETTINGS].live_files()}
        if {file.name for file in self._path.glob("*.sst")} - seen:
            # A plain read-only open does raise. It may also meet the owner deleting files, so it gets a second try.
            try:
                self._freeze()
            except StoreCorrupt:
                self._freeze()
            self._open(self._path, access, hold_files=True)
        self._is_frozen = False

    def _freeze(self) -> dict[str, int]:
        """Open only to read, as far as the files are whole. Return the lengths of those that had to be read short."""
        failure = lost_writes()
        with Translation():
            for attempt, cuts in enumerate(cuts_to_try(self._path)):
                hold_files = self._follow_in is not None or bool(cuts)
                try:
                    with as_if_cut(self._path, cuts) as path:
                        self._open(path, rocksdict.AccessType.read_only(), stop_at_damage=True, hold_files=hold_files)
                except StoreCorrupt as error:
                    failure = failure if attempt else error
                    continue
                self._is_frozen = True
                # An edit that was synced has been acted on: a log is gone, or a table, without which nothing opens.
                if not has_first_log(self._path, self._first_log()):
                    break
                return cuts
        raise failure

    def _open(
        self,
        path: Path,
        access: rocksdict.AccessType,
        *,
        create: bool = False,
        stop_at_damage: bool = False,
        hold_files: bool = False,
    ) -> None:
        """Replaces the handles only if it succeeds."""
        cache = rocksdict.Cache(self._buffers.cache_bytes)
        options = {family.value: family_options(family, cache, self._buffers.write_bytes, create) for family in Family}
        if stop_at_damage:
            options["default"].set_wal_recovery_mode(rocksdict.DBRecoveryMode.point_in_time())
        if hold_files:
            # A follower must hold every file open, since the owner deletes them as it compacts.
            options["default"].set_max_open_files(-1)
        with Translation():
            root = rocksdict.Rdict(str(path), options["default"], options, access)
        self._families = {family: root.get_column_family(family.value) for family in Family}
        self._handles = {family: root.get_column_family_handle(family.value) for family in Family}

    def _log_sizes(self) -> dict[str, int]:
        sizes = {}
        for log in self._path.glob("*.log"):
            # An owner deletes them as it goes.
            with suppress(FileNotFoundError):
                sizes[log.name] = log.stat().st_size
        return sizes

    def _reached(self) -> Watermark:
        head = self._last_head
        return Watermark(self._families[Family.SETTINGS].latest_sequence_number(), head)

    def _reaches(self, synced: Watermark | None) -> bool:
        return synced is None or (
            self._reached().sequence >= synced.sequence
            and (not synced.head or self._families[Family.HEADS].get(synced.head) is not None)
        )

    def _check_reaches(self, synced: Watermark | None) -> None:
        if not self._reaches(synced):
            raise lost_writes()

    def _check_writable(self) -> None:
        if self._is_frozen:
            raise translate("the ledger could not be opened for writing")

    def _find_last_head(self) -> bytes:
        return next((key for key, _ in self._read_run(Family.HEADS, b"", b"\xff" * 64, True, 1)), b"")

    def _files_of(self, family: Family) -> set[int]:
        listing = self._families[family].property_value("rocksdb.sstables")
        return set(map(int, re.findall(r"^ (\d+):", listing, re.MULTILINE)))

    def _background_errors(self) -> int:
        # Those of every family are counted on the default one.
        count: int = self._families[Family.SETTINGS].property_int_value("rocksdb.background-errors")
        return count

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
