"""An entity: its names, its predicates, and a page of what it is joined to."""

from collections.abc import Iterator
from typing import Any

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.read.authority import Authority
from worlddb.read.fact_edges import entities_of
from worlddb.read.identities import Identity, identity_of, load_entity, names_of
from worlddb.read.inspection.standing import standing_of
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.selection import Reading
from worlddb.requests import InspectNeighbours, InspectSubject
from worlddb.store import Store
from worlddb_ledger.entries import Kind
from worlddb_ledger.errors import InvalidInput

_PREDICATES = 1000


def subject_of(reading: Reading, node_id: str) -> int:
    """An entity, or the subject of a fact."""
    number = locate(reading, node_id)
    entity = next(iter(entities_of(Authority(reading), number)), number)
    if not reading.sees(entity) or entity not in reading.view.tagged(Tag.KIND.of(Kind.ENTITY)):
        raise InvalidInput(f"The node {node_id} is not an entity of this world, nor a fact about one. Choose one.")
    return entity


def inspect_subject(store: Store, request: InspectSubject) -> dict[str, Any]:
    reading = Reading(store, request.filter)
    identity = identity_of(reading, entity := subject_of(reading, request.id))
    parts = store.ledger.nodes(list(Authority(reading).timeline_parts(identity)[:_PREDICATES]))
    return {
        "entity": load_entity(reading, entity),
        "names": list(dict.fromkeys(name for each in identity for name in names_of(reading, each))),
        "predicates": list(dict.fromkeys(stored.content().text for stored in parts if stored.body is not None)),
    }


def inspect_neighbours(store: Store, request: InspectNeighbours) -> dict[str, Any]:
    """Newest first. A fact between two entities is one step, under its predicate."""
    reading = Reading(store, request.filter)
    authority, identity = Authority(reading), identity_of(reading, subject_of(reading, request.id))
    linked: dict[int, list[tuple[str, bool]]] = {}
    for name, outgoing, other in _edges(reading, identity):
        linked.setdefault(other, []).append((name, outgoing))
    facts = BitMap.union(BitMap(), *(reading.view.tagged(Tag.ABOUT.of(each)) for each in identity))
    near = reading.known_only((facts | BitMap(linked)) & reading.scope.members) - reading.withdrawn.retracted
    end = len(near) if request.cursor is None else near.rank(locate(reading, request.cursor) - 1)
    page, steps = list(near[max(0, end - request.limit) : end])[::-1], []
    for number in page:
        if number in facts:
            steps.append(_through_fact(authority, identity, number))
        else:
            labels = ", ".join(dict.fromkeys(name for name, _ in linked[number]))
            steps.append(_step(authority, number, number, labels, linked[number][0][1]))
    cursor = store.ledger.node(page[-1]).entry.id.hex() if end > request.limit else None
    return {"steps": steps, "count": len(near), "cursor": cursor}


def _edges(reading: Reading, identity: Identity) -> Iterator[tuple[str, bool, int]]:
    for entity in identity:
        for outgoing in (True, False):
            edges = reading.graph.named_edges(entity, None, outgoing=outgoing)
            yield from ((name, outgoing, other) for name, other in edges if other not in identity)


def _through_fact(authority: Authority, identity: Identity, fact: int) -> dict[str, Any]:
    reading, named = authority.reading, entities_of(authority, fact)
    other = next((each for each in named if each not in identity and reading.sees(each)), fact)
    return _step(authority, fact, other, reading.store.ledger.node(fact).content().predicate, named[0] in identity)


def _step(authority: Authority, through: int, other: int, label: str | None, outgoing: bool) -> dict[str, Any]:
    (node,) = load_nodes(authority.reading.store, [other])
    return {"label": label, "outgoing": outgoing, "standing": standing_of(authority, through), "node": node}
