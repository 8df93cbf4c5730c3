"""A page of what an entity is joined to, read from the cursor on, so that a hub costs no more than any other."""

import heapq
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from pyroaring import BitMap

from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import Identity, identity_of
from worlddb.read.graph.fact_edges import entities_of, facts_of
from worlddb.read.inspection.standing import standing_of
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.select.selection import Reading
from worlddb.requests import InspectNeighbours
from worlddb_ledger import HIDDEN_LINKS, INCOMING, OUTGOING, THREE_NUMBERS, Family, pack, unpack

# Edges can be counted only by reading them, so the count stops here.
_COUNTED_EDGES = 1000


class _Edge(NamedTuple):
    other: int
    name: str
    outgoing: bool


def neighbours_of(reading: Reading, entity: int, request: InspectNeighbours) -> dict[str, Any]:
    """Newest first. A fact between two entities is one step, under its predicate."""
    authority, identity = Authority(reading), identity_of(reading, entity)
    facts = BitMap.union(BitMap(), *(facts_of(reading, each) for each in identity)) - reading.withdrawn.retracted
    before = reading.known.node_count if request.cursor is None else locate(reading, request.cursor)
    linked = dict(islice(_linked(reading, identity, before), request.limit + 1))
    end = facts.range_cardinality(0, before)
    near = sorted({*linked, *facts[max(0, end - request.limit - 1) : end]}, reverse=True)
    page, steps = near[: request.limit], []
    for number in page:
        if number in facts:
            steps.append(_through_fact(authority, identity, number))
        else:
            for _, name, outgoing in dict.fromkeys(linked[number]):
                # An accepted merge makes the two one entity, so this one still waits.
                proposed = {"standing": "proposed"} if name == "same_as" else {}
                steps.append(_step(authority, number, number, name, outgoing) | proposed)
    counted = BitMap(dict(islice(_linked(reading, identity, reading.known.node_count), _COUNTED_EDGES + 1)))
    return {
        "steps": steps,
        "count": facts.union_cardinality(counted),
        "is_count_whole": len(counted) <= _COUNTED_EDGES,
        "cursor": reading.snapshot.ledger.node(page[-1]).entry.id.hex() if len(near) > request.limit else None,
    }


def _linked(reading: Reading, identity: Identity, before: int) -> Iterator[tuple[int, list[_Edge]]]:
    """Yield each node in sight below `before`, highest first, with its edges to the entity."""
    runs = [
        _edges(reading, table + pack(entity), link, name, before)
        for entity in identity
        for table in (OUTGOING, INCOMING)
        for link, name in _types(reading, table + pack(entity))
    ]
    merged = heapq.merge(*runs, key=lambda edge: edge.other, reverse=True)
    for other, edges in groupby(merged, key=lambda edge: edge.other):
        if other not in identity and reading.believes(other):
            yield other, list(edges)


def _types(reading: Reading, prefix: bytes) -> Iterator[tuple[int, str]]:
    """The types of edge under the prefix that callers can name, by one seek for each."""
    link = -1
    while row := next(reading.snapshot.ledger.source.scan(Family.TABLES, prefix, pack(link + 1)), None):
        link = unpack(row[0][:8])
        name = reading.graph.type_name(link)
        if name is not None and link not in HIDDEN_LINKS:
            yield link, name


def _edges(reading: Reading, prefix: bytes, link: int, name: str, before: int) -> Iterator[_Edge]:
    """Read backward, an edge's first row that is known is its last state."""
    settled = None
    for suffix, linked in reading.snapshot.ledger.source.scan(Family.TABLES, prefix, pack(link) + pack(before), True):
        found, other, tx = THREE_NUMBERS.unpack(suffix)
        if found != link:
            return
        if tx <= reading.known.tx and other != settled:
            settled = other
            if linked == b"\1":
                yield _Edge(other, name, prefix.startswith(OUTGOING))


def _through_fact(authority: Authority, identity: Identity, fact: int) -> dict[str, Any]:
    reading, named = authority.reading, entities_of(authority, fact)
    other = next((each for each in named if each not in identity and reading.sees(each)), fact)
    return _step(authority, fact, other, reading.snapshot.ledger.node(fact).content().predicate, named[0] in identity)


def _step(authority: Authority, through: int, other: int, label: str | None, outgoing: bool) -> dict[str, Any]:
    (node,) = load_nodes(authority, [other])
    return {"label": label, "outgoing": outgoing, "standing": standing_of(authority, through), "node": node}
