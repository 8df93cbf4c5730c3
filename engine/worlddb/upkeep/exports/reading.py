"""Reads an export a commit at a time, and notices a file that is cut off or out of order."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

import msgspec

from worlddb.upkeep.exports.lines import VERSION, CommitLine, EntryLine, Footer, Header, Line
from worlddb_ledger import InvalidInput, Rejected

# Room for the longest text, with a vector of the largest size for each of its passages.
LINE_BYTES = 256 * 2**20

_LINE: msgspec.json.Decoder[Line] = msgspec.json.Decoder(Line)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_AGAIN = "Copy or export the file again."


class _Version(msgspec.Struct):
    worlddb_export: object


class CommitLines(NamedTuple):
    """A commit, and its lines with their numbers."""

    commit: CommitLine
    lines: list[tuple[int, EntryLine]]


def is_header(line: bytes) -> bool:
    """Whether a file that begins with this line is an export, of any version."""
    try:
        msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=_Version)
    except _UNREADABLE:
        return False
    return True


@contextmanager
def naming(number: int) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, Rejected) as error:
        raise type(error)(f"Line {number}: {error}") from None


class ExportReader:
    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self._lines = _numbered(file)
        number, line = next(self._lines, (1, b""))
        with naming(number):
            self.header = _read_header(line)

    def __iter__(self) -> Iterator[CommitLines]:
        batch: CommitLines | None = None
        number = 1
        for count, (number, text) in enumerate(self._lines):
            try:
                line = _LINE.decode(text)
            except _UNREADABLE as error:
                raise InvalidInput(f"Line {number}: It is damaged or cut off ({error}). {_AGAIN}") from None
            if isinstance(line, Footer):
                self._check_end(number, line, count)
                if batch is not None:
                    yield batch
                return
            if isinstance(line, CommitLine):
                if batch is not None:
                    if line.recorded_at <= batch.commit.recorded_at:
                        raise InvalidInput(f"Line {number}: This commit is not later than the one before. {_AGAIN}")
                    yield batch
                batch = CommitLines(line, [])
            elif batch is None:
                raise InvalidInput(f"Line {number}: It comes before the first commit. {_AGAIN}")
            else:
                batch.lines.append((number, line))
        raise InvalidInput(f"Line {number}: The file ends here with no footer, so it is cut off. {_AGAIN}")

    def _check_end(self, number: int, footer: Footer, count: int) -> None:
        if footer.lines != count:
            raise InvalidInput(f"Line {number}: The footer counts {footer.lines:,} lines, not {count:,}. {_AGAIN}")
        if (extra := next(self._lines, None)) is not None:
            raise InvalidInput(f"Line {extra[0]}: It follows the footer. Keep each export in a file of its own.")


def _numbered(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(iter(partial(file.readline, LINE_BYTES + 1), b""), 1):
        if len(line) > LINE_BYTES:
            raise InvalidInput(f"Line {number}: It is longer than the limit of {LINE_BYTES:,} bytes. {_AGAIN}")
        if text := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, text


def _read_header(line: bytes) -> Header:
    if not is_header(line):
        raise InvalidInput(
            "This is not the header of an export, which is JSON Lines in UTF-8. Pass a file as export wrote it; "
            "worlddb import reads files of messages."
        )
    if (version := msgspec.json.decode(line, type=_Version).worlddb_export) != VERSION:
        raise InvalidInput(
            f"The export has format version {version!r:.20}, and this WorldDB reads version {VERSION}. Upgrade WorldDB."
        )
    try:
        return msgspec.json.decode(line, type=Header)
    except _UNREADABLE as error:
        raise InvalidInput(f"The header is damaged ({error}). {_AGAIN}") from None
