"""Encodes a metadata field and its value as a key of fixed width, so that a range of values is a range of keys."""

import math
import re
import struct
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
from blake3 import blake3

from worlddb.index.arrays import Array
from worlddb_ledger import Moment

Scalar = str | int | float | bool | None

# A key is the field's hash, a letter for the type, the value, and the hash of a string too long to fit.
ORDERED_BYTES = 39
KEY_BYTES = 8 + 1 + ORDERED_BYTES + 8
FIELD_KEY = np.dtype(f"S{KEY_BYTES}")
TYPED_FIELD_BYTES = 9

_SIGN = 1 << 63
# A month, a day or a time in ISO 8601. The group has the digits that are finer than microseconds.
_TIME = re.compile(
    r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,6}(\d{0,24}))?)?(?:Z|[+-][\d:.]{2,15})?)?)?", re.A | re.I
)
_MONTH_CHARACTERS = 7


def metadata_keys(metadata: dict[str, Any]) -> set[bytes]:
    """Text that is a time has a key as an instant too, and a list of two or three numbers one as a point."""
    keys: set[bytes] = set()
    for field, value in metadata.items():
        kind = type(value)
        # Long strings seldom repeat.
        if kind is int or kind is bool or (kind is str and len(value) <= ORDERED_BYTES):
            keys.update(_common_keys(field, value))
        else:
            for name, scalar in scalars({field: value}):
                keys.update(_keys(name, scalar))
            if kind is list or kind is dict:
                keys.update(point_key(name, point) for name, point in _points(value, field))
    return keys


def scalars(value: Any, field: str | None = None) -> Iterator[tuple[str, Scalar]]:
    """A list counts as each of its items, and a nested field is named with dots."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from scalars(inner, name if field is None else f"{field}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from scalars(item, field)
    else:
        yield field or "", value


def _points(value: Any, field: str) -> Iterator[tuple[str, list[float]]]:
    if is_point(value):
        yield field, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _points(inner, f"{field}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _points(item, field)


def is_point(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (2, 3) and all(type(each) in (int, float) for each in value)


def point_key(field: str, point: list[float]) -> bytes:
    """In the order of the first coordinate. A point in a plane has NaN for its third."""
    x, y, z = (*point, math.nan)[:3]
    return _field_hash(field) + struct.pack(">cQdd", b"p", _ordered(float(x) + 0.0), y, z)


def points_of(keys: Array) -> Array:
    """Reverse `point_key`, for an array of `FIELD_KEY`."""
    packed = keys.view(np.uint8).reshape(-1, KEY_BYTES)[:, TYPED_FIELD_BYTES : TYPED_FIELD_BYTES + 24]
    words = np.ascontiguousarray(packed).view(">u8").astype(np.uint64)
    words[:, 0] ^= np.where(words[:, 0] >= _SIGN, np.uint64(_SIGN), np.uint64(2**64 - 1))
    return words.view(np.float64)


def time_key(field: str, value: Scalar) -> bytes | None:
    """Equal for the same instant in any zone, and None for what is no time. A month or a day means its start."""
    if not isinstance(value, str) or not (found := _TIME.fullmatch(value)):
        return None
    try:
        moment = Moment.of(datetime.fromisoformat(f"{value}-01" if len(value) == _MONTH_CHARACTERS else value.upper()))
    except ValueError:
        return None
    return _field_hash(field) + b"d" + (moment.us + _SIGN).to_bytes(8) + (found[1] or "").rstrip("0").encode()


def field_range(field: str) -> tuple[bytes, bytes]:
    """The first and the last key that the field can have."""
    return _field_hash(field), _field_hash(field).ljust(KEY_BYTES, b"\xff")


def field_key(field: str, value: Scalar) -> bytes:
    if isinstance(value, str):
        text = value.encode()
        if len(text) > ORDERED_BYTES:
            text = text[:ORDERED_BYTES] + blake3(text).digest(8)
        return _field_hash(field) + b"s" + text
    if value is None or isinstance(value, bool):
        return _field_hash(field) + {None: b"z", False: b"f", True: b"t"}[value]
    rounded = float(value) + 0.0
    # What rounding lost keeps integers past 2**53, such as nanosecond times, distinct and in order.
    lost = value - int(rounded) if isinstance(value, int) else 0
    return _field_hash(field) + struct.pack(">cQH", b"n", _ordered(rounded), lost + 2**15)


def _ordered(number: float) -> int:
    bits = int.from_bytes(struct.pack(">d", number))
    return bits ^ (2**64 - 1 if bits & _SIGN else _SIGN)


def _keys(field: str, value: Scalar) -> tuple[bytes, ...]:
    instant = time_key(field, value)
    return (field_key(field, value), instant) if instant else (field_key(field, value),)


_common_keys = lru_cache(maxsize=8192, typed=True)(_keys)


@lru_cache(maxsize=4096)
def _field_hash(field: str) -> bytes:
    return blake3(field.encode()).digest(8)
