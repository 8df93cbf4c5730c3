"""`identity`: the entities that are one, their names, and all that refers to any of them."""

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identities_named, identity_of, load_entity, names_of
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.select.selection import Reading
from worlddb.requests import GetIdentity
from worlddb.results import Entity, Identity, Reason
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
    start = 0 if request.cursor is None else nodes.rank(_cursor(reading, request.cursor))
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
    if len(found) > 1:
        raise InvalidInput(
            f"{Reason.AMBIGUOUS_ENTITY}: the name {name!r} fits {len(found)} entities. "
            "Ask in its own world or scope, or pass the one you mean, from world.entity(name, kind=...)."
        )
    return found[0]


def _cursor(reading: Reading, cursor: str) -> int:
    number = reading.snapshot.ledger.number_of(bytes.fromhex(cursor))
    if number is None or not reading.latest().has_seen(number):
        raise InvalidInput("The cursor is not one that this world gave. Start again without it.")
    return number
