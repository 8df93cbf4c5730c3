"""How far the ledger is known to have been synced, which tells damage from what a power loss leaves behind."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from worlddb_ledger.system.files import sync_path

_NAME = "SYNCED"


class Watermark(NamedTuple):
    """A lower bound: it is written after each sync, and may itself be lost, but is never ahead of the disk."""

    # RocksDB's count of keys written, which also covers what is written between commits.
    sequence: int
    # The key of the last commit's head, or nothing.
    head: bytes

    @classmethod
    def read(cls, folder: Path) -> "Watermark | None":
        """None if it is missing, as in a backup, or damaged."""
        try:
            data = (folder / _NAME).read_bytes()
        except FileNotFoundError:
            return None
        if len(data) < 13 or data[:4] != zlib.crc32(data[4:]).to_bytes(4):
            return None
        return cls(int.from_bytes(data[4:12]), data[13 : 13 + data[12]])

    def note(self, folder: Path) -> None:
        # The commit is durable whatever happens here, and an older bound is still a bound.
        with suppress(OSError):
            self._write(folder)

    def create(self, folder: Path) -> None:
        """Replace a missing or damaged one, durably."""
        (folder / _NAME).write_bytes(b"")
        self._write(folder)
        for path in (folder / _NAME, folder, folder.parent):
            sync_path(path)

    def _write(self, folder: Path) -> None:
        # In place and of one size, inside one sector: a power loss leaves the old bytes or the new.
        data = (self.sequence.to_bytes(8) + bytes([len(self.head)]) + self.head).ljust(28, b"\0")
        descriptor = os.open(f"{folder}/{_NAME}", os.O_WRONLY)
        try:
            os.write(descriptor, zlib.crc32(data).to_bytes(4) + data)
        finally:
            os.close(descriptor)
