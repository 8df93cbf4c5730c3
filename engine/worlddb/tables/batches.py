"""Makes Arrow batches from the pages that a store gives."""

from collections.abc import Iterator
from datetime import date
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Raw, Struct
from msgspec.structs import replace

from worlddb.read.select.rows import Judged, Rows
from worlddb.requests import Filter, ListRows, Run
from worlddb.results import NodeStatus
from worlddb.tables.schema import COLUMNS, TIME, VECTOR_INFO, Details, VectorInfo, can_return, column_of
from worlddb_ledger import Kind, Moment, Value

_PAGE_ROWS = 16_384
_TYPES = {bool: "boolean", int: "integer", float: "float", str: "text"}


class _Content(Struct, gc=False):
    """A node's content, with its metadata left as the JSON that it is stored as."""

    type: str
    text: str
    speaker: str | None = None
    role: str | None = None
    at: tuple[int, int] | None = None
    session: str | None = None
    key: str | None = None
    part: tuple[int, int] | None = None
    metadata: Raw = Raw(b"{}")
    subject: str | None = None
    predicate: str | None = None
    value: tuple[str, Any] | None = None
    valid_to: Moment | None = None


_CONTENTS, _JUDGED = msgspec.json.Decoder(list[_Content]), msgspec.json.Decoder(list[Judged])


def read_arrow(run: Run, wanted: Filter, with_vectors: bool) -> Any:
    """The first page is read at once, so that a bad filter is refused by the call that gave it."""
    first = next(pages := pages_of(run, wanted, with_vectors))
    schema = schema_of(first)
    return pa.RecordBatchReader.from_batches(schema, (as_batch(page, schema) for page in chain([first], pages)))


def pages_of(run: Run, wanted: Filter, with_vectors: bool) -> Iterator[Rows]:
    """All as of the first one's commit and time."""
    request = ListRows(wanted, _PAGE_ROWS, with_vectors=with_vectors)
    first: Rows = run(request)
    yield (page := first)
    while page.cursor is not None:
        yield (page := run(replace(request, cursor=page.cursor, tx=first.tx, time_us=first.time_us)))


def schema_of(page: Rows) -> Any:
    vectors = [(column_of(space.name), pa.list_(pa.float32(), space.dimensions)) for space in page.spaces]
    return pa.schema(
        [*COLUMNS.items(), *vectors], {VECTOR_INFO: msgspec.json.encode(VectorInfo(page.embedder, page.spaces))}
    )


def as_batch(page: Rows, schema: Any, *, for_export: bool = False) -> Any:
    """An export has only the rows and vectors that an import can store again as they were."""
    contents, judged = _CONTENTS.decode(page.contents), _JUDGED.decode(page.judged)
    count, homes = len(contents), np.frombuffer(page.homes, "<i8")
    metadata = [each.metadata for each in contents]
    columns: dict[str, Any] = {
        "id": _texts(page.ids.hex().encode(), np.full(count, 64)),
        "world": pa.array(map("/".join, page.worlds), pa.string()).take(homes),
        "type": [each.type for each in contents],
        "content": [each.text for each in contents],
        "speaker": [each.speaker for each in contents],
        "role": [each.role for each in contents],
        "session": [each.session for each in contents],
        "at": [each.at and each.at[0] for each in contents],
        "at_offset_s": [each.at and each.at[1] for each in contents],
        "key": [each.key for each in contents],
        "metadata": _texts(b"".join(metadata), np.fromiter(map(len, metadata), np.int64, count)),
        "recorded_at": pa.array(np.frombuffer(page.recorded_at, "<i8"), TIME),
    }
    details = {row: Details(part=each.part) for row, each in enumerate(contents) if each.part}
    for place, path in enumerate(page.worlds):
        for row in np.flatnonzero(homes == place).tolist() if "/" in "".join(path) else ():
            details.setdefault(row, Details()).path = path
    for each in judged:
        for name, cell in _cells(each, contents[each.row], details.setdefault(each.row, Details())).items():
            if name not in columns:
                columns[name] = [NodeStatus.HOLDS.value if name == "status" else None] * count
            columns[name][each.row] = cell
    columns.setdefault("status", pa.repeat(NodeStatus.HOLDS.value, count))
    if details := {row: each for row, each in details.items() if each != Details()}:
        columns["details"] = [details.get(row) and msgspec.json.encode(details[row]) for row in range(count)]
    for name, vectors in page.vectors.items():
        passages = np.frombuffer(page.passages[name], np.uint8)
        is_absent = passages != 1 if for_export else passages == 0
        mask = pa.array(is_absent) if is_absent.any() else None
        columns[column_of(name)] = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1], mask=mask)
    arrays = [columns.get(field.name) for field in schema]
    batch = pa.record_batch(
        [_array(each, field.type, count) for each, field in zip(arrays, schema, strict=True)], schema
    )
    left_out = [each.row for each in judged if not can_return(each.kind is Kind.FACT, each.status, each.is_supported)]
    if for_export and left_out:
        return batch.filter(~np.isin(np.arange(count), left_out))
    return batch


def _cells(row: Judged, content: _Content, details: Details) -> dict[str, Any]:
    """Also fills in `details`."""
    cells: dict[str, Any] = {"status": row.status.value, "retracted_at": row.retracted_at}
    form, data = content.value or ("text", content.text)
    if row.kind is Kind.ENTITY:
        details.kind = row.name
    elif row.kind is Kind.DOCUMENT:
        value = content.text if form == "json" else msgspec.json.encode(data).decode()
        details.is_apart = form == "apart"
        cells |= {"subject": content.subject, "value": value, "value_type": "json"}
    elif row.kind is Kind.FACT:
        if form == "entity":
            details.value_id, value = data, row.name or ""
        else:
            is_text = isinstance(literal := Value(form, data).literal(), str | date)
            value, form = data if is_text else msgspec.json.encode(data).decode(), _TYPES.get(type(literal), form)
        details.subject_id, details.is_single, details.is_supported = row.subject_id, row.is_single, row.is_supported
        details.end_offset_s = content.valid_to.offset_s if content.valid_to else 0
        cells |= {"subject": content.subject, "predicate": content.predicate, "value": value, "value_type": form}
        cells |= {"at": row.start, "valid_from": row.start, "valid_to": row.end, "sources": row.sources}
    return cells


def _array(cells: Any, kind: Any, count: int) -> Any:
    if cells is None or (isinstance(cells, list) and cells.count(None) == count):
        return pa.nulls(count, kind)
    return pa.array(cells, kind) if isinstance(cells, list) else cells


def _texts(joined: bytes, lengths: Any) -> Any:
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    return pa.StringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(joined))
