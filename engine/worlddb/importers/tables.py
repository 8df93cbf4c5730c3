"""The rows of a CSV or TSV table, as facts or as messages. Every cell stays text."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

from worlddb import limits
from worlddb.importers.chats import read_chat
from worlddb.importers.facts import read_fact
from worlddb.importers.headers import FACT_FIELDS, Header, fold
from worlddb.importers.lines import check_text, lines_of
from worlddb.importers.records import TITLE, Record, Settings, attempt
from worlddb_ledger import InvalidInput

_DATE = re.compile(r"\d{4}(?:-\d\d){0,2}|\d\d?[/.]\d\d?[/.]\d{4}")
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?", re.IGNORECASE)
_NO_VALUE = "rows with no value"


def read_table(file: TextIO, header: Header, settings: Settings) -> Iterator[Record]:
    yield Record(skipped={TITLE: header.titles})
    # The module has no setting for one reader alone.
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_CHARACTERS))
    lines = (line for _, line in islice(lines_of(file), header.lines, None))
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        line = header.lines + rows.line_num + 1
        try:
            cells = [cell.strip() for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error as error:
            fault = f"Its quotes do not pair up ({error}). Double each quote that is inside a quoted cell."
            if header.lines + rows.line_num > line:
                # The rows that the open quote swallowed cannot be told apart, so they are not skipped.
                raise InvalidInput(f"Line {line}: {fault}") from None
            yield Record(f"Line {line}", problem=fault)
        else:
            # Joined files repeat their header, and Markdown rules it off or fences it.
            if any(cell.strip("-:`") for cell in cells) and [*map(fold, cells)] != header.spelt:
                yield attempt(f"Line {line}", _read_row, cells, header, settings)


def _read_row(cells: list[str], header: Header, settings: Settings) -> Record:
    check_text("".join(cells))
    if any(cells[len(header.names) :]):
        raise InvalidInput(
            f"It has {len(cells)} cells, and the header has {len(header.names)}. "
            f"Put quotes around a cell that holds {header.separator!r}."
        )
    names = (name or f"column_{number}" for number, name in enumerate(header.names, 1))
    rest = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    row: dict[str, Any] = {field: rest.pop(field, None) for field in header.fields}
    is_fact = header.fields == FACT_FIELDS
    if (header.is_wide or settings.predicate) and _TOTAL.fullmatch(row["subject"] or "") and not row["valid_from"]:
        return Record(skipped={"rows of totals": 1})
    if header.is_wide:
        return _read_wide(row, rest, settings)
    if settings.predicate is not None:
        row["predicate"] = settings.predicate
        if row["value"] is None:
            return Record(skipped={_NO_VALUE: 1})
    # Empty cells at a row's end are often left out. So, by mistake, are others, and then a date slides into the value.
    has_slid = _DATE.fullmatch(row["value"] or "") if is_fact else row["content"] is None
    if has_slid and any(header.names[len(cells) :]):
        raise InvalidInput(
            f"It has {len(cells)} cells, and the header has {len(header.names)}. Add the missing ones, even empty."
        )
    return (read_fact if is_fact else read_chat)(row | {"metadata": rest}, settings)


def _read_wide(row: dict[str, Any], cells: dict[str, str], settings: Settings) -> Record:
    own = (
        {"predicate": name, "value": cell, "key": row["key"] and f"{row['key']}/{name}"} for name, cell in cells.items()
    )
    facts = [fact for each in own for fact in read_fact(row | each, settings).facts]
    return Record(facts=facts, skipped={_NO_VALUE: not facts})
