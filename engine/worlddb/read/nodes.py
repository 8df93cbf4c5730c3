"""Reads nodes back from the ledger for a caller, by number, id or key."""

import re
from collections.abc import Sequence
from typing import Any

from worlddb.inputs.values import show_path
from worlddb.read.selection import Reading
from worlddb.requests import Get, GetByKey, GetByPrefix
from worlddb.results import Entity, Fact, FactValue, Node
from worlddb.store import Store
from worlddb_ledger.errors import InvalidInput, NotFound
from worlddb_ledger.identities import kind_of
from worlddb_ledger.moments import Moment
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Content, Stored
from worlddb_ledger.values import Value, entity_in


def node_fields(store: Store, stored: Stored, reader: Reader | None = None) -> tuple[Any, ...]:
    """The fields of `Node`, in order. `reader` is the draft, for a node that is not committed yet."""
    reader = reader or store.ledger
    content, entry = stored.content(), stored.entry
    at = content.at or (None if entry.at is None else Moment(entry.at))
    return (
        entry.id.hex(),
        content.type,
        content.text,
        show_path(store.worlds.at(reader, entry.home or 0).path),
        content.session,
        content.speaker,
        content.role,
        at and at.to_datetime(),
        Moment(stored.recorded_at).to_datetime(),
        content.key,
        content.metadata,
        None if content.predicate is None else _fact(store, reader, stored, content),
    )


def load_nodes(store: Store, numbers: Sequence[int]) -> list[Node]:
    return [Node(*node_fields(store, stored)) for stored in store.ledger.nodes(numbers)]


def locate(reading: Reading, node_id: str) -> int:
    """A foreign node is `NotFound`, just as a missing one is."""
    number = reading.store.ledger.number_of(bytes.fromhex(node_id))
    if number is None or not reading.sees(number):
        raise NotFound(f"There is no node {node_id} in this world. Check the id and the world's path.")
    return number


def get(store: Store, request: Get) -> Node:
    numbers = [locate(Reading(store, request.filter), request.id)]
    store.uses.note(numbers)
    return load_nodes(store, numbers)[0]


def get_by_prefix(store: Store, request: GetByPrefix) -> Node:
    """Only this world's ids count, so another's cannot make a prefix ambiguous."""
    reading = Reading(store, request.filter)
    if not re.fullmatch("[0-9a-f]{4,64}", prefix := request.prefix.lower()):
        raise InvalidInput(f"An id's prefix is 4 to 64 hexadecimal digits, not {request.prefix[:80]!r}.")
    numbers = [number for number in store.ledger.numbers_by_prefix(prefix) if reading.sees(number)]
    if len(numbers) > 1:
        raise InvalidInput(f"{len(numbers)} memories have ids that begin {prefix}. Give more of the id.")
    if not numbers:
        raise NotFound(f"No id in this world begins {prefix}. Check it, and the world's path.")
    store.uses.note(numbers)
    return load_nodes(store, numbers)[0]


def get_by_key(store: Store, request: GetByKey) -> Node:
    reading = Reading(store, request.filter)
    number = reading.world and store.ledger.find(reading.world.marks.key(request.key, 0))
    if not isinstance(number, int) or not reading.sees(number):
        raise NotFound(f"This very world has no key {request.key!r}. It is erased, or was written to another.")
    store.uses.note([number])
    return load_nodes(store, [number])[0]


def _fact(store: Store, reader: Reader, stored: Stored, content: Content) -> Fact:
    value: FactValue
    if (number := entity_in(stored.value_key)) is not None:
        entity = reader.node(number)
        home = store.worlds.at(reader, entity.entry.home or 0)
        value = Entity(entity.entry.id.hex(), entity.content().text, kind_of(reader, home, number))
    else:
        value = Value(*content.value or ("plain", "")).literal()
    start, end = content.at or Moment(stored.start), content.valid_to
    return Fact(content.subject or "", content.predicate or "", value, start.to_datetime(), end and end.to_datetime())
