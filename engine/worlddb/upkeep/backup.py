"""`backup`: copies the ledger as it stood at one commit into a new store, while writes go on."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from worlddb.core.store import Store
from worlddb.requests import Backup
from worlddb.results import Head
from worlddb_ledger import (
    FORMAT_VERSION,
    Folder,
    InvalidInput,
    Ledger,
    Reader,
    Setting,
    StoreCorrupt,
    Unavailable,
    copy_ledger,
    frozen_reader,
    sync_logs,
    sync_path,
)

T = TypeVar("T")


def backup(store: Store, request: Backup) -> Head:
    return copy_to(Path(request.folder), store.ledger.folder.path, partial(_copy_ledger, store))


def backup_unconverted(source: Path, target: Path) -> bool:
    """Copy a store of an older format as it is. Return False, and do nothing, for any other."""
    with closing(Folder(source, read_only=False)) as folder:
        if folder.version < FORMAT_VERSION:
            copy_to(target, source, partial(_copy_files, folder))
        return folder.version < FORMAT_VERSION


def check_outside(target: Path, store: Path) -> None:
    if target.resolve().is_relative_to(store.resolve()):
        raise InvalidInput(f"{target} is inside the store. Choose a folder outside it.")


def copy_to(target: Path, source: Path | None, make_copy: Callable[[Path], T]) -> T:
    """The store that `make_copy` makes appears whole or not at all. With no `source`, only its owner may read it."""
    try:
        target = target.resolve()
        if source is not None:
            check_outside(target, source)
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InvalidInput(f"{target} exists, and is not an empty folder. Choose a new one.")
        created = [folder for folder in target.parents if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-backup-", dir=target.parent) as scratch:
            copy = Path(scratch, "store")
            result = make_copy(copy)
            shutil.copymode(target if target.exists() else source or scratch, copy)
            for path in [*copy.rglob("*"), copy]:
                sync_path(path)
            copy.rename(target)
        for folder in (target, *created):
            sync_path(folder.parent)
    except OSError as error:
        raise Unavailable(
            f"Cannot write {target}: {error.strerror}. Check the permissions and free space of {target.parent}."
        ) from error
    return result


@contextmanager
def reader_to_copy(folder: Path, least_tx: int) -> Iterator[Reader]:
    """It has no commit that a power loss could take from the store."""
    with frozen_reader(folder) as reader:
        sync_logs(folder)
        if (tx := reader.last_tip().tx) < least_tx:
            raise StoreCorrupt(f"The store's files end at commit {tx}, not {least_tx}. Run verify, and export it.")
        yield reader


@contextmanager
def new_copy(folder: Path) -> Iterator[Ledger]:
    with closing(Ledger(Folder(folder, read_only=False), clock_us=lambda: 0)) as ledger:
        yield ledger
        # So that looking into an old backup erases nothing from it.
        ledger.maintain(lambda draft: draft.set_setting(Setting.UNWRITTEN_BACKUP, b"1"))


def _copy_ledger(store: Store, copy: Path) -> Head:
    with reader_to_copy(store.ledger.folder.ledger, store.tip().tx) as reader, new_copy(copy) as ledger:
        copy_ledger(reader, ledger)
        tx = reader.last_tip().tx
        return Head(tx, reader.root(tx).hex())


def _copy_files(folder: Folder, copy: Path) -> None:
    shutil.copytree(folder.ledger, copy / folder.ledger.name)
    shutil.copyfile(folder.path / "FORMAT", copy / "FORMAT")
