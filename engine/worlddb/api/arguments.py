"""Builds the parts that several requests share."""

import os
import pathlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from worlddb import limits
from worlddb.inputs.values import (
    Time,
    as_count,
    as_id,
    as_json,
    as_moment,
    as_optional_moment,
    as_optional_name,
    as_text,
)
from worlddb.requests import Filter, Path
from worlddb.results import Head
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.moments import Moment

Where = Mapping[str, Any]
KnownAt = int | Time


def as_filter(
    world: Path,
    where: Where | None = None,
    valid_at: Time | None = None,
    known_at: KnownAt | None = None,
    type: str | None = None,
    session: str | None = None,
    include_superseded: bool = False,
) -> Filter:
    return Filter(
        world,
        None if where is None else as_json(where, "where", 2 * limits.FILTER_DEPTH),
        as_optional_moment(valid_at, "valid_at"),
        as_known_at(known_at),
        as_optional_name(type, "type"),
        as_optional_name(session, "session"),
        bool(include_superseded),
    )


def as_known_at(value: object) -> int | Moment | None:
    if isinstance(value, int | np.integer):
        return as_count(value, "known_at, as a tx,", 2**63, least=0)
    return None if value is None else as_moment(value, "known_at")


def as_query(value: object, what: str, limit: int = limits.QUERY_CHARACTERS) -> str:
    text = as_text(value, what, limit)
    if not text.strip():
        raise InvalidInput(f"{what} is empty. Give it some words.")
    return text


def as_head(value: object, what: str) -> Head:
    """A head that was kept elsewhere comes back as JSON, so a dict will do."""
    try:
        head = msgspec.convert(value, Head, from_attributes=True)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{what} must be a Head from db.head(), or a dict of its tx and root: {error}.") from None
    return Head(as_count(head.tx, f"The tx of {what}", 2**63, least=0), as_id(head.root, f"The root of {what}"))


def as_file_path(value: object, what: str = "path") -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise InvalidInput(f"{what} must name a file or a folder, not {value!r}.")
    try:
        return str(pathlib.Path(value).expanduser().absolute())
    except RuntimeError:
        raise InvalidInput(f"The home folder in {value} is unknown. Write the path out in full.") from None
