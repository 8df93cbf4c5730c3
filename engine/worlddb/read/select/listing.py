"""`list`, `count` and `worlds`."""

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.times import next_by_start
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_nodes, locate_cursor
from worlddb.read.select.scope import inner_worlds, names_of_worlds
from worlddb.read.select.selection import Reading
from worlddb.requests import Count, List, ListWorlds
from worlddb.results import Page
from worlddb_ledger import InvalidInput


def count(snapshot: Snapshot, request: Count) -> int:
    reading = Reading(snapshot, request.filter)
    nodes = reading.eligible().bitmap
    return len(nodes if request.filter.include_superseded else Authority(reading).without_stale(nodes))


def list_page(snapshot: Snapshot, request: List) -> Page:
    """The cursor is the id of the last node shown, so writes between pages skip nothing and repeat nothing."""
    reading = Reading(snapshot, request.filter)
    nodes, authority = reading.eligible().bitmap, Authority(reading)
    last = locate_cursor(reading, request.cursor)
    numbers: list[int] = []
    while len(numbers) <= request.limit:
        if not (batch := _next(reading, request, nodes, last)):
            break
        if not request.filter.include_superseded and (stale := authority.stale(batch)):
            nodes = nodes - stale
        numbers += [number for number in batch if number in nodes]
        last = batch[-1]
    page = load_nodes(authority, numbers[: request.limit])
    return Page(page, page[-1].id if len(numbers) > request.limit else None)


def _next(reading: Reading, request: List, nodes: BitMap, last: int | None) -> list[int]:
    """One more than a page, which tells whether there is another."""
    count = request.limit + 1
    if request.order_by == "at":
        return next_by_start(reading.view, nodes, last, count, request.newest_first)
    if request.newest_first:
        places = range(len(nodes) if last is None else nodes.rank(last) - (last in nodes))[::-1]
    else:
        places = range(0 if last is None else nodes.rank(last), len(nodes))
    return [nodes[place] for place in places[:count]]


def list_worlds(snapshot: Snapshot, request: ListWorlds) -> list[str]:
    reading = Reading(snapshot, request.filter)
    if reading.world is None:
        return []
    numbers = reading.known_only(inner_worlds(reading.view, reading.world.number))
    if request.name is not None:
        last = snapshot.worlds.find(snapshot.ledger, (*reading.world.path, request.name), reading.known.node_count)
        if last is None:
            raise InvalidInput("The cursor names no world in this one. Start again without it.")
        numbers.remove_range(0, last.number + 1)
    return names_of_worlds(snapshot, numbers[: request.limit])
