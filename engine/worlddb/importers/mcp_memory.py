"""An entity or a relation from the file of the reference MCP memory server."""

from msgspec import Struct, field

from worlddb.importers.fields import counted, others
from worlddb.importers.records import NO_TEXT, Record, Settings, shaped
from worlddb.inputs.facts import as_claim, as_entity_name
from worlddb.inputs.values import as_optional_name

_SOURCE = "the MCP memory server"


class _Entity(Struct):
    name: str
    type: str | None = None
    entitytype: str | None = None
    observations: list[str] | None = None


class _Relation(Struct):
    source: str = field(name="from")
    to: str
    relationtype: str
    type: str | None = None


def read_entity(value: object, settings: Settings) -> Record:
    entity = shaped(value, _Entity, _SOURCE)
    row = {"subject": entity.name, "predicate": "observation", "metadata": settings.defaults.get("metadata")}
    facts = [as_claim(row | {"value": text}) for text in entity.observations or () if text.strip()]
    named = as_entity_name(entity.name, "name"), as_optional_name(entity.entitytype or None, "entityType")
    skipped = {NO_TEXT: len(entity.observations or ()) - len(facts)}
    return Record(facts=facts, entities=[named], skipped=skipped, unread=counted(others(value, _Entity)))


def read_relation(value: object, settings: Settings) -> Record:
    edge = shaped(value, _Relation, _SOURCE)
    row = {"subject": edge.source, "predicate": edge.relationtype, "value": as_entity_name(edge.to, "to")}
    relation = as_claim(row | {"metadata": settings.defaults.get("metadata")})
    return Record(relations=[relation], unread=counted(others(value, _Relation)))


def is_marker(fields: dict[str, object]) -> bool:
    """Some of the server's forks open the file with a line that says whose it is."""
    return str(fields.get("type")).startswith("_") and "content" not in fields
