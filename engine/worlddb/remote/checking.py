"""Puts a request from a socket through the checks that the public methods made at the other end, or should have."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from worlddb import limits
from worlddb.inputs import facts, values
from worlddb.remote import wire
from worlddb.results import Entity
from worlddb_ledger import FOREVER, InvalidInput, Moment, Value

S = TypeVar("S", bound=Struct)
Rule = Callable[[Any, str], Any]


def checked(given: S) -> S:
    rules = _RULES_OF.get(type(given), RULES)
    fields = ((name, getattr(given, name)) for name in given.__struct_fields__)
    return type(given)(*(value if value is None else rules[name](value, name) for name, value in fields))


def _each(rule: Rule) -> Rule:
    return lambda items, what: type(items)(rule(item, what) for item in values.as_batch(items, what))


def _part(value: Any, _: str) -> Any:
    return checked(value)


def _path(value: Any, _: str) -> Any:
    return values.as_path(value)


def _where(value: Any, what: str) -> Any:
    return values.as_json(value, what, 2 * limits.FILTER_DEPTH)


def _moment(value: Moment | int, what: str) -> Moment | int:
    if isinstance(value, int):
        return values.as_count(value, what, 2**63, least=0)
    try:
        return values.as_moment(value.to_datetime(), what)
    except (OverflowError, ValueError):
        raise InvalidInput(f"{what} is not a time between the years 1 and 9999.") from None


def _value(value: Value | Entity, what: str) -> Any:
    if isinstance(value, Entity):
        return facts.as_subject(value)
    try:
        return facts.as_literal(value.literal())
    except (TypeError, ValueError):
        raise InvalidInput(f"{what} is not a {value.form[:20]}.") from None


def _vectors(value: Any, what: str) -> Any:
    return (values.as_vectors_by_space if isinstance(value, dict) else values.as_vectors)(value, what)


def _triple(triple: Any, what: str) -> Any:
    source, target = (values.as_id(end) if isinstance(end, str) else values.as_path(end) for end in triple[::2])
    return source, values.as_name(triple[1], what), target


def _between(least: float, most: float) -> Rule:
    def rule(value: float, what: str) -> float:
        if not least <= value <= most:
            raise InvalidInput(f"{what} must be from {least} to {most}, not {value}.")
        return value

    return rule


def _no_object(value: object, what: str) -> None:
    raise InvalidInput(f"An object cannot be sent to a server as {what}. Start the server with that model.")


_query = partial(values.as_text, limit=limits.QUERY_CHARACTERS)
_whole = partial(values.as_count, limit=FOREVER, least=0)
_GROUPS: dict[str, Rule] = {
    "world within": _path,
    "filter order way cluster": _part,
    "events claims groups searches steps": _each(_part),
    "type speaker role session key predicate name kind fusion plan address space": values.as_name,
    "aliases types lanes speakers roles sessions outside": _each(values.as_name),
    "id cursor to instance_of root": values.as_id,
    "ids sources": _each(values.as_id),
    "text": values.as_text,
    "query question prefix embedder file folder": _query,
    "queries": _each(_query),
    "vector vectors": _vectors,
    "dimensions": partial(values.as_count, limit=limits.DIMENSIONS),
    "k limit count depth max_nodes workers": values.as_count,
    "max_tokens": partial(values.as_count, limit=limits.PACK_TOKENS),
    "skipped occurrence max_age_us max_bytes half_life_us tx": _whole,
    "part": _each(_whole),
    "time_us": _between(-FOREVER, FOREVER),
    "at valid_from valid_to valid_at known_at asked_at since until": _moment,
    "where": _where,
    "metadata": lambda value, _: values.as_metadata(value),
    "subject": lambda value, _: facts.as_subject(value),
    "value": _value,
    "triples": _each(_triple),
    "head earlier": _part,
    "temperature": _between(1e-6, 1e6),
    "strictness": _between(0, 1),
    "gpus": _between(0, 64),
    "is_extracted": lambda *_: False,
    "extractor summarizer tiebreaker count_tokens progress": _no_object,
    # Decoding has checked all that there is to check.
    "single linked status direction exact rerank proofs include_superseded is_shallow newest_first keep_start "
    "leave_scope dry_run is_afresh takes_events order_by skips_erased with_vectors metric dtype": lambda value, _: (
        value
    ),
}
RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}
# `Verify` has a head there.
RULES["since"] = lambda value, what: checked(value) if isinstance(value, Struct) else _moment(value, what)


def _rules_by_type() -> dict[type, dict[str, Rule]]:
    """A field with no rule is an error here, so a new one cannot slip through."""
    found = {}
    for verb in wire.SENT:
        rules = RULES | dict(verb.checks)
        # These three have a rule as a whole.
        for kind in set(wire.classes_in(verb.request)) - {Entity, Moment, Value}:
            if unchecked := set(getattr(kind, "__struct_fields__", ())) - rules.keys():
                raise TypeError(f"Nothing checks {kind.__name__}.{min(unchecked)}. Give its row in verbs.py checks=.")
            if verb.checks:
                found[kind] = rules
    return found


_RULES_OF = _rules_by_type()
