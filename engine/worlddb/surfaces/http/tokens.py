"""The file of tokens: a line of JSON for each, with its hash and what it may do."""

import logging
import os
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from worlddb.inputs.values import as_name, as_path
from worlddb.remote.tenancy import Tenancy
from worlddb.upkeep.tenants.mirroring import Listed
from worlddb.upkeep.tenants.rows import TokenRow, digest, new_secret
from worlddb_ledger import Error, InvalidInput, Moment

_log = logging.getLogger("worlddb")

_POLL_S, _RETRY_S = 0.05, 1.0
# An editor may empty the file before it writes it.
_SETTLING_S = 0.01

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class _Line(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]{64}\Z")]
    world: str | tuple[str, ...]
    write: bool
    name: str = ""
    created_at: _Time | None = None
    expires_at: _Time | None = None


def issue_token(file: Path, world: str, can_write: bool, name: str = "", expires_at: datetime | None = None) -> str:
    """Return the token. Only its hash is kept."""
    as_path(world)
    token = new_secret()
    line = _Line(digest(token).hex(), world, can_write, name and as_name(name, "name"), datetime.now(UTC), expires_at)
    try:
        with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as lines:
            lines.seek(0)
            _parse(file, earlier := lines.read())
            lines.write(b"\n" * (earlier[-1:] not in (b"", b"\n")) + msgspec.json.encode(line) + b"\n")
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}. Name a file for the tokens.") from None
    return token


class TokensFile:
    """It is read again whenever it changes, so deleting a line revokes its token."""

    def __init__(self, file: Path) -> None:
        self._file, self._reloading = file, threading.Lock()
        self._stamp, self.listed = self._stamp_now(), self._read()
        # While the file cannot be read, it lists nothing.
        self.is_broken = self.is_stored = False

    def reload(self, tenancy: Tenancy) -> None:
        with self._reloading:
            while (stamp := self._stamp_now()) != self._stamp:
                time.sleep(_SETTLING_S)
                self._stamp, self.is_stored = stamp, False
                try:
                    self.listed, self.is_broken = self._read(), False
                except InvalidInput as error:
                    _log.error("%s", error)
                    self.listed, self.is_broken = {}, True
            self.is_stored = self.is_stored or tenancy.take_file(self.listed)

    def watch(self, tenancy: Tenancy, stopping: threading.Event) -> None:
        while not stopping.wait(_POLL_S):
            try:
                self.reload(tenancy)
            except Error as error:
                if not stopping.wait(_RETRY_S):
                    _log.error("The tokens of %s could not be stored, so new ones do not work: %s", self._file, error)

    def _stamp_now(self) -> tuple[int, ...]:
        try:
            status = self._file.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size

    def _read(self) -> Listed:
        try:
            return _parse(self._file, self._file.read_bytes())
        except OSError as error:
            raise InvalidInput(f"Cannot read {self._file}: {error.strerror}. Make it with worlddb token.") from None


def _parse(file: Path, data: bytes) -> Listed:
    found = {}
    for number, text in enumerate(data.decode("utf-8-sig", "replace").split("\n"), 1):
        try:
            if text.strip():
                line = msgspec.json.decode(text, type=_Line)
                created_us = Moment.of(line.created_at).us if line.created_at else 0
                expires_us = Moment.of(line.expires_at).us if line.expires_at else None
                row = TokenRow(line.name, as_path(line.world), line.write, created_us, expires_us, from_file=True)
                found[bytes.fromhex(line.sha256)] = row
        except (msgspec.DecodeError, InvalidInput) as error:
            raise InvalidInput(f"{file}, line {number}: {error}. Write tokens with worlddb token.") from None
    return found
