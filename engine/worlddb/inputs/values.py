"""Checks single arguments: text, names, paths, times, counts, metadata and vectors."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from worlddb import limits
from worlddb.inputs.tables import is_array, is_missing, plain_rows
from worlddb.limits import check_limit
from worlddb.results import Receipt
from worlddb_kernels.mirrored import mirrored
from worlddb_ledger import DEFAULT_SPACE, InvalidInput, Moment

Time = datetime | date | str
WorldPath = str | tuple[str, ...]

# Below this, float32 has too few digits left to scale a vector to length 1.
_LEAST_SQUARE = np.finfo(np.float32).smallest_normal
_FLOAT32, _SAFE_SQUARE = np.dtype(np.float32), 1e38
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_ID = re.compile("[0-9a-fA-F]{64}")
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?")


def clean_text(text: str) -> str:
    """Replace what UTF-8 or a C string cannot hold, half a surrogate pair or a NUL, with U+FFFD."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def as_text(value: object, what: str, limit: int = limits.TEXT_CHARACTERS) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{what} must be a string, not {type(value).__name__}.")
    if len(value) > limit:
        check_limit(len(value), limit, f"Characters in {what}", "Split or shorten it.")
    return clean_text(str.__str__(value))


def as_name(value: object, what: str) -> str:
    """A key, speaker, session or the like. It is never altered, or two names could become one."""
    if type(value) is str and 0 < len(value) <= limits.NAME_CHARACTERS and value.isprintable():
        return value
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        check_limit(int(value).bit_length(), 3 * limits.NAME_CHARACTERS, f"Bits in {what}", "Shorten it.")
        value = str(value)
    name = as_text(value, what, limits.NAME_CHARACTERS)
    if name != value:
        raise InvalidInput(f"{what} {value!r} holds a NUL or half a surrogate pair. Remove it.")
    if not name:
        raise InvalidInput(f"{what} is empty. Give it a value.")
    return name


def as_optional_name(value: object, what: str) -> str | None:
    return None if value is None else as_name(value, what)


def as_id(value: object, what: str = "An id") -> str:
    """A node or an entity stands for its id."""
    value = getattr(value, "id", value)
    if not isinstance(value, str) or not _ID.fullmatch(value):
        _check_not_receipt(value, what)
        raise InvalidInput(f"{what} is 64 hexadecimal digits, as WorldDB gave it, not {str(value)[:80]!r}.")
    return value.lower()


def _check_not_receipt(value: object, what: str) -> None:
    if isinstance(value, Receipt):
        raise InvalidInput(f"{what} cannot be a Receipt. Pass its .ids, or .ids[0] where one id is wanted.")


def as_path(path: object) -> tuple[str, ...]:
    if isinstance(path, str):
        # Too short to pass a limit, and nothing in it needs a closer look.
        is_plain = type(path) is str and len(path) <= limits.PATH_SEGMENTS and path.isprintable()
        path = path.split("/") if path else []
        if is_plain and "" not in path:
            return tuple(path)
    if not isinstance(path, tuple | list):
        raise InvalidInput(f"A world's path is a string such as 'a/b', or a tuple, not {type(path).__name__}.")
    check_limit(len(path), limits.PATH_SEGMENTS, "Segments in the path", "Nest less deeply.")
    if any(isinstance(segment, str) and not segment for segment in path):
        raise InvalidInput("The world's path has an empty segment. Remove the leading, trailing or doubled slash.")
    return tuple(as_name(segment, "A path segment") for segment in path)


def show_path(path: tuple[str, ...]) -> WorldPath:
    """The form that `Database.world` takes: a string, unless a segment holds a slash."""
    return path if "/" in "".join(path) else "/".join(path)


def as_scalar(value: object, what: str) -> object:
    """Return Python's own value for one of NumPy's or pandas'. Times keep their microseconds."""
    if is_missing(value):
        raise InvalidInput(f"{what} is {value}, which marks a missing value. Give a value, or None.")
    if isinstance(value, np.datetime64):
        # NumPy gives a bare number for nanoseconds, and for a year that Python lacks.
        is_fine = np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as")
        time = (value.astype("datetime64[us]") if is_fine else value).item()
    elif isinstance(value, datetime) and type(value) is not datetime:
        time = None
        if 1 <= value.year <= 9999:
            clock = (value.hour, value.minute, value.second, value.microsecond)
            time = datetime(value.year, value.month, value.day, *clock, value.tzinfo, fold=value.fold)
    else:
        return value.item() if isinstance(value, np.generic) and not isinstance(value, np.timedelta64) else value
    if not isinstance(time, date):
        raise InvalidInput(f"{what} is not between the years 1 and 9999. Check its unit.")
    return time


