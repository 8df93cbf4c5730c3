"""Finds a table's header and separator, and which field each column fills."""

import csv
import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from worlddb_ledger.errors import InvalidInput

FACT_FIELDS = ("subject", "predicate", "value", "valid_from", "valid_to", "key")
MESSAGE_FIELDS = ("content", "speaker", "role", "at", "session", "key", "type")

_SEPARATORS = ",;\t|"
_HEADER_LINES = 20
# Columns that would go to the metadata unnoticed, though they most likely hold a time.
_LIKELY = {
    "valid_from": re.compile(r"(?:date_)?(?:valid_?)?(?:from|start|begin|since)(?:_?(?:date|time|year|at))?|date"),
    "valid_to": re.compile(r"(?:date_)?(?:valid_?)?(?:to|end|until)(?:_?(?:date|time|year|at))?"),
    "at": re.compile(r"time|timestamp|date|datetime|date_time|created_at|sent_at|when|ts"),
}


class Header(NamedTuple):
    separator: str
    # How many lines come before the first row, and how many of those are titles.
    lines: int
    titles: int
    # For each column, the field that it fills or else its own name.
    names: list[str]
    fields: tuple[str, ...]


def fold(name: str) -> str:
    return "_".join(name.replace("-", " ").lower().split())


def find_header(lines: list[str], columns: dict[str, str]) -> Header | None:
    """With columns given by number, the table has no header."""
    is_numbered = any(columns.values()) and all(name.isdecimal() for name in columns.values() if name)
    for place, line in enumerate(lines[:_HEADER_LINES]):
        for separator in _SEPARATORS:
            names = [fold(cell) for cell in _cells(line, separator)]
            if is_numbered:
                names = [str(number) for number in range(1, len(names) + 1)] if any(names) else []
            if len(names) > 1 and (header := _mapped(names, columns)):
                titles = sum(bool(each.strip(f'{_SEPARATORS}" \n')) for each in lines[:place])
                return Header(separator, place + (not is_numbered), titles, *header)
    return None


def apparent_columns(lines: list[str]) -> list[str] | None:
    """The first row of what looks like a table: at least two lines that divide alike, unlike sentences with commas."""
    filled = list(islice(filter(str.strip, lines), _HEADER_LINES))
    for separator in _SEPARATORS[:3]:
        rows = [_cells(line, separator) for line in filled]
        width = len(rows[-1]) if rows else 0
        alike = [row for row in rows if len(row) == width]
        if width > 1 and len(alike) >= max(2, 0.6 * len(rows)) and not any(cell[:1] == " " for cell in alike[0]):
            return next((row for row in alike if all(row)), None)
    return None


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator), [])
    return []


def _mapped(names: list[str], columns: dict[str, str]) -> tuple[list[str], tuple[str, ...]] | None:
    field_of = {fold(name): field for field, name in columns.items() if name}
    if not field_of.keys() <= set(names):
        return None
    names = [field_of.get(name) or (f"other_{name}" if name in columns else name) for name in names]
    if {*FACT_FIELDS[:3]} <= {*names}:
        fields: tuple[str, ...] = FACT_FIELDS
    elif "content" in names and {*names} & {*MESSAGE_FIELDS[1:], *field_of.values()}:
        fields = MESSAGE_FIELDS
    else:
        return None
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InvalidInput(f"The table has two columns named {name[:80]!r}. Rename one.")
        for field in fields:
            if field in _LIKELY and field not in (*names, *columns) and _LIKELY[field].fullmatch(name):
                raise InvalidInput(
                    f"The table has no column {field!r}, but has {name!r}. Give --column {field}={name} if that is it, "
                    f"or --column {field}= if there is none."
                )
    return names, fields
