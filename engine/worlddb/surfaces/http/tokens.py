"""The file of tokens: a line of JSON for each, with its hash and what it may do."""

import os
import secrets
from hashlib import sha256
from pathlib import Path

import msgspec

from worlddb.inputs.values import as_path
from worlddb.remote.access import Access
from worlddb_ledger import InvalidInput


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    sha256: str
    world: str | tuple[str, ...]
    write: bool


def issue_token(file: Path, world: str, can_write: bool) -> str:
    """Return the token. Only its hash is kept."""
    as_path(world)
    token = "wdb_" + secrets.token_urlsafe(32)
    try:
        with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as lines:
            lines.seek(0)
            _read(file, earlier := lines.read())
            line = msgspec.json.encode(_Line(_hash(token), world, can_write))
            lines.write(b"\n" * (earlier[-1:] not in (b"", b"\n")) + line + b"\n")
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}. Name a file for the tokens.") from None
    return token


class Tokens:
    """The file is read again whenever it changes, so deleting a line revokes its token."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known: tuple[object, dict[str, Access]] = (None, {})
        self.access_of("")

    def access_of(self, token: str) -> Access | None:
        try:
            status = self._file.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._known[0]:
                self._known = stamp, _read(self._file, self._file.read_bytes())
        except OSError as error:
            raise InvalidInput(f"Cannot read {self._file}: {error.strerror}. Make it with worlddb token.") from None
        return self._known[1].get(_hash(token))


def _read(file: Path, data: bytes) -> dict[str, Access]:
    found = {}
    for number, text in enumerate(data.decode("utf-8-sig", "replace").split("\n"), 1):
        try:
            if text.strip():
                line = msgspec.json.decode(text, type=_Line)
                found[line.sha256.lower()] = Access(as_path(line.world), line.write)
        except (msgspec.DecodeError, InvalidInput) as error:
            raise InvalidInput(f"{file}, line {number}: {error}. Write tokens with worlddb token.") from None
    return found


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()
