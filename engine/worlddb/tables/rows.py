"""Turns a batch of a table into events and facts, a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from worlddb import limits
from worlddb.importers.facts import read_fact
from worlddb.importers.records import NO_TEXT, NeedsOption, Settings
from worlddb.inputs.chat import UNSTORED_ROLES, as_role
from worlddb.inputs.facts import as_claim
from worlddb.inputs.messages import read_items
from worlddb.inputs.values import as_id, as_json, as_metadata, as_name, as_path, as_text
from worlddb.requests import Claim, EnsureEntity, Event, Path, Put, Vectors
from worlddb.results import NodeStatus
from worlddb.tables import cells
from worlddb.tables.layout import Layout
from worlddb.tables.schema import Details, can_return
from worlddb_ledger import InvalidInput, Moment

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_DETAILS, _NO_DETAILS = msgspec.json.Decoder(Details), Details()
_VALUES: dict[str | None, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    **dict.fromkeys(["boolean", "integer", "float", "json"], msgspec.json.decode),
}

WITHDRAWN = "retracted, ended or without sources"
# Text says why a row has nothing to store.
Item = Event | Claim | EnsureEntity | Put | str


class Parsed(NamedTuple):
    items: list[Item]
    # From the world that is written to.
    worlds: list[Path]
    # By space: the vectors of the rows that have one, and which rows those are.
    vectors: dict[str, tuple[Vectors, NDArray[np.bool_]]]
    # Only from a table that `to_arrow` made.
    ids: Sequence[str | None] = ()
    details: Sequence[Details] = ()


class BadCell(InvalidInput):
    def __init__(self, column: str, cause: Exception) -> None:
        super().__init__(f"column {column[:80]!r}: {cause}")
        self.is_of_one_row = not isinstance(cause, cells.BadColumn | NeedsOption)


class Columns:
    def __init__(self, batch: Any, layout: Layout, settings: Settings) -> None:
        self._batch, self._layout, self._settings, self._count = batch, layout, settings, len(batch)
        self._shared = read_items("-", **settings.defaults).events[0]

    def parse(self) -> Parsed:
        """Raises `InvalidInput` if any row is bad, without saying which."""
        layout = self._layout
        worlds = self._field("world", partial(cells.each, read=_path), ())
        vectors = {space: self._read(column, cells.vectors) for space, column in layout.spaces.items()}
        keys, metadata = self._field("key", cells.names), self._metadata()
        if layout.has_facts and not layout.is_own:
            return Parsed(list(self._claims(keys, metadata)), worlds, {})
        has_vector = np.any([np.zeros(self._count, np.bool_), *(given for _, given in vectors.values())], axis=0)
        items = self._events(keys, metadata, has_vector)
        if not layout.is_own:
            return Parsed(items, worlds, vectors)
        details = self._field("details", partial(cells.each, read=_DETAILS.decode), _NO_DETAILS)
        worlds = [own if more.path is None else as_path(more.path) for own, more in zip(worlds, details, strict=True)]
        self._restore(items, details)
        return Parsed(items, worlds, vectors, self._field("id", cells.names), details)

    def _read(self, column: str, read: Callable[[Any], T]) -> T:
        try:
            (given := self._batch.column(column)).validate(full=True)
            return read(cells.plain(given))
        except (InvalidInput, pa.ArrowException, ValueError, OverflowError, KeyError, TypeError) as error:
            raise BadCell(column, error) from None

    def _field(self, field: str, read: Callable[[Any], list[Any]], default: Any = None) -> list[Any]:
        if (column := self._layout.fields.get(field)) is None:
            return [default] * self._count
        found = self._read(column, read)
        return found if default is None or None not in found else [default if v is None else v for v in found]

    def _metadata(self) -> list[dict[str, Any]]:
        names = [as_text(name, "A column's name") for name in self._layout.metadata]
        columns = [self._read(name, cells.values) for name in self._layout.metadata]
        rows = list(map(dict, map(zip, repeat(names), zip(*columns, strict=True)))) if names else [{}] * self._count
        if "metadata" in self._layout.fields:
            own = self._field("metadata", cells.objects, {})
            if clash := next((name for name in names for fields in own if name in fields), None):
                raise BadCell(clash, InvalidInput("The row's metadata has a field of this name too. Rename one."))
            rows = [one | other for one, other in zip(own, rows, strict=True)] if names else own
        if shared := self._shared.metadata:
            rows = [shared | row for row in rows]
        if max(map(len, map(_encode, rows)), default=0) > limits.METADATA_BYTES:
            row = max(rows, key=lambda each: len(_encode(each)))
            try:
                as_metadata(row)
            except InvalidInput as error:
                raise BadCell(max(row, key=lambda name: len(_encode(row[name]))), error) from None
        return rows

    def _events(self, keys: list[str | None], metadata: list[dict[str, Any]], has_vector: Any) -> list[Item]:
        shared, texts = self._shared, self._field("content", cells.texts, "")
        roles = self._field("role", partial(cells.each, read=lambda cell: as_role(cell) if cell != "" else None))
        times = self._field("at", partial(cells.moments, date_order=self._settings.date_order), shared.at)
        if "at_offset_s" in self._layout.fields:
            offsets = self._field("at_offset_s", partial(cells.each, read=_offset), 0)
            times = [at and Moment(at.us, offset) for at, offset in zip(times, offsets, strict=True)]
        kinds = self._field("type", partial(cells.each, read=self._type), shared.type)
        speakers = self._field("speaker", cells.names, shared.speaker)
        sessions = self._field("session", cells.names, shared.session)
        items: list[Item] = list(map(Event, texts, kinds, speakers, roles, times, sessions, keys, metadata))
        if not has_vector.all() or not set(roles).isdisjoint(UNSTORED_ROLES):
            for row, (text, role) in enumerate(zip(texts, roles, strict=True)):
                if role in UNSTORED_ROLES or not (text.strip() or has_vector[row] or kinds[row] == "document"):
                    items[row] = NO_TEXT
        return items

    def _type(self, cell: Any) -> str | None:
        if cell in ("world", "session") or (cell == "entity" and not self._layout.is_own):
            raise InvalidInput(f"The type {cell!r} is reserved. To keep the column as metadata, give type no column.")
        return cells.name(cell)

    def _claims(self, keys: list[str | None], metadata: list[dict[str, Any]]) -> Iterator[Item]:
        if self._layout.is_wide:
            keys = [key and f"{key}/{self._layout.predicate}" for key in keys]
        columns = {
            "subject": self._field("subject", cells.names),
            "predicate": self._field("predicate", cells.names, self._layout.predicate),
            "value": self._field("value", cells.literals),
            "valid_from": self._field("valid_from", partial(cells.each, read=_spelt)),
            "valid_to": self._field("valid_to", partial(cells.each, read=_spelt)),
            "key": keys,
            "metadata": metadata,
        }
        for sources, *row in zip(self._sources(), *columns.values(), strict=True):
            fields = dict(zip(columns, row, strict=True))
            if self._layout.predicate is not None and fields["value"] is None:
                yield "rows with no value"
                continue
            try:
                (claim,) = read_fact(fields, self._settings).facts
            except InvalidInput as error:
                # A fact's checks name the field, but for those of its end.
                field = next((name for name in columns if name in str(error)[:30]), "valid_to")
                raise BadCell(self._layout.fields.get(field, field), error) from None
            yield msgspec.structs.replace(claim, sources=sources)

    def _sources(self) -> list[list[str]]:
        def read(cell: Any) -> list[str]:
            return [as_id(each, "A source") for each in (cell if isinstance(cell, list) else [cell])]

        return self._field("sources", partial(cells.each, read=read), [])

    def _restore(self, items: list[Item], details: list[Details]) -> None:
        """Rows of `to_arrow` that are not events have been read as such so far."""
        subjects, predicates = self._field("subject", cells.names), self._field("predicate", cells.names)
        values = self._field("value", lambda column: column.to_pylist())
        forms, sources = self._field("value_type", cells.names), self._sources()
        starts, ends = (self._field(end, partial(cells.moments, date_order=None)) for end in ("valid_from", "valid_to"))
        statuses = self._field("status", cells.names, NodeStatus.HOLDS)
        for row, (event, more, form) in enumerate(zip(items, details, forms, strict=True)):
            if not can_return(form not in (None, "json"), statuses[row], more.is_supported):
                items[row] = WITHDRAWN
                continue
            if not isinstance(event, Event) or (more is _NO_DETAILS and form is None and event.type != "entity"):
                continue
            try:
                value = _VALUES[form](values[row]) if form in _VALUES else values[row]
            except (ValueError, TypeError) as error:
                raise BadCell("value", InvalidInput(f"It is no {form}, as value_type says: {error}.")) from None
            if event.type == "entity":
                items[row] = EnsureEntity((), as_name(event.text, "content"), more.kind and as_name(more.kind, "kind"))
            elif form == "json":
                named = as_name(subjects[row], "subject"), as_json(value, "value", limits.METADATA_DEPTH)
                items[row] = Put((), *named, event.key, event.metadata, event.text if more.is_apart else None)
            elif form is not None:
                start = starts[row] and Moment(starts[row].us, event.at.offset_s if event.at else 0).to_datetime()
                end = ends[row] and Moment(ends[row].us, _offset(more.end_offset_s)).to_datetime()
                fact = {"subject": subjects[row], "predicate": predicates[row], "value": value, "sources": sources[row]}
                fact |= {"valid_from": start, "valid_to": end, "key": event.key, "metadata": event.metadata}
                items[row] = as_claim(fact)
            elif more.part is not None and 0 <= more.part[0] < more.part[1]:
                items[row] = msgspec.structs.replace(event, part=more.part)


def _path(cell: Any) -> Path:
    return as_path(cell if isinstance(cell, str | list) else cells.name(cell))


def _offset(seconds: int) -> int:
    if not isinstance(seconds, int) or abs(seconds) >= 86_400:
        raise InvalidInput(f"{seconds!r} is no offset from UTC in seconds.")
    return seconds


def _spelt(cell: Any) -> str:
    return cell.isoformat() if isinstance(cell, date) else str(cell)
