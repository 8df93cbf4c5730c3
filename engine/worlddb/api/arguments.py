"""Builds the parts that several requests share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from worlddb import limits
from worlddb.inputs.values import Time, as_count, as_json, as_moment, as_optional_moment, as_optional_name, as_text
from worlddb.requests import Filter, Path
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
