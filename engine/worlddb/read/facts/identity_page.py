"""`identity`: the entities that are one, their names, and all that refers to any of them."""

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import check_unambiguous, identities_named, identity_of, load_entity, names_of
from worlddb.read.nodes import load_nodes, locate, locate_cursor
from worlddb.read.select.selection import Reading
from worlddb.requests import GetIdentity
from worlddb.results import Entity, Identity
from worlddb.text.names import name_key
from worlddb_ledger import InvalidInput, Kind, Link, NotFound


def identity(snapshot: Snapshot, request: GetIdentity) -> Identity:
    """The cursor is the id of the last node shown, so writes between pages skip nothing and repeat nothing."""
    reading = Reading(snapshot, request.filter)
    view, entities = reading.view, _entities(reading, request.subject)
    names = list(dict.fromkeys(name for entity in entities for name in names_of(reading, entity)))
    nodes = BitMap().union(
        *(view.tagged(Tag.ABOUT.of(entity)) for entity in entities),
        reading.named_by(map(name_key, names), reading.scope.members),
        *(BitMap(reading.graph.sources(entity, Link.REFERS_TO)) for entity in entities),
    )
    nodes = reading.known_only(nodes & reading.scope.members) - reading.withdrawn.retracted
    last = locate_cursor(reading, request.cursor)
    start = 0 if last is None else nodes.rank(last)
    shown = nodes[start : start + request.limit]
    authority, facts = Authority(reading), shown & view.tagged(Tag.KIND.of(Kind.FACT))
    sources = sorted({source for fact in facts for source in authority.support(fact).sources})
    page = load_nodes(authority, list(shown))
    cursor = page[-1].id if start + request.limit < len(nodes) else None
    return Identity(
        [load_entity(reading, entity) for entity in entities], names, page, load_nodes(authority, sources), cursor
    )


def _entities(reading: Reading, subject: str | Entity) -> tuple[int, ...]:
    if isinstance(subject, str):
        found = identities_named(reading, subject)
    else:
        number = locate(reading, subject.id)
        if number not in reading.view.tagged(Tag.KIND.of(Kind.ENTITY)):
            raise InvalidInput(f"The node {subject.id} is not an entity. Get one from world.entity.")
        found = [identity_of(reading, number)] if reading.believes(number) else []
    name = subject if isinstance(subject, str) else subject.name
    if not found:
        raise NotFound(f"There is no entity {name!r} in this world. Check the name and the world's path.")
    check_unambiguous(name, found)
    return found[0]
