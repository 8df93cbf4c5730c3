"""The rows of a CSV or TSV table, as facts or as messages. Every cell stays text."""

import csv
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TextIO

from worlddb import limits
from worlddb.importers.chats import read_chat
from worlddb.importers.dates import end_of, read_time
from worlddb.importers.headers import FACT_FIELDS, Header
from worlddb.importers.lines import check_text, lines_of
from worlddb.importers.records import TITLE, NeedsOption, Record, Settings, attempt
from worlddb.inputs.facts import as_claim
from worlddb.inputs.values import as_optional_moment
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.moments import Moment

_NO_TIME = {"", "-", "n/a", "na", "null", "none"}
_NO_END = _NO_TIME | {"present", "now", "ongoing", "current"}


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
            if any(cells):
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
    if header.fields != FACT_FIELDS:
        return read_chat(row | {"metadata": rest}, settings)
    row |= _interval(row["valid_from"] or "", row["valid_to"] or "", settings)
    return Record(facts=[as_claim(row | {"metadata": (settings.defaults.get("metadata") or {}) | rest})])


def _interval(first: str, last: str, settings: Settings) -> dict[str, object]:
    begins = None if first.lower() in _NO_TIME else read_time(first, "valid_from", settings.date_order)
    ends = None if last.lower() in _NO_END else read_time(last, "valid_to", settings.date_order)
    start, end = as_optional_moment(begins, "valid_from"), as_optional_moment(ends, "valid_to")
    if end is not None and settings.inclusive_end:
        end = as_optional_moment(ends := end_of(ends, end.to_datetime()), "valid_to")
    if end is not None and start is None and end.us <= Moment.of(datetime.now(UTC)).us:
        raise InvalidInput(f"It ends ({last}) before it starts, which with no valid_from is now. Give a valid_from.")
    if end is not None and start is not None and end.us <= start.us:
        if settings.inclusive_end is None and end.us == start.us:
            raise NeedsOption(
                f"It ends where it starts ({last}). Give --inclusive-end if an end covers its whole year, month or "
                "day, or --exclusive-end if it is the first moment at which the fact no longer holds."
            )
        raise InvalidInput(f"It ends ({last}) before it starts ({first}). Correct one of them.")
    return {"valid_from": begins, "valid_to": ends}
