"""An entity: its names, its predicates, and a page of what it is joined to."""

from typing import Any

from worlddb.core.snapshot import Snapshot
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identity_of, load_entity, names_of
from worlddb.read.graph.fact_edges import entities_of
from worlddb.read.inspection.neighbours import neighbours_of
from worlddb.read.inspection.point import state_at_point
from worlddb.read.nodes import locate
from worlddb.read.select.selection import Reading
from worlddb.requests import InspectNeighbours, InspectSubject
from worlddb_ledger import InvalidInput, Kind

_PREDICATES = 1000


def subject_of(reading: Reading, node_id: str) -> int:
    """An entity, or the subject of a fact."""
    number = locate(reading, node_id)
    entity = next(iter(entities_of(Authority(reading), number)), number)
    if not reading.sees(entity) or entity not in reading.view.tagged(Tag.KIND.of(Kind.ENTITY)):
        raise InvalidInput(f"The node {node_id} is not an entity of this world, nor a fact about one. Choose one.")
    return entity


def inspect_subject(snapshot: Snapshot, request: InspectSubject) -> dict[str, Any]:
    reading = Reading(snapshot, request.filter)
    if request.predicate is not None:
        return state_at_point(reading, subject_of(reading.latest(), request.id), request.predicate)
    identity = identity_of(reading, entity := subject_of(reading, request.id))
    parts = snapshot.ledger.nodes(list(Authority(reading).timeline_parts(identity)[:_PREDICATES]))
    return {
        "entity": load_entity(reading, entity),
        "names": list(dict.fromkeys(name for each in identity for name in names_of(reading, each))),
        "predicates": list(dict.fromkeys(stored.content().text for stored in parts if stored.body is not None)),
    }


def inspect_neighbours(snapshot: Snapshot, request: InspectNeighbours) -> dict[str, Any]:
    reading = Reading(snapshot, request.filter)
    return neighbours_of(reading, subject_of(reading, request.id), request)
