"""A fact as a row or a JSON object holds it, with its dates as people write them."""

from datetime import UTC, datetime
from typing import Any

from worlddb.importers.dates import end_of, read_time
from worlddb.importers.records import NeedsOption, Record, Settings, folded
from worlddb.inputs.facts import as_claim
from worlddb.inputs.values import as_metadata, as_optional_moment
from worlddb_ledger import InvalidInput, Moment

_NO_TIME = {"", "-", "n/a", "na", "null", "none"}
_NO_END = _NO_TIME | {"present", "now", "ongoing", "current"}


def read_fact(fields: dict[str, Any], settings: Settings) -> Record:
    row = folded(fields)
    if row.get("sources"):
        raise InvalidInput("A fact in a file cannot have 'sources'. Remove them, or call assert_facts.")
    row |= _interval(str(row.get("valid_from") or ""), str(row.get("valid_to") or ""), settings)
    row["metadata"] = (settings.defaults.get("metadata") or {}) | as_metadata(row.get("metadata"))
    return Record(facts=[as_claim(row)])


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
