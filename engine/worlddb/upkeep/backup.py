"""`backup`: copies the ledger's files as they stood at one instant, while writes go on.

RocksDB's checkpoint needs the owner, and makes hard links, which share damage with the original. But its tables never
change and its logs only grow, so the files that one state of the MANIFEST names can be held open and copied at leisure.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO

from worlddb.requests import Backup
from worlddb.results import Head
from worlddb.store import Store
from worlddb_ledger.errors import InvalidInput, StoreCorrupt, Unavailable
from worlddb_ledger.files import sync_path
from worlddb_ledger.ledger import Ledger

_ATTEMPTS = 100


def backup(store: Store, request: Backup) -> Head:
    source, target = store.ledger.folder, Path(request.folder)
    try:
        target = target.resolve()
        if target.is_relative_to(source.path.resolve()):
            raise InvalidInput(f"{target} is inside the store. Choose a folder outside it.")
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InvalidInput(f"{target} exists, and is not an empty folder. Choose a new one for each backup.")
        created = [folder for folder in target.parents if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-backup-", dir=target.parent) as scratch:
            copy = Path(scratch, "store")
            (copy / source.ledger.name).mkdir(parents=True)
            acknowledged = store.tip()
            _copy_ledger(source.ledger, copy / source.ledger.name)
            shutil.copyfile(source.path / "FORMAT", copy / "FORMAT")
            head = _settle(copy, acknowledged.tx)
            shutil.copymode(target if target.exists() else source.path, copy)
            for path in [*copy.rglob("*"), copy]:
                sync_path(path)
            copy.rename(target)
        for folder in (target, *created):
            sync_path(folder.parent)
    except OSError as error:
        raise Unavailable(
            f"Cannot back up to {target}: {error.strerror}. Check the permissions and free space of {target.parent}."
        ) from error
    return head


def _copy_ledger(source: Path, target: Path) -> None:
    for _ in range(_ATTEMPTS):
        with ExitStack() as opened:
            if (held := _hold(source, opened)) is None:
                continue
            small, files = held
            for name, data in small.items():
                (target / name).write_bytes(data)
            for name, file in files.items():
                with (target / name).open("wb") as copy:
                    shutil.copyfileobj(file, copy, 1 << 20)
                if name.endswith(".log"):
                    # The copy must not show a commit that the store could still lose.
                    os.fsync(file.fileno())
            return
    raise Unavailable(f"The files in {source} changed during each attempt to copy them. Try again.")


def _hold(folder: Path, opened: ExitStack) -> tuple[dict[str, bytes], dict[str, BinaryIO]] | None:
    """Return the MANIFEST and the open files that go with it, or None if a flush or a compaction came between."""
    try:
        before, logs, files = _manifest(folder), set(folder.glob("*.log")), {}
        for path in [*logs, *folder.glob("*.sst"), *folder.glob("OPTIONS-*[0-9]"), folder / "IDENTITY"]:
            # While the MANIFEST stays the same, only files that it has done with are deleted.
            with suppress(FileNotFoundError):
                files[path.name] = opened.enter_context(path.open("rb"))
        return (before, dict(files)) if set(folder.glob("*.log")) <= logs and _manifest(folder) == before else None
    except FileNotFoundError:
        return None


def _manifest(folder: Path) -> dict[str, bytes]:
    current = (folder / "CURRENT").read_bytes()
    name = Path(os.fsdecode(current.strip())).name
    return {"CURRENT": current, name: (folder / name).read_bytes()}


def _settle(copy: Path, least_tx: int) -> Head:
    """Opening drops a commit that was half written when it was copied, and any file that is not needed."""
    with closing(Ledger(copy, clock_us=lambda: 0)) as ledger:
        tx = ledger.durable.tx
        if tx < least_tx:
            raise StoreCorrupt(f"The store's files end at commit {tx}, not {least_tx}. Run verify, and export it.")
        return Head(tx, ledger.root(tx).hex())
