"""Opens RocksDB, to own it or to follow its owner, and recovers from what a crash or a power loss has left."""

import logging
from pathlib import Path
from typing import Any

import rocksdict

from worlddb_ledger.errors import StoreCorrupt
from worlddb_ledger.rocks.families import Family, Row
from worlddb_ledger.rocks.guards import Translation, lost_writes
from worlddb_ledger.rocks.pinning import Pinned, layout_of
from worlddb_ledger.rocks.torn_files import as_if_cut, cut_file, cuts_to_try, find_tear, garbled_files, has_first_log
from worlddb_ledger.rocks.tuning import Buffers, family_options
from worlddb_ledger.rocks.watermark import Watermark

_log = logging.getLogger("worlddb")


class Handles:
    """They hold RocksDB's lock until they are dropped. `Storage` keeps calls away while they change."""

    def __init__(self, path: Path, follow_in: Path | None, buffers: Buffers) -> None:
        self._owners_path, self._follow_in, self._buffers = path, follow_in, buffers
        self._pinned = None if follow_in is None else Pinned(path, follow_in / "ledger")
        self._path = path if self._pinned is None else self._pinned.folder
        # No local variable may hold one of these: a traceback would keep it, and with it the lock.
        self.families: dict[Family, Any] = {}
        self.batch_handles: dict[Family, Any] = {}
        # Whether the handles only read, and stand in for ones that could not be opened.
        self.is_frozen = False
        self.last_head = b""
        # The owner's files just before they were pinned. None until `follow` has ended.
        self._followed: dict[str, int] | None = None

    def own(self, create: bool) -> None:
        with Translation():
            synced = Watermark.read(self._path)
            if synced is not None:
                self._try_recovery(synced)
            elif not create and garbled_files(self._path):
                raise lost_writes()
            # Without a watermark nothing shows that a damaged record was never synced, so it raises.
            self._open(self._path, rocksdict.AccessType.read_write(), create=create, stop_at_damage=synced is not None)
            self.is_frozen = True
            self._check_reaches(synced)
            # Opening has moved all that it recovered into synced files.
            self.last_head = self.find_last_head()
            if synced is None:
                self.reached().create(self._path)
            else:
                self.reached().note(self._path)
            self.is_frozen = False

    def _try_recovery(self, synced: Watermark) -> None:
        """Recover in memory alone, and raise unless all that was synced comes back. Then drop what follows a gap."""
        cuts = self.freeze()
        self._check_reaches(synced)
        gap = find_tear(self._path, self._first_log())
        if gap is not None and gap.sequence is not None and gap.sequence < synced.sequence:
            raise lost_writes()
        for name in cuts:
            if name.startswith("MANIFEST"):
                cut_file(self._path / name, cuts[name])
        if gap is not None:
            _log.warning("The write-ahead log %s ends in an unfinished write, which is dropped.", gap.logs[0])
            gap.cut()

    def _first_log(self) -> int:
        number: int = self.families[Family.SETTINGS].property_int_value("rocksdb.min-log-number-to-keep")
        return number

    def catch_up(self) -> bool:
        """Read on in the owner's write-ahead log. Return False if it takes `follow` to bring the owner's writes.

        That is so after any flush. RocksDB could follow one, but would keep what it read from a log that is gone
        above the tables that replace it, and so show what was erased.
        """
        if self._pinned is None or not self._pinned.is_whole():
            return False
        if layout_of(self._owners_path, with_log_sizes=self.is_frozen) != self._followed:
            return False
        if not self.is_frozen:
            self.families[Family.SETTINGS].try_catch_up_with_primary()
        return True

    def follow(self) -> None:
        """Open afresh the files that the owner has now."""
        if self._pinned is None:
            raise ValueError("The owner has nobody to follow.")
        self._followed = None
        with Translation():
            synced = Watermark.read(self._owners_path)
            layouts = [layout_of(self._owners_path, with_log_sizes=each) for each in (False, True)]
            self._pinned.renew()
            is_garbled = bool(garbled_files(self._path))
        try:
            if is_garbled:
                raise lost_writes()
            self._open_secondary()
        except StoreCorrupt:
            if synced is None:
                raise
            # Nothing can be followed past what a power loss left, until an owner has opened the store again.
            self.freeze()
        with Translation():
            self._check_reaches(synced)
            # RocksDB holds the tables itself now.
            self._pinned.release(".sst")
        self._followed = layouts[self.is_frozen]

    def _open_secondary(self) -> None:
        """This mode passes over a table that it cannot read, and then shows its family as empty."""
        access = rocksdict.AccessType.secondary(str(self._follow_in))
        self._open(self._path, access, hold_files=True)
        with Translation():
            seen = {Path(file["name"]).name for file in self.families[Family.SETTINGS].live_files()}
        if {file.name for file in self._path.glob("*.sst")} - seen:
            # A plain read-only open does raise.
            self.freeze()
            self._open(self._path, access, hold_files=True)
        self.is_frozen = False

    def freeze(self) -> dict[str, int]:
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
                self.is_frozen = True
                # An edit that was synced has been acted on: a log is gone, or a table, without which nothing opens.
                if not has_first_log(self._path, self._first_log(), self._owners_path):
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
        root = None
        try:
            with Translation():
                root = rocksdict.Rdict(str(path), options["default"], options, access)
            self.families, self.batch_handles = (
                {family: root.get_column_family(family.value) for family in Family},
                {family: root.get_column_family_handle(family.value) for family in Family},
            )
        finally:
            # A traceback would keep it, and with it the lock.
            del root

    def reached(self) -> Watermark:
        head = self.last_head
        return Watermark(self.families[Family.SETTINGS].latest_sequence_number(), head)

    def _reaches(self, synced: Watermark | None) -> bool:
        return synced is None or (
            self.reached().sequence >= synced.sequence
            and (not synced.head or self.families[Family.HEADS].get(synced.head) is not None)
        )

    def _check_reaches(self, synced: Watermark | None) -> None:
        if not self._reaches(synced):
            raise lost_writes()

    def find_last_head(self) -> bytes:
        return next((key for key, _ in self.read_run(Family.HEADS, b"", b"\xff" * 64, True, 1)), b"")

    def drop(self) -> None:
        # RocksDB closes when the last of these goes. rocksdict's `close` does no more than that, and flush one family.
        try:
            self.batch_handles.clear()
        finally:
            self.families.clear()
        if self._pinned is not None:
            self._pinned.release()

    def read_run(self, family: Family, prefix: bytes, position: bytes, reverse: bool, count: int) -> list[Row]:
        # rocksdict's bounds are unsound and its `items` stops silently at a bad block, so seek, compare and ask.
        cursor = self.families[family].iter()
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
