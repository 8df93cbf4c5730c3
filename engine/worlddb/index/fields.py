"""Encodes a metadata field and its value as a key of fixed width, so that a range of values is a range of keys."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from blake3 import blake3

Scalar = str | int | float | bool | None

# A key is the field's hash, a letter for the type, the value, and the hash of a string too long to fit.
ORDERED_BYTES = 39
KEY_BYTES = 8 + 1 + ORDERED_BYTES + 8
FIELD_KEY = np.dtype(f"S{KEY_BYTES}")
TYPED_FIELD_BYTES = 9

_SIGN = 1 << 63


def metadata_keys(metadata: dict[str, Any]) -> set[bytes]:
    """A list counts as each of its items, and a nested field is named with dots."""
    keys: set[bytes] = set()
    for field, value in metadata.items():
        kind = type(value)
        # Long strings seldom repeat.
        if kind is int or kind is bool or (kind is str and len(value) <= ORDERED_BYTES):
            keys.add(_common_key(field, value))
        else:
            keys.update(_keys(field, value))
    return keys


def field_key(field: str, value: Scalar) -> bytes:
    if isinstance(value, str):
        text = value.encode()
        if len(text) > ORDERED_BYTES:
            text = text[:ORDERED_BYTES] + blake3(text).digest(8)
        return _field_hash(field) + b"s" + text
    if value is None or isinstance(value, bool):
        return _field_hash(field) + {None: b"z", False: b"f", True: b"t"}[value]
    rounded = float(value) + 0.0
    bits = int.from_bytes(struct.pack(">d", rounded))
    # What rounding lost keeps integers past 2**53, such as nanosecond times, distinct and in order.
    lost = value - int(rounded) if isinstance(value, int) else 0
    return _field_hash(field) + struct.pack(">cQH", b"n", bits ^ (2**64 - 1 if bits & _SIGN else _SIGN), lost + 2**15)


_common_key = lru_cache(maxsize=8192, typed=True)(field_key)


def _keys(field: str, value: Any) -> Iterator[bytes]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _keys(f"{field}.{name}", inner)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(field, item)
    else:
        yield field_key(field, value)


@lru_cache(maxsize=4096)
def _field_hash(field: str) -> bytes:
    return blake3(field.encode()).digest(8)
