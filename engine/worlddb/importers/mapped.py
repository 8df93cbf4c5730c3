"""JSON objects whose fields `--column` names, read as the rows of a table are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from worlddb.importers.chats import gathered, read_chat
from worlddb.importers.facts import read_fact
from worlddb.importers.headers import FACT_FIELDS, MESSAGE_FIELDS, check_spare, fold
from worlddb.importers.records import Record, Settings, attempt, folded
from worlddb_ledger import InvalidInput

_REQUIRED = ("content", "subject", "predicate", "value")


def read_mapped(values: Iterable[tuple[int, Any]], settings: Settings) -> Iterator[Record]:
    """`values` come with their lines."""
    if settings.columns.get("vector"):
        raise InvalidInput("Vectors are read from CSV and Parquet, and not from JSON. Leave out --column vector=.")
    unseen, earlier = {fold(name) for name in settings.columns.values() if name}, 0
    for count, (line, value) in enumerate(values, 1):
        place, earlier = f"Line {line}, record {count}" if line == earlier else f"Line {line}", line
        if unseen and isinstance(value, dict):
            unseen -= {*map(fold, value)}
        yield attempt(place, _read_object, value, settings)
    if earlier and unseen:
        raise InvalidInput(f"No record has the field {min(unseen)!r}. Check the name that --column gives.")


def _read_object(value: object, settings: Settings) -> Record:
    if isinstance(value, InvalidInput):
        raise value
    if not isinstance(value, dict):
        raise InvalidInput("--column names the fields of JSON objects, and this is not one. Leave the option out.")
    columns, given = settings.columns, folded(value)
    spelt = {fold(name): name for name in given}
    for field in _REQUIRED:
        if (name := columns.get(field)) and fold(name) not in spelt:
            raise InvalidInput(f"It has no field {name!r}. Give --column one of {', '.join(value)[:300]}.")
    taken = {field: spelt[fold(name)] for field, name in columns.items() if name and fold(name) in spelt}
    fields = {
        f"other_{name}" if name in columns else name: each for name, each in given.items() if name not in taken.values()
    } | {field: given[name] for field, name in taken.items()}
    is_fact = "content" not in fields and "subject" in fields
    usable = FACT_FIELDS if is_fact else MESSAGE_FIELDS
    if stray := taken.keys() - usable:
        raise InvalidInput(f"{min(stray)} cannot have a column: this is read as a {'fact' if is_fact else 'message'}.")
    unread = Counter[str]()
    own = gathered(fields, (*(name for name in usable if name in taken or name not in columns), "metadata"), unread)
    check_spare(fields, {*usable} - {*own, *columns})
    record = (read_fact if is_fact else read_chat)(own, settings)
    record.unread += unread
    return record
