"""Checks the parts of a fact."""

import math
from collections.abc import Mapping
from datetime import date

from worlddb.inputs.tables import plain_row
from worlddb.inputs.values import (
    as_batch,
    as_id,
    as_json,
    as_metadata,
    as_name,
    as_one_or_more,
    as_optional_moment,
    as_optional_name,
    as_scalar,
    as_text,
)
from worlddb.requests import Claim
from worlddb.results import Entity
from worlddb_ledger import InvalidInput, Value

_REQUIRED = ("subject", "predicate", "value")
_FIELDS = (*_REQUIRED, "valid_from", "valid_to", "sources", "key", "metadata")


def as_claims(rows: object) -> list[Claim]:
    claims = []
    for place, row in enumerate(as_batch(rows, "rows")):
        try:
            claims.append(as_claim(plain_row(row, _FIELDS)))
        except InvalidInput as error:
            raise InvalidInput(f"Row {place}: {error}") from None
    return claims


def as_claim(row: object) -> Claim:
    if not isinstance(row, Mapping):
        raise InvalidInput(f"A fact is a dict with subject, predicate and value, not {type(row).__name__}.")
    if unknown := [name for name in row if name not in _FIELDS]:
        raise InvalidInput(f"A fact has no field {unknown[0]!r}. Its fields are {', '.join(_FIELDS)}.")
    if missing := [name for name in _REQUIRED if row.get(name) is None]:
        raise InvalidInput(f"The fact has no {missing[0]}. Give it one.")
    start, end = (as_optional_moment(row.get(name), name) for name in ("valid_from", "valid_to"))
    if start is not None and end is not None and end.us <= start.us:
        raise InvalidInput(
            f"valid_to ({row['valid_to']}) is not after valid_from ({row['valid_from']}). "
            "An interval leaves out its end, so give the first moment at which the fact no longer holds."
        )
    sources = [] if row.get("sources") is None else as_one_or_more(row["sources"], "sources")
    return Claim(
        as_subject(row["subject"]),
        as_name(row["predicate"], "predicate"),
        _as_value(row["value"]),
        start,
        end,
        [as_id(source, "A source") for source in sources],
        as_optional_name(row.get("key"), "key"),
        as_metadata(row.get("metadata")),
    )


def as_subject(subject: object) -> str | Entity:
    return _as_entity(subject) if isinstance(subject, Entity) else as_entity_name(subject, "The subject")


def as_entity_name(name: object, what: str) -> str:
    return as_name(name.strip() if isinstance(name, str) else name, what)


def as_literal(value: object) -> Value:
    if isinstance(literal := _as_value(value), Entity):
        raise InvalidInput("A fact cannot be amended to an entity. Retract it, and assert the right one.")
    return literal


def _as_entity(entity: Entity) -> Entity:
    return Entity(as_id(entity.id), as_name(entity.name, "An entity's name"), entity.kind)


def _as_value(value: object) -> Value | Entity:
    if not isinstance(value, float):
        value = as_scalar(value, "The value")
    if isinstance(value, Entity):
        return _as_entity(value)
    if isinstance(value, str):
        return Value.of(as_text(value, "The value"))
    if isinstance(value, date):
        return Value.of(value)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return Value.of(as_json(value, "The value", 0))
    raise InvalidInput(
        f"The value cannot be {str(value)[:80]}. Use a string, a finite number, a boolean, a time or an Entity."
    )
