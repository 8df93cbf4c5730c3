"""Writes files so that they survive a power loss."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def sync_path(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_logs(ledger_folder: Path) -> None:
    """The owner may not have synced its last commits yet, and nobody else may show them before that."""
    for log in ledger_folder.glob("*.log"):
        with suppress(FileNotFoundError):
            sync_path(log)


@contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path`, and its permissions, whole or not at all."""
    draft = path.with_name(draft_name or path.name + ".new")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_path(path.parent)


def folder_bytes(folder: Path) -> int:
    """Without the holes in its files."""
    total = 0
    for path in folder.rglob("*"):
        # Compaction deletes files while they are being counted.
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                total += min(status.st_size, 512 * status.st_blocks)
    return total
