"""Reads a file's lines, within the limit."""

from collections.abc import Iterator
from functools import partial
from typing import TextIO

from worlddb import limits
from worlddb_ledger import InvalidInput

NOT_TEXT = "This is not UTF-8 text. Save it as UTF-8, or unpack it if it is an archive other than ZIP."


def lines_of(file: TextIO, first: int = 1) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(partial(file.readline, limits.RECORD_CHARACTERS + 1), ""), first):
        limits.check_limit(len(line), limits.RECORD_CHARACTERS, f"Line {number}: Its characters", "Split it.")
        yield number, line


def check_text(text: str) -> str:
    """Bytes that are not UTF-8 were decoded as surrogates, so that the record which holds them can be named."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(NOT_TEXT) from None
    return text
