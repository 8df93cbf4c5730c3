"""What becomes of the fields that a reader has no use for: they are kept in the metadata, or counted."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from worlddb.inputs.values import as_metadata
from worlddb_ledger import InvalidInput

# Each message of a conversation gets a copy, so an image or a list of tools is not kept.
_KEPT_BYTES = 4_096
_ALL_KEPT_BYTES = 16_384
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


@lru_cache(maxsize=1024)
def snake(name: str) -> str:
    return _HUMP.sub("_", name.strip()).lower()


def bare(name: str) -> str:
    """The form in which `userId`, `user_id` and `USERID` are one name."""
    return name.strip().lower().replace("_", "")


def others(value: object, used: Collection[str] | type[msgspec.Struct]) -> dict[str, Any]:
    """The fields that hold something, and are not among those used."""
    known = _bare_names(used if isinstance(used, type) else tuple(used))
    fields = value.items() if isinstance(value, dict) else ()
    return {name: each for name, each in fields if bare(name) not in known and each not in (None, "", [], {})}


def counted(fields: Collection[str], prefix: str = "") -> Counter[str]:
    return Counter(prefix + name[:80] for name in fields)


def kept(fields: Mapping[str, Any], unread: Counter[str]) -> dict[str, Any]:
    """Return the fields that metadata has room for, and count the rest."""
    found, room = dict[str, Any](), _ALL_KEPT_BYTES
    for name, value in fields.items():
        with suppress(InvalidInput):
            field = as_metadata({snake(name): value})
            if (size := len(msgspec.json.encode(field))) <= min(_KEPT_BYTES, room):
                found, room = beside(field, found), room - size
                continue
        unread[name[:80]] += 1
    return found


def beside(given: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Both, with `other_` before each given name that `own` has for something else."""
    merged = dict(own)
    for name, value in given.items():
        free = name
        while merged.get(free, value) != value:
            free = f"other_{free}"
        merged[free] = value
    return merged


@lru_cache(maxsize=64)
def _bare_names(used: tuple[str, ...] | type[msgspec.Struct]) -> frozenset[str]:
    return frozenset(map(bare, used if isinstance(used, tuple) else used.__struct_encode_fields__))
