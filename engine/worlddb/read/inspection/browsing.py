"""Finding one's way: whether a world exists, entities by part of a name, and the turns around a turn."""

from itertools import chain
from typing import Any

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter, Request
from worlddb.results import Node
from worlddb.text.names import fold_name
from worlddb_ledger import LIGHT, Kind, Link, contents_of, sharing_gil, slices

# No index has parts of words, so names are read, the newest first.
_NAMES_READ, _NAMES_FOUND = 20_000, 30
_TURNS = 8


class InspectWorld(Request, frozen=True):
    filter: Filter


class InspectNames(Request, frozen=True):
    filter: Filter
    query: str


class InspectTurns(Request, frozen=True):
    """Those after the turn `id`, or before it, nearest first."""

    filter: Filter
    id: str
    newest_first: bool


def inspect_world(snapshot: Snapshot, request: InspectWorld) -> bool:
    return not request.filter.world or Reading(snapshot, request.filter).world is not None


def inspect_names(snapshot: Snapshot, request: InspectNames) -> list[Node]:
    reading, wanted = Reading(snapshot, request.filter), fold_name(request.query)
    entities = (reading.eligible().bitmap & reading.view.tagged(Tag.KIND.of(Kind.ENTITY)))[-_NAMES_READ:]
    runs = map(list, slices(entities, LIGHT))
    read = (contents_of(snapshot.ledger.standing(run, reading.view.tip)) for run in sharing_gil(runs, 1))
    names = (fold_name(each.text) for each in chain.from_iterable(read))
    found = sorted(
        (name.find(wanted), len(name), each) for each, name in zip(entities, names, strict=True) if wanted in name
    )
    return load_nodes(Authority(reading), [number for *_, number in found[:_NAMES_FOUND]])


def inspect_turns(snapshot: Snapshot, request: InspectTurns) -> dict[str, Any]:
    """An amended turn stands where its first wording did."""
    reading = Reading(snapshot, request.filter)
    view, number = reading.view, locate(reading, request.id)
    home = snapshot.ledger.node(number).entry.home or 0
    events = view.tagged(Tag.MEMBER.of(home)) & view.tagged(Tag.KIND.of(Kind.EVENT)) & reading.scope.members
    numbers = to_ordinals(reading.known_only(events))
    events = to_bitmap(numbers[view.columns["traits"].take(numbers)["home"] == home])
    first_wording: dict[int, int] = {}
    for old in events & reading.withdrawn.amended:
        first_wording.update(dict.fromkeys(reading.graph.sources(old, Link.SUPERSEDES), first_wording.get(old, old)))
    shown = events - reading.withdrawn.hidden
    standing_at = {first: each for each, first in first_wording.items() if each in shown}
    places, own = (shown - BitMap(first_wording)) | BitMap(standing_at), first_wording.get(number, number)
    places.discard(own)
    before = places.rank(own)
    near = (
        list(places[max(0, before - _TURNS - 1) : before])[::-1]
        if request.newest_first
        else list(places[before : before + _TURNS + 1])
    )
    nodes = load_nodes(Authority(reading), [standing_at.get(each, each) for each in near[:_TURNS]])
    return {"nodes": nodes, "cursor": nodes[-1].id if len(near) > _TURNS else None}
