"""Finds a table's header and separator, and which field each column fills."""

import csv
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from worlddb.importers.records import NeedsOption
from worlddb_ledger import InvalidInput

FACT_FIELDS = ("subject", "predicate", "value", "valid_from", "valid_to", "key")
MESSAGE_FIELDS = ("content", "speaker", "role", "at", "session", "key", "type")

_SEPARATORS = ",;\t|"
# For a table of one column, whose cells need no quotes around a comma.
_NO_SEPARATOR = "\x1f"
_HEADER_LINES = 20
_NUMBERS = re.compile(r"[\[({]?\s*[-+.\d][-+.\deE]*(?:[\s,;]+[-+.\d][-+.\deE]*)+\s*[\])}]?")
# Columns that would go to the metadata unnoticed, though they most likely fill a field.
_LIKELY = {
    field: re.compile(
        rf"(?:(?:date|time|year|valid|effective)_?)?(?:{words})(?:_?(?:date|time|year|at|on))?(?:_?\(.*)?"
    )
    for field, words in {
        "valid_from": "from|start|started|starts|begin|began|since|date|year",
        "valid_to": "to|end|ended|ends|until|till",
        "at": "time|timestamp|date|created|sent|when|ts",
    }.items()
} | {
    "content": re.compile("text|body|message|document|chunk|passage|sentence|page_content"),
    "vector": re.compile(r"(?:\w+_)?(?:emb|embeddings?|vec|vectors?)"),
}


class Header(NamedTuple):
    separator: str
    # How many lines come before the first row, and how many of those are titles.
    lines: int
    titles: int
    # The header's own cells, folded.
    spelt: list[str]
    # For each column, the field that it fills or else its own name.
    names: list[str]
    fields: tuple[str, ...]

    @property
    def is_wide(self) -> bool:
        """Whether each column that fills no field is a predicate."""
        return self.fields == FACT_FIELDS and "value" not in self.names


def fold(name: str) -> str:
    return "_".join(name.replace("-", " ").lower().split())


def check_spare(
    spare: Iterable[str], unfilled: Collection[str], holds_vectors: Callable[[str], bool] = lambda _: False
) -> None:
    """Raise if a column that fills no field is most likely meant for one of those that have no column."""
    for name in spare:
        for field, pattern in _LIKELY.items():
            if field in unfilled and pattern.fullmatch(fold(name)) and (field != "vector" or holds_vectors(name)):
                raise NeedsOption(
                    f"The table has no column {field!r}, but has {name!r}. If that is it, give --column {field}={name} "
                    f"or columns={{{field!r}: {name!r}}}. If there is none, give --column {field}= or an empty name."
                )


def find_header(lines: list[str], columns: dict[str, str], predicate: str | None, is_table: bool) -> Header | None:
    """With columns given by number, the table has no header. Unless `is_table`, the lines may be notes."""
    apparent = [*map(fold, apparent_columns(lines) or ())]
    is_numbered = any(columns.values()) and all(name.isdecimal() for name in columns.values() if name)
    for place, line in enumerate(lines[:_HEADER_LINES]):
        for separator in _SEPARATORS:
            names = [fold(cell) for cell in _cells(line, separator)]
            if is_numbered:
                names = [str(number) for number in range(1, len(names) + 1)] if any(names) else []
            titles = sum(bool(each.strip(f'{_SEPARATORS}" \n')) for each in lines[:place])
            following = next(filter(str.strip, lines[place + 1 :]), "")
            # Notes may hold a list of words, or a table among their paragraphs.
            is_in_notes = titles and not columns and (line.startswith("|") or len(_cells(following, separator)) < 2)
            if len(names) < 2 or is_in_notes:
                continue
            is_header = (not titles and (is_table or f"{separator} " not in line)) or [*filter(None, names)] == apparent
            if header := _mapped(names, _cells(following, separator), columns, predicate, is_header):
                return Header(separator, place + (not is_numbered), titles, names, *header)
    return _lone_column(lines, columns, is_numbered, is_table)


def _lone_column(lines: list[str], columns: dict[str, str], is_numbered: bool, is_table: bool) -> Header | None:
    place, name = next(((place, line.strip().strip('"')) for place, line in enumerate(lines) if line.strip()), (0, ""))
    # Notes may open with the heading "Content".
    if not is_table and name != "content":
        return None
    names = ["1" if is_numbered else fold(name)]
    header = _mapped(names, [], columns, None, is_header=True)
    return Header(_NO_SEPARATOR, place + (not is_numbered), 0, names, *header) if header else None


def apparent_columns(lines: list[str]) -> list[str] | None:
    """The first row of what looks like a table: at least two lines that divide alike, unlike sentences with commas."""
    filled = list(islice(filter(str.strip, lines), _HEADER_LINES))
    for separator in _SEPARATORS:
        width = len(_cells(filled[-1], separator)) if filled else 0
        alike = [line for line in filled if len(_cells(line, separator)) == width and line.strip(f"{separator} \n")]
        if width < 2 or len(alike) < max(2, 0.6 * len(filled)) or alike[0].startswith("|"):
            continue
        names = next((row for line in alike if len(row := [*filter(None, _cells(line, separator))]) > 1), None)
        is_spaced = f"{separator} " in alike[0]
        if names and (not is_spaced or (width > 2 and all(name.strip().isidentifier() for name in names))):
            return names
    return None


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return []


def _mapped(
    names: list[str], first_row: list[str], columns: dict[str, str], predicate: str | None, is_header: bool
) -> tuple[list[str], tuple[str, ...]] | None:
    """Unless `is_header`, the word "content" may be part of a sentence, so it takes a second field to tell."""
    field_of = {fold(name): field for field, name in columns.items() if name}
    if not field_of.keys() <= set(names):
        return None
    names = [field_of.get(name) or (f"other_{name}" if name in columns else name) for name in names]
    if predicate is not None:
        if "predicate" in names:
            raise InvalidInput(
                "The table has a column of predicates. Leave out --predicate, or give --column predicate=."
            )
        names = names if "value" in names else ["value" if name == fold(predicate) else name for name in names]
        if not {"subject", "value"} <= {*names}:
            return None
    is_wide = (
        bool(columns.get("subject"))
        and {*names}.isdisjoint(("predicate", "value", "content"))
        and not any(map(str.isdecimal, field_of))
    )
    if predicate is not None or {*FACT_FIELDS[:3]} <= {*names} or (is_wide and {*names} - {*FACT_FIELDS}):
        fields: tuple[str, ...] = FACT_FIELDS
    elif "content" in names and (is_header or {*names} & {*MESSAGE_FIELDS[1:], "vector", *field_of.values()}):
        fields = MESSAGE_FIELDS
    else:
        return None
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InvalidInput(f"The table has two columns named {name[:80]!r}. Rename one.")
    cells = dict(zip(names, first_row, strict=False))
    unfilled = {*fields, *["vector"] * (fields == MESSAGE_FIELDS)} - {*names, *columns}
    check_spare(names, unfilled, lambda name: bool(_NUMBERS.fullmatch(cells.get(name, "").strip())))
    return names, fields