def as_moment(value: object, what: str) -> Moment:
    if type(value) not in (str, datetime):
        value = as_scalar(value, what)
    if isinstance(value, datetime):
        return _moment_of(value, what)
    if isinstance(value, date):
        return Moment.of(datetime(value.year, value.month, value.day))
    advice = "Use a datetime, a date, or ISO 8601 text such as 2026-06-08 or 2026-06-08T09:00+02:00."
    if type(value) in (int, float):
        raise InvalidInput(
            f"{what} cannot be {type(value).__name__}, since a bare number has no unit. For seconds since 1970 use "
            f"datetime.fromtimestamp(n, UTC), and for nanoseconds numpy.datetime64(n, 'ns'). {advice}"
        )
    if not isinstance(value, str):
        raise InvalidInput(f"{what} cannot be {type(value).__name__}. {advice}")
    text = value.strip().upper()
    try:
        if partial := _YEAR_OR_MONTH.fullmatch(text):
            return Moment.of(datetime(int(partial[1]), int(partial[2] or 1), 1))
        return _moment_of(datetime.fromisoformat(text), what)
    except ValueError as error:
        cause = "" if "isoformat" in str(error) else f" ({error})"
        raise InvalidInput(f"{what} {value[:80]!r} is not a time{cause}. {advice}") from None


def _moment_of(time: datetime, what: str) -> Moment:
    """An export has offsets in whole minutes, and none of those could show a time that is further out."""
    if time.year in (1, 9999) and abs(time.utcoffset() or timedelta()) > timedelta(hours=23, minutes=59):
        raise InvalidInput(f"{what} has an offset of almost a whole day. Check its zone.")
    return Moment.of(time)


def as_optional_moment(value: object, what: str) -> Moment | None:
    return None if value is None else as_moment(value, what)


def as_count(value: object, what: str, limit: int = limits.RESULTS, least: int = 1) -> int:
    if type(value) is int and least <= value <= limit:
        return value
    if isinstance(value, int) and value.bit_length() > 64:
        raise InvalidInput(f"{what} has more than 64 bits, and its limit is {limit:,}. Ask for less.")
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, int | np.integer) or value < least:
        raise InvalidInput(f"{what} must be a whole number of at least {least}, not {value!r}.")
    check_limit(int(value), limit, what, "Ask for less.")
    return int(value)


def as_batch(items: object, what: str) -> list[object]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping):
        _check_not_receipt(items, what)
        raise InvalidInput(f"{what} must be a list, not {type(items).__name__}.")
    batch = list(islice(plain_rows(items), limits.BATCH_ITEMS + 1))
    check_limit(len(batch), limits.BATCH_ITEMS, f"Items in {what}", "Split them over several calls.")
    return batch


def as_one_or_more(items: object, what: str) -> list[object]:
    """A string, or anything else that is no collection, is one item."""
    return as_batch(items, what) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def as_metadata(value: object) -> dict[str, Any]:
    if value is None:
        return {}
    if type(value) is dict and _is_flat(value):
        metadata: dict[str, Any] = value.copy()
    elif isinstance(value, Mapping):
        metadata = as_json(value, "metadata", limits.METADATA_DEPTH)
    else:
        raise InvalidInput(f"metadata must be a dict, not {type(value).__name__}.")
    check_limit(len(msgspec.json.encode(metadata)), limits.METADATA_BYTES, "Bytes of metadata", "Move it to the text.")
    return metadata


def _is_flat(fields: dict[Any, Any]) -> bool:
    """Whether it holds only scalars that `as_json` would leave as they are, as most metadata does."""
    for name, value in fields.items():
        if type(name) is not str or not name.isprintable():
            return False
        kind = type(value)
        if kind is str:
            is_kept = value.isprintable()
        elif kind is int:
            is_kept = -(2**63) <= value < 2**64
        else:
            is_kept = kind is bool or value is None or (kind is float and math.isfinite(value))
        if not is_kept:
            return False
    return True


