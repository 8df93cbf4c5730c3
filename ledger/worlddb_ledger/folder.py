"""The store's folder: what marks it as a store, its format version, and the lock that makes one process its owner."""

import errno
import fcntl
import os
import shutil
import weakref
from pathlib import Path

import msgspec

from worlddb_ledger.errors import InvalidInput, StoreCorrupt, StoreLocked, Unavailable
from worlddb_ledger.system.files import replacing, sync_path

FORMAT_VERSION = 2
_OLDEST_VERSION = 1

_MARKER = "FORMAT"
_UNFINISHED_MARKER = "FORMAT.new"
_LOCK = "LOCK"
# What file systems and file managers leave in a folder that is otherwise empty.
_LITTER = {".DS_Store", "lost+found"}


class _Marker(msgspec.Struct):
    worlddb_format: int


class Folder:
    """Refuses what is not a store of a known format before touching it, and then locks it unless `read_only`."""

    def __init__(self, path: Path, *, read_only: bool) -> None:
        self.path, self.read_only = path.absolute(), read_only
        self.ledger = self.path / "ledger"
        self.index = self.path / "index"
        self.scratch = self.path / "migrating"
        # A migration's finished copy, until it has taken the old ledger's place.
        self.next_ledger = self.path / "ledger.next"
        self.version = FORMAT_VERSION
        self._lock: int | None = None
        if any("\ud800" <= character <= "\udfff" for character in str(self.path)):
            raise InvalidInput(f"The path {str(self.path)!r} is not UTF-8, which RocksDB needs. Choose another.")
        try:
            self.is_new = self._inspect()
            if read_only and self.is_new:
                raise InvalidInput(f"There is no store at {path}. Check the path, or write to it first.")
            if not read_only:
                self._own()
            elif self.version < FORMAT_VERSION or self.next_ledger.exists():
                raise InvalidInput(
                    f"{path} has an older format. Open it once for writing, or run worlddb migrate on it, which "
                    "converts it. worlddb backup copies it as it is."
                )
        except OSError as error:
            self.close()
            raise Unavailable(f"Cannot use {path}: {error.strerror}. Check its permissions and free space.") from error
        except BaseException:
            self.close()
            raise

    def finish_creating(self) -> None:
        """Called once the ledger exists, so that a marked store with no ledger is known to be damaged."""
        (self.path / _UNFINISHED_MARKER).replace(self.path / _MARKER)
        sync_path(self.path)
        sync_path(self.path.parent)

    def offer_scratch(self) -> None:
        """In a store of the current format, the ledger made there takes the old one's place at the next open."""
        (self.scratch / self.ledger.name).rename(self.next_ledger)
        shutil.rmtree(self.scratch)
        sync_path(self.path)

    def take_next_ledger(self) -> None:
        """Raising the version is the one step at which a migration takes effect."""
        if self.version < FORMAT_VERSION:
            with replacing(self.path / _MARKER) as file:
                file.write(msgspec.json.encode(_Marker(FORMAT_VERSION)))
            self.version = FORMAT_VERSION
        self._finish_migrating()

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _inspect(self) -> bool:
        """Return whether the store has yet to be created."""
        if not self.path.exists():
            return True
        if not self.path.is_dir():
            raise InvalidInput(f"{self.path} is a file, and a store is a folder. Choose another path.")
        names = {entry.name for entry in self.path.iterdir()} - _LITTER
        if _MARKER in names:
            self.version = self._read_version()
            return False
        if names <= {_LOCK} or _UNFINISHED_MARKER in names:
            return True
        raise InvalidInput(f"{self.path} is not a WorldDB store and is not empty. Choose a new or empty folder.")

    def _read_version(self) -> int:
        """Refuses a version that is newer, or that no migration leads on from."""
        marker = self.path / _MARKER
        try:
            version = msgspec.json.decode(marker.read_bytes(), type=_Marker).worlddb_format
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StoreCorrupt(f"{marker} does not name a WorldDB format. Restore it from a backup.") from error
        if not _OLDEST_VERSION <= version <= FORMAT_VERSION:
            current = FORMAT_VERSION
            remedy = "Upgrade WorldDB to open it." if version > current else f"Restore {marker} from a backup."
            raise InvalidInput(
                f"{self.path} has format version {version}, and this WorldDB reads version {current}. {remedy}"
            )
        return version

    def _finish_migrating(self) -> None:
        """Each step may be repeated after a crash."""
        old = self.path / "ledger.old"
        if self.next_ledger.exists():
            shutil.rmtree(self.index, ignore_errors=True)
            if self.ledger.exists():
                self.ledger.rename(old)
                sync_path(self.path)
            self.next_ledger.rename(self.ledger)
            sync_path(self.path)
        if old.exists():
            shutil.rmtree(old)
        # A standby that is promoted during a copy may still be writing there, and then deletes it too.
        try:
            shutil.rmtree(self.scratch)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                raise

    def _own(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        _locked.add(self)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise StoreLocked(
                f"{self.path} is already open for writing. Close it there, or open it with read_only=True to follow "
                "its commits. Several writing processes must all pass shared=True."
            ) from None
        # Another process may have created the store since it was inspected.
        self.is_new = not (self.path / _MARKER).exists()
        if self.is_new:
            (self.path / _UNFINISHED_MARKER).write_bytes(msgspec.json.encode(_Marker(FORMAT_VERSION)))
            sync_path(self.path / _UNFINISHED_MARKER)
            sync_path(self.path)
        else:
            self.version = self._read_version()
            if self.version == FORMAT_VERSION:
                self._finish_migrating()


_locked: weakref.WeakSet[Folder] = weakref.WeakSet()


def _release_inherited_locks() -> None:
    # A child's copy of the descriptor would keep the store locked after its parent has gone.
    for folder in _locked:
        folder.close()


os.register_at_fork(after_in_child=_release_inherited_locks)
