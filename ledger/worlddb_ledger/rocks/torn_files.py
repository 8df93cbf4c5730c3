"""Finds where RocksDB's write-ahead logs and MANIFEST stop being whole, and cuts them there.

RocksDB stops at a bad checksum. But it steps over a run of zeros, and over a log that ends early, and applies the
batches that follow. A power loss leaves both, and the ledger would then hold a commit without the one before it.
On some garbage it loops for ever, so it is never shown a file whose framing is broken.
"""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from worlddb_ledger.system.files import sync_path

_BLOCK_BYTES = 32768
_FRAGMENT = struct.Struct("<4xHB")
_BATCH = struct.Struct("<QI")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
# One sync of the MANIFEST covers at most an edit for each family, and one for the logs.
_UNSYNCED_EDITS_MAX = 7


class _Garbled(Exception):
    """The framing is broken, and not merely cut short."""


class Tear(NamedTuple):
    """The first of `logs` is whole up to `offset`. `sequence` is the last one written before that, if any was."""

    logs: list[Path]
    offset: int
    sequence: int | None

    def cut(self) -> None:
        # Last first, so that a crash in between leaves the same gap.
        for log in reversed(self.logs):
            cut_file(log, self.offset if log == self.logs[0] else 0)


def cut_file(file: Path, length: int) -> None:
    os.truncate(file, length)
    sync_path(file)


def manifest_of(folder: Path) -> Path:
    return folder / Path((folder / "CURRENT").read_text("latin-1").strip().replace("\0", "")).name


def has_first_log(folder: Path, first_log: int, owners_folder: Path) -> bool:
    """Whether the oldest log that is needed is there.

    The one that an open makes may be numbered above `first_log`. Its MANIFEST comes next, and then its OPTIONS.
    """
    manifest = int(manifest_of(folder).name.removeprefix("MANIFEST-"))
    numbers = (file.name.removeprefix("OPTIONS-") for file in owners_folder.glob("OPTIONS-*"))
    opened = max(map(int, filter(str.isdecimal, numbers)), default=manifest)
    logs = [int(log.stem) for log in _logs_from(folder, first_log)]
    return bool(logs) and (logs[0] <= max(first_log, opened) or logs[0] + 1 == manifest)


def find_tear(folder: Path, first_log: int) -> Tear | None:
    logs = _logs_from(folder, first_log)
    reached: int | None = None
    for place, log in enumerate(logs):
        offset = 0
        with suppress(_Garbled):
            for start, end in _records(log):
                sequence, count = _BATCH.unpack(start.ljust(_BATCH.size, b"\0"))
                if count and reached is not None and sequence != reached + 1:
                    break
                reached, offset = sequence + count - 1 if count else reached, end
        if offset < log.stat().st_size:
            return Tear(logs[place:], offset, reached)
    return None


def garbled_files(folder: Path) -> dict[str, int]:
    """The name of each file whose framing is broken, and where its last whole record ends."""
    found = {}
    for log in [*folder.glob("*.log"), *folder.glob("MANIFEST-*")]:
        offset = 0
        try:
            for _, end in _records(log):
                offset = end
        except _Garbled:
            found[log.name] = offset
        except FileNotFoundError:
            # An owner deletes them as it goes.
            continue
    return found


def cuts_to_try(folder: Path) -> Iterator[dict[str, int]]:
    """The garbage alone, and then the MANIFEST's last edits too, one by one: only RocksDB checks their checksums."""
    yield (garbled := garbled_files(folder))
    manifest, ends = manifest_of(folder), []
    with suppress(_Garbled, FileNotFoundError, IsADirectoryError):
        for _, end in _records(manifest):
            ends.append(end)
    for end in reversed(ends[-_UNSYNCED_EDITS_MAX - 1 : -1]):
        yield garbled | {manifest.name: end}


@contextmanager
def as_if_cut(folder: Path, cuts: dict[str, int]) -> Iterator[Path]:
    """Yield a folder that reads like this one with the named files cut, and leave this one as it is."""
    if not cuts:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.iterdir():
            if file.name in cuts:
                with file.open("rb") as log:
                    Path(scratch, file.name).write_bytes(log.read(cuts[file.name]))
            else:
                Path(scratch, file.name).symlink_to(file.absolute())
        yield Path(scratch)


def _logs_from(folder: Path, first_log: int) -> list[Path]:
    """Logs numbered below `first_log` are left over, and RocksDB does not read them."""
    logs = (log for log in folder.glob("*.log") if log.stem.isdecimal() and int(log.stem) >= first_log)
    return sorted(logs, key=lambda log: int(log.stem))


def _records(log: Path) -> Iterator[tuple[bytes, int]]:
    """Yield the first bytes of each record, which in a batch give its sequence and size, and where it ends."""
    start: bytes | None = None
    with log.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            base, at = file.tell() - len(block), 0
            while at + _FRAGMENT.size <= len(block):
                length, kind = _FRAGMENT.unpack_from(block, at)
                body, at = at + _FRAGMENT.size, at + _FRAGMENT.size + length
                if at > _BLOCK_BYTES or kind not in ((_WHOLE, _FIRST) if start is None else (_MIDDLE, _LAST)):
                    raise _Garbled
                if at > len(block):
                    return
                start = ((start or b"") + block[body : min(at, body + _BATCH.size)])[: _BATCH.size]
                if kind in (_WHOLE, _LAST):
                    yield start, base + at
                    start = None
            if len(block) < _BLOCK_BYTES:
                # An owner may be appending, and another read would start inside a block.
                return
