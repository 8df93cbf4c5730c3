"""Reads whole columns as the values that a store takes. A value that repeats is checked once."""

from collections.abc import Callable
from datetime import date, datetime
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from worlddb import limits
from worlddb.importers.dates import read_time
from worlddb.importers.vectors import as_cell_vectors, parse_vector
from worlddb.inputs.values import as_json, as_moment, as_name, as_text
from worlddb.requests import Vectors
from worlddb_ledger import InvalidInput, Moment

types = pa.types
# The years 1 and 9999.
_FIRST_US, _LAST_US = -62_135_596_800_000_000, 253_402_300_799_999_999


class BadColumn(InvalidInput):
    """No row of it could be read, so there is no one row to name or to skip."""


def plain(column: Any) -> Any:
    """The same values, in the one layout of their type that every function here knows."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "pandas.period":
        raise BadColumn("It holds pandas' periods. Convert it with .dt.to_timestamp() or .astype(str).")
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name not in ("arrow.uuid", "arrow.bool8"):
        return plain(column.storage)
    if types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if types.is_string_view(kind):
        return column.cast(pa.large_string())
    if types.is_floating(kind):
        # NaN is how pandas and NumPy mark an empty cell.
        return pc.if_else(pc.is_nan(wide := column.cast(pa.float64())), None, wide)
    if types.is_timestamp(kind) and kind.unit == "ns":
        return pc.floor_temporal(column.cast(pa.timestamp("ns")), unit="microsecond").cast(pa.timestamp("us", kind.tz))
    return column


def size_bytes(column: Any) -> int:
    """About what its values take once each row has its own."""
    if types.is_dictionary(column.type):
        return int(len(column) * column.dictionary.nbytes / max(len(column.dictionary), 1))
    return int((plain(column) if types.is_string_view(column.type) else column).nbytes)


def is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind))


def is_numbers(kind: Any) -> bool:
    """Whether each cell is a list of numbers."""
    if isinstance(kind, pa.BaseExtensionType):
        return is_numbers(kind.storage_type)
    inner = None if types.is_dictionary(kind) else getattr(kind, "value_type", None)
    return inner is not None and (types.is_floating(inner) or types.is_integer(inner) or types.is_decimal(inner))


def each(column: Any, read: Callable[[Any], Any]) -> list[Any]:
    """What `read` makes of each cell, and None for a null."""
    if column.null_count == len(column):
        return [None] * len(column)
    if types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return [None if cell is None else read(cell) for cell in column.to_pylist(maps_as_pydicts="strict")]
    encoded = column.dictionary_encode()
    distinct = [*map(read, encoded.dictionary.to_pylist()), None]
    return list(map(distinct.__getitem__, encoded.indices.fill_null(-1).to_numpy().tolist()))


def texts(column: Any) -> list[str | None]:
    if _is_clean(column, 0, limits.TEXT_CHARACTERS):
        return _listed(column)
    return each(column, partial(as_text, what="It"))


def names(column: Any) -> list[str | None]:
    """An empty string is an empty cell."""
    if types.is_integer(column.type):
        column = column.cast(pa.string())
    return _listed(column) if _is_clean(column, 1, limits.NAME_CHARACTERS) else each(column, name)


def name(cell: Any) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        # What pandas makes of whole numbers with gaps.
        cell = int(cell)
    return None if cell == "" else as_name(_builtin(cell) if not isinstance(cell, date) else cell.isoformat(), "It")


def values(column: Any) -> list[Any]:
    """As JSON's types."""
    kind = column.type
    is_finite = types.is_floating(kind) and not pc.any(pc.is_inf(column)).as_py()
    if types.is_integer(kind) or types.is_boolean(kind) or is_finite or _is_clean(column, 0, limits.TEXT_CHARACTERS):
        return _listed(column)
    return each(column, lambda cell: as_json(_builtin(cell), "It", limits.METADATA_DEPTH - 1))


def literals(column: Any) -> list[Any]:
    """As `values`, but times stay times."""
    return each(column, _builtin)


def objects(column: Any) -> list[dict[str, Any] | None]:
    """From structs, maps or JSON text."""

    def read(cell: Any) -> Any:
        try:
            fields = msgspec.json.decode(cell.strip() or "{}") if isinstance(cell, str) else _builtin(cell)
        except (msgspec.DecodeError, RecursionError):
            fields = cell
        if not isinstance(fields, dict | None):
            raise InvalidInput(f"{str(cell)[:80]!r} is not a struct, a map or a JSON object. Rename the column.")
        return as_json(fields, "It", limits.METADATA_DEPTH)

    return each(column, read)


def moments(column: Any, date_order: str | None) -> list[Moment | None]:
    """Each keeps the offset that its zone had then. With no zone it is UTC."""
    if types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    if not types.is_timestamp(column.type):
        return each(
            column,
            lambda cell: as_moment(read_time(str(cell), "The time", date_order), "The time") if cell != "" else None,
        )
    column = column.cast(pa.timestamp("us", column.type.tz))
    times = column.cast(pa.int64()).fill_null(0).to_numpy()
    if times.min(initial=0) < _FIRST_US or times.max(initial=0) > _LAST_US:
        raise InvalidInput("It is not between the years 1 and 9999. Check its unit.")
    local = pc.local_timestamp(column).cast(pa.int64()).fill_null(0).to_numpy()
    found: list[Moment | None] = list(map(Moment, times.tolist(), ((local - times) // 1_000_000).tolist()))
    for row in np.flatnonzero(column.is_null().to_numpy(zero_copy_only=False)).tolist():
        found[row] = None
    return found


def vectors(column: Any) -> tuple[Vectors, NDArray[np.bool_]]:
    """A matrix with a row for each cell that is not null, and which those are."""
    if is_text(column.type):
        column = pa.array(each(column, parse_vector), pa.list_(pa.float32()))
    is_given = column.is_valid().to_numpy(zero_copy_only=False)
    if not is_given.any():
        return np.empty((0, 0), np.float32), is_given
    if not is_numbers(column.type):
        raise BadColumn(f"It holds {column.type}, and a vector is a list of numbers. Convert it, or rename it.")
    lengths = pc.list_value_length(column).drop_null().to_numpy()
    if (lengths != lengths[0]).any():
        raise InvalidInput("Its vectors differ in length.")
    if (flat := column.flatten()).null_count:
        raise InvalidInput("The vector holds a null. Check the model that made it.")
    matrix = flat.cast(pa.float32(), safe=False).to_numpy().reshape(len(lengths), lengths[0])
    if not 0 < lengths[0] <= limits.DIMENSIONS or not np.isfinite(np.vecdot(matrix, matrix)).all():
        as_cell_vectors(matrix)
    return matrix, is_given


def _is_clean(column: Any, least: int, most: int) -> bool:
    """Whether it is text that needs no look at each cell. No text has fewer bytes than characters."""
    if not is_text(column.type) or column.null_count == len(column):
        return False
    lengths = pc.min_max(pc.binary_length(column)).as_py()
    return least <= lengths["min"] <= lengths["max"] <= most and not pc.any(pc.match_substring(column, "\0")).as_py()


def _listed(column: Any) -> list[Any]:
    # NumPy would turn integers with gaps into floats.
    is_quick = is_text(column.type) or not column.null_count
    cells: list[Any] = column.to_numpy(zero_copy_only=False).tolist() if is_quick else column.to_pylist()
    return cells


def _builtin(cell: Any) -> Any:
    """Decimals, UUIDs and durations become text, and bytes base64."""
    return msgspec.to_builtins(cell, builtin_types=(datetime, date), str_keys=True, enc_hook=str)
