"""The `vector` column of a text table. Its cells travel in the metadata as bytes, until the events are stored."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from blake3 import blake3
from msgspec.structs import replace
from numpy.typing import ArrayLike

from worlddb.importers.records import Record
from worlddb.inputs.values import as_vectors
from worlddb.requests import Add, AddGroups, CheckKeys, Event, Group, Request, Run, Vectors
from worlddb_ledger import DEFAULT_SPACE, InvalidInput

_FIELD = "vector"
# As R, pandas and databases write a missing value.
_MISSING = {"", "na", "n/a", "<na>", "nan", "null", "none", "\\n"}


def parse_vector(cell: str) -> Vectors | None:
    """As JSON, NumPy, PostgreSQL or a spreadsheet writes one. None for an empty cell."""
    inner = cell.strip().strip("[](){}")
    if inner.strip().lower() in _MISSING:
        return None
    if "..." in inner:
        raise InvalidInput("The vector was cut short with ... when it was written. Save it as a list, or as Parquet.")
    try:
        # Beside semicolons, a comma is a decimal point.
        numbers = inner.replace(",", ".").split(";") if ";" in inner else inner.split("," if "," in inner else None)
        row = np.array(numbers, np.float64)
    except ValueError:
        raise InvalidInput(
            f"{cell[:60]!r} is not a list of numbers, such as [0.1, 0.2]. If it is no vector, rename the column."
        ) from None
    vector: Vectors = as_cell_vectors(row)[0]
    return vector


def as_cell_vectors(rows: ArrayLike) -> Vectors:
    """The error has no row's number, since the caller names the cell."""
    try:
        return as_vectors(rows, "the vector", is_query=False)
    except InvalidInput as error:
        raise InvalidInput(str(error).replace("Row 0 of the vector", "The vector")) from None


def read_vectors(records: Iterable[Record]) -> Iterator[Record]:
    """A table whose first `vector` is a word has no vectors, and keeps the column as metadata."""
    length: int | None = None
    for record in records:
        for place, event in enumerate(record.events):
            if not isinstance(cell := event.metadata.get(_FIELD), str) or length == 0:
                continue
            is_word = not any(mark in cell.lstrip("+-.")[:1] for mark in "[({0123456789")
            if length is None and is_word and cell.strip().lower() not in _MISSING:
                length = 0
                continue
            try:
                if (vector := parse_vector(cell)) is not None and len(vector) != (length := length or len(vector)):
                    raise InvalidInput(f"The vector has {len(vector)} dimensions, and those before it have {length}.")
            except InvalidInput as error:
                record.problem = f"Column 'vector': {error}"
            else:
                own = {} if vector is None else {_FIELD: vector.tobytes()}
                record.events[place] = replace(event, metadata=_others(event) | own)
        yield record


def has_vector(event: Event) -> bool:
    return isinstance(event.metadata.get(_FIELD), bytes)


def sending_vectors(run: Run) -> Run:
    """`run`, for requests whose events may be from `read_vectors`."""

    def send(request: Request) -> Any:
        if not isinstance(request, Add | CheckKeys) or not any(map(has_vector, request.events)):
            return run(request)
        if isinstance(request, CheckKeys):
            return run(replace(request, events=list(map(_stored, request.events))))
        groups = []
        for is_given, some in groupby(request.events, has_vector):
            events = list(some)
            rows = [np.frombuffer(event.metadata[_FIELD], np.float32) for event in events if is_given]
            groups.append(
                Group(request.world, list(map(_stored, events)), [], {DEFAULT_SPACE: np.stack(rows)} if rows else None)
            )
        return run(AddGroups(request.world, groups))

    return send


def _stored(event: Event) -> Event:
    if not has_vector(event):
        return event
    stored = replace(event, metadata=_others(event))
    if event.key is not None:
        return stored
    # A store matches a dated event by its content, and two rows may differ in their vectors alone.
    digest = blake3(repr(stored).encode() + event.metadata[_FIELD]).hexdigest(12)
    return replace(stored, key=f"import-{digest}-{event.occurrence}", occurrence=None)


def _others(event: Event) -> dict[str, Any]:
    return {name: value for name, value in event.metadata.items() if name != _FIELD}
