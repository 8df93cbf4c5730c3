"""Streams the values of a JSON file: its lines, or the items of its array."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from worlddb import limits
from worlddb.importers.lines import check_text, lines_of
from worlddb_ledger import InvalidInput

_CHUNK = 2**18
_SPACE = re.compile(r"\s*")
# The arrays that are streamed, where Mem0 and the MCP memory server wrap their records in an object.
_WRAPPED = ("results", "relations", "entities")
# An array, such a wrapper, or an object that goes on over several lines.
_DOCUMENT = re.compile(
    rf'\s*(?:\[|\{{\s*"(?:{"|".join(_WRAPPED)}|count|next)"|\{{(?:.*[\[{{])?[ \t]*\n|\{{.*,[ \t]*\n(?!\{{))',
    re.IGNORECASE,
)
# Python's decoder, unlike faster ones, takes half a surrogate pair, which a message cut short can hold.
_decoder = json.JSONDecoder(strict=False)


def json_values(file: TextIO, opening: str, line: int) -> Iterator[tuple[int, Any]]:
    """Yield each value and its line. A line that cannot be read has the `InvalidInput` for its value."""
    if _DOCUMENT.match(opening):
        yield from _Document(file, line).values()
        return
    for number, text in lines_of(file, line):
        if text := text.strip():
            try:
                with _explained(whole_lines=True):
                    value = _decoder.decode(check_text(text))
            except InvalidInput as error:
                value = error
            yield number, value


@contextmanager
def _explained(whole_lines: bool) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        where = f"at column {error.colno}" if whole_lines else f"at {error.doc[error.pos : error.pos + 40]!r}"
        remedy = "Correct it or, if the file is notes, give --format text."
        raise InvalidInput(f"This is not valid JSON: {cause[0].lower()}{cause[1:]} {where}. {remedy}") from None
    except RecursionError:
        raise InvalidInput("Its nesting is too deep to read. Simplify it.") from None
    except InvalidInput:
        raise
    except ValueError:
        raise InvalidInput("It has a number too long to read. Put it in quotes.") from None


class _Document:
    """Holds one item at a time. A fault of syntax ends the reading, since the next item cannot be found."""

    def __init__(self, file: TextIO, line: int) -> None:
        self._file, self._line, self._text, self._at = file, line, "", 0

    def values(self) -> Iterator[tuple[int, Any]]:
        try:
            with _explained(whole_lines=False):
                while mark := self._peek():
                    if mark == "[":
                        yield from self._items()
                    else:
                        yield from self._object() if mark == "{" else [(self._line, self._value())]
        except InvalidInput as error:
            raise InvalidInput(f"Line {self._line}: {error}") from None

    def _items(self) -> Iterator[tuple[int, Any]]:
        for _ in self._members("]"):
            yield self._line, self._value()

    def _object(self) -> Iterator[tuple[int, Any]]:
        line, fields, has_results = self._line, {}, False
        for _ in self._members("}"):
            name = str(self._value())
            self._take(":")
            if name.lower() in _WRAPPED and self._peek() == "[":
                has_results = True
                yield from self._items()
            else:
                fields[name] = self._value()
        # Beside the records, a count or a link to the next page is all that may be passed over.
        if not has_results or any(name.lower() not in ("count", "next", "previous") for name in fields):
            yield line, fields

    def _members(self, closing: str) -> Iterator[None]:
        self._move(self._at + 1)
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._take(",")
        self._move(self._at + 1)

    def _take(self, mark: str) -> None:
        if (found := self._peek()) != mark:
            cause = f"{found!r} stands where {mark!r} should" if found else "the file is cut short"
            raise InvalidInput(f"This is not valid JSON: {cause}. Correct it, or export it again.")
        self._move(self._at + 1)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # The end of what has been read may fall inside a string, a word or an escape.
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if may_be_cut and self._read():
                    continue
                self._move(error.pos)
                raise
            if not isinstance(value, int | float) or end < len(self._text) - 16 or not self._read():
                self._move(end)
                return value

    def _peek(self) -> str:
        while True:
            self._move(space.end() if (space := _SPACE.match(self._text, self._at)) else self._at)
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self) -> bool:
        held = len(self._text) - self._at
        limits.check_limit(held, limits.RECORD_CHARACTERS, "Characters in one record", "Split it.")
        if more := self._file.read(min(max(held, _CHUNK), limits.RECORD_CHARACTERS + 1 - held)):
            self._text, self._at = self._text[self._at :] + check_text(more), 0
        return bool(more)
