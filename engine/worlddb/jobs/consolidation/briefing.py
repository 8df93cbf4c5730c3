"""Gathers what an extractor sees beside new turns: earlier turns, related facts and predicates, all bounded."""

from itertools import islice, zip_longest
from typing import NamedTuple

from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.jobs.consolidation.reextraction import read_reextraction
from worlddb.models.extractors import CONTEXT_TURNS, SHOWN_CHARACTERS, as_context
from worlddb.read import search
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_nodes
from worlddb.read.select.selection import Reading
from worlddb.results import Node
from worlddb_ledger import Kind, Stored, is_single

RELATED_FACTS = 30
PREDICATES = 100

# Inner worlds share a world's bitmaps, so its own nodes are sought among this many.
_CANDIDATES = 256


class Briefing(NamedTuple):
    """An extractor's arguments, in order."""

    turns: list[Node]
    context: list[Node]
    facts: list[Node]
    predicates: dict[str, bool]


def earlier_turns(reading: Reading, home: int, before: int) -> list[Node]:
    """The events just before, in the same session or, with no session, in the same world."""
    view = reading.view
    events = view.tagged(Tag.MEMBER.of(home)) & view.tagged(Tag.KIND.of(Kind.EVENT))
    end = events.rank(before) - (before in events)
    numbers = (events[place] for place in reversed(range(max(end - _CANDIDATES, 0), end)))
    live = (number for number in numbers if number not in reading.withdrawn.hidden and reading.believes(number))
    own = (number for number in live if _is_in(reading.snapshot.ledger.node(number), home))
    return [as_context(turn) for turn in load_nodes(Authority(reading), sorted(islice(own, CONTEXT_TURNS)))]


def related_facts(reading: Reading, world: int, turns: list[Node]) -> list[Node]:
    """Each turn's best match, then each one's second best, and so on. `reading` is limited to facts."""
    if not reading.eligible().bitmap:
        return []
    authority = Authority(reading)
    queries = (f"{turn.speaker or turn.role or ''} {turn.text}" for turn in turns)
    rankings = [search.find(reading, query, None, 4 * RELATED_FACTS) for query in queries]
    numbers = dict.fromkeys(found[0] for rank in zip_longest(*rankings) for found in rank if found)
    ledger, again = reading.snapshot.ledger, read_reextraction(reading.snapshot.ledger)
    # An extractor that takes over starts afresh, or it would leave out what the last one found.
    own = (n for n in numbers if _is_in(stored := ledger.node(n), world) and not again.replaces(n, stored))
    holding = (number for number in own if authority.timeline_of(number) is not None and authority.holds(number))
    facts = load_nodes(Authority(reading), list(islice(holding, RELATED_FACTS)))
    return [replace(fact, text=fact.text[:SHOWN_CHARACTERS]) for fact in facts]


def predicates_in_use(reading: Reading, world: int) -> dict[str, bool]:
    """Those defined for the world, then those that its facts use, each with whether it is single-valued."""
    snapshot = reading.snapshot
    defined = [
        name
        for home in snapshot.worlds.at(snapshot.ledger, world).lineage
        for name in _names(reading, home, Kind.DEFINITION)
    ]
    names = islice(dict.fromkeys([*defined, *_names(reading, world, Kind.TIMELINE)]), PREDICATES)
    return {name: is_single(snapshot.ledger, snapshot.worlds, world, name, reading.known.node_count) for name in names}


def _names(reading: Reading, home: int, kind: Kind) -> list[str]:
    nodes = reading.view.tagged(Tag.STRUCTURE.of(home)) & reading.view.tagged(Tag.KIND.of(kind))
    if len(nodes) > 2 * _CANDIDATES:
        nodes = BitMap.union(nodes[:_CANDIDATES], nodes[len(nodes) - _CANDIDATES :])
    found = reading.snapshot.ledger.nodes(list(nodes)[::-1])
    return [stored.content().text for stored in found if _is_in(stored, home)]


def _is_in(stored: Stored, home: int) -> bool:
    return stored.entry.home == home and stored.body is not None
