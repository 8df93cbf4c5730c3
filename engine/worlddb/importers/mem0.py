"""A memory or a relation, as Mem0's `get_all` returns it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from worlddb.importers.dates import read_time
from worlddb.importers.fields import beside, counted, kept, others
from worlddb.importers.records import Changed, Record, Settings, of_messages, shaped
from worlddb.inputs.facts import as_claim, as_entity_name
from worlddb.inputs.scopes import SCOPES, scope_paths
from worlddb.requests import Path


class _Memory(Struct):
    memory: str | None
    id: str | int | None = None
    metadata: dict[str, Any] | None = None
    categories: list[str] | None = None
    role: str | None = None
    actor_id: str | None = None
    user_id: str | int | None = None
    agent_id: str | int | None = None
    app_id: str | int | None = None
    run_id: str | int | None = None
    created_at: str | float | None = None
    updated_at: str | float | None = None


class _Relation(Struct):
    source: str
    relationship: str
    target: str | None = None
    destination: str | None = None


def read_mem0(value: object, settings: Settings) -> Record:
    memory = shaped(value, _Memory, "Mem0")
    scopes = {name: str(each) for name in SCOPES if (each := getattr(memory, name)) not in (None, "")}
    unread = Counter[str]()
    rest = kept(others(value, _Memory), unread)
    own = {name: each for name in ("categories", "created_at") if (each := getattr(memory, name))}
    message = {
        "content": memory.memory or "",
        "role": memory.role or None,
        "speaker": memory.actor_id or None,
        # After an update, `created_at` is older than the text.
        "at": read_time(memory.updated_at or memory.created_at or None, "Its time", settings.date_order),
        "key": None if memory.id is None else str(memory.id),
        "metadata": beside(rest, beside(memory.metadata or {}, own | scopes)),
    }
    record = of_messages(message, settings)
    record.inside, *record.placed = scope_paths((), scopes)
    record.changed, record.unread = Changed.NEW_VERSION, unread
    return record


def read_mem0_relation(value: object, settings: Settings) -> Record:
    edge = shaped(value, _Relation, "Mem0")
    target = as_entity_name(edge.target or edge.destination, "target")
    row = {"subject": edge.source, "predicate": edge.relationship, "value": target}
    relation = as_claim(row | {"metadata": settings.defaults.get("metadata")})
    return Record(relations=[relation], unread=counted(others(value, _Relation)))


def with_relations_at_home(records: Iterable[Record]) -> Iterator[Record]:
    """A relation names no user. It is that of the memories before it, if they all have one home."""
    homes: set[Path] = set()
    follows_relations = False
    for record in records:
        if record.relations and len(homes) == 1:
            (record.inside,) = homes
        elif record.events and (follows_relations or len(homes) < 2):
            homes = {record.inside} if follows_relations else homes | {record.inside}
        if record.size:
            follows_relations = bool(record.relations)
        yield record