def as_json(value: object, what: str, depth: int) -> Any:
    """Return a copy made of JSON's types alone. Dates become ISO 8601 text."""
    if isinstance(value, str):
        return clean_text(str.__str__(value))
    if type(value) not in (int, float, bool, dict, list):
        value = list(plain_rows(value)) if is_array(value) and isinstance(value, Iterable) else as_scalar(value, what)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise InvalidInput(f"{what} is an integer of more than 64 bits. Pass it as a string.")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput(f"{what} is {value}. Use a finite number, or None.")
        return float(value)
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, Mapping | list | tuple):
        raise InvalidInput(f"{what} is of type {type(value).__name__}, which JSON cannot hold. Convert it first.")
    if depth == 0:
        raise InvalidInput(f"{what[:80]} is nested past the limit. Flatten it.")
    if not isinstance(value, Mapping):
        return [as_json(item, what, depth - 1) for item in value]
    fields = {as_text(k, f"A key of {what}"): as_json(v, f"{what}.{k}"[:200], depth - 1) for k, v in value.items()}
    if len(fields) < len(value):
        raise InvalidInput(f"{what} has two keys that differ only in a NUL or half a surrogate pair. Rename one.")
    return fields


def _is_tensor(value: object) -> bool:
    return hasattr(value, "requires_grad") and hasattr(value, "detach")


def _exportable(tensor: Any) -> Any:
    """torch exports nothing that needs a gradient, and NumPy has no bfloat16."""
    return tensor.detach().float() if tensor.is_floating_point() else tensor


def as_array(value: Any) -> NDArray[Any]:
    """Another library's array comes through DLPack, and is copied from the device that it is on."""
    if _is_tensor(value):
        return np.from_dlpack(_exportable(value).cpu())
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return np.from_dlpack(value, device="cpu")
    array = np.asarray(value)
    # A data frame's column holds each vector as an object.
    return np.array(array.tolist()) if array.dtype == object else array


def as_vectors(value: ArrayLike, what: str, *, is_query: bool = True) -> NDArray[np.float32]:
    """Return a float32 matrix of one row a vector. A flat list is one vector."""
    # What nearly every search passes. Anything doubtful goes the long way, which says what is wrong.
    if type(value) is np.ndarray and value.dtype == _FLOAT32 and value.ndim in (1, 2):
        is_small = 0 < value.size <= limits.DIMENSIONS
        if is_small and np.vdot(value, value) < _SAFE_SQUARE:
            return value.copy() if value.ndim == 2 else value[None].copy()
    try:
        original = _exportable(value) if _is_tensor(value) else value
        given = as_array(original)
        with np.errstate(over="ignore"):
            matrix = np.array(given.astype(np.float32, casting="same_kind", copy=False), order="C", ndmin=2)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise InvalidInput(f"{what} must be an array of numbers with rows of one length: {error}") from None
    if given.ndim not in (1, 2) or matrix.shape[1] == 0:
        raise InvalidInput(f"{what} has the shape {given.shape}. Pass one row of numbers for each vector.")
    check_limit(matrix.shape[1], limits.DIMENSIONS, f"Dimensions of {what}", "Use a smaller model.")
    squares = np.einsum("ij,ij->i", matrix, matrix)
    if not (usable := squares < np.inf).all():
        row = int(np.argmin(usable))
        too_large = "is too large for its length to be measured in float32"
        cause = too_large if np.isfinite(matrix[row]).all() else "holds a NaN or an infinite value"
        raise InvalidInput(f"Row {row} of {what} {cause}. Check the model that made it.")
    return mirrored(matrix, original) if is_query else matrix


def check_directions(vectors: NDArray[np.float32], what: str) -> None:
    """Raise unless each row can be scaled to length 1."""
    if len(vectors) == 1 and np.vdot(vectors, vectors) >= 2 * _LEAST_SQUARE:
        return
    if (is_short := np.vecdot(vectors, vectors) < _LEAST_SQUARE).any():
        row, too_small = int(is_short.argmax()), "is too small for its length to be measured in float32"
        cause = too_small if vectors[row].any() else "is all zeros, so it has no direction"
        raise InvalidInput(f"Row {row} of {what} {cause}. Check the model that made it.")


def as_vectors_by_space(value: ArrayLike | Mapping[str, ArrayLike], what: str) -> dict[str, NDArray[np.float32]]:
    """A bare array is for the default space. These are to be stored, so they keep no device's array alive."""
    if not isinstance(value, Mapping):
        return {DEFAULT_SPACE: as_vectors(value, what, is_query=False)}
    check_limit(len(value), limits.SPACES + 1, f"Spaces in {what}", "Give a dict from each space's name to its array.")
    return {
        as_name(name, "A space's name"): as_vectors(rows, f"{what}[{name!r}]", is_query=False)
        for name, rows in value.items()
    }


def as_one_vector(value: ArrayLike | None, remedy: str = "Give one.") -> NDArray[np.float32] | None:
    """Return an optional `vector` argument as a matrix of one row."""
    if value is None:
        return None
    rows = as_vectors(value, "vector")
    if len(rows) != 1:
        raise InvalidInput(f"vector has {len(rows)} rows. {remedy}")
    return rows
