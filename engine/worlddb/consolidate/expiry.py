"""Applies the retention rules: erases what is old and no longer holds."""

from collections.abc import Callable
from functools import partial

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.index.view import to_bitmap, to_ordinals
from worlddb.read.authority import Authority
from worlddb.read.selection import Reading
from worlddb.requests import Filter
from worlddb.store import Store
from worlddb.write.erasure import Erasure
from worlddb.write.writer import Writer
from worlddb_ledger.courtesy import courteously
from worlddb_ledger.draft import Draft
from worlddb_ledger.entries import Kind, Link
from worlddb_ledger.moments import BEGINNING, Moment

# Other writers wait for one commit at a time.
_NODES_PER_COMMIT = 2048


def expire(store: Store, commit: Callable[[Callable[[Draft], int]], int] | None = None) -> int:
    """Return how many memories were erased. Age is by the clock alone, so one that is behind erases nothing early."""
    view, ledger, commit = store.view(), store.ledger, commit or (lambda build: store.commit(build)[0])
    rules = {
        stored.entry.home or 0: stored.content().metadata
        for stored in ledger.nodes(list(view.tagged(Tag.KIND.of(Kind.RETENTION)) - view.erased()))
    }
    erased, governed = 0, BitMap()
    # Innermost first, since the nearest rule decides.
    for world in sorted((store.worlds.at(ledger, home) for home in rules), key=lambda place: -len(place.lineage)):
        nodes = view.tagged(Tag.MEMBER.of(world.number)) - governed
        governed |= nodes
        if (max_age_us := rules[world.number]["max_age_us"]) is not None:
            now = ledger.clock_us()
            reading = Reading(store, Filter(world.path, valid_at=Moment(now)))
            due = list(_due(reading, nodes & reading.scope.members, now - max_age_us, rules[world.number]["events"]))
            for first in range(0, len(due), _NODES_PER_COMMIT):
                store.view()
                erased += commit(partial(_erase, reading, due[first : first + _NODES_PER_COMMIT]))
    return erased


def _due(reading: Reading, nodes: BitMap, born_before: int, events: bool) -> BitMap:
    view, authority = reading.view, Authority(reading)
    numbers = to_ordinals(nodes - view.tagged(Tag.KIND.of(Kind.ENTITY)))
    times = view.columns["times"].take(numbers)
    recorded_before = reading.store.ledger.tip_at(born_before - 1, view.tip.tx).node_count
    old = to_bitmap(numbers[(times < born_before) & ((times != BEGINNING) | (numbers < recorded_before))])
    ended = old & reading.withdrawn.hidden
    ended |= old & authority.stale(old & view.tagged(Tag.KIND.of(Kind.FACT)))
    if events:
        ended |= old & view.tagged(Tag.KIND.of(Kind.EVENT))
    # A source stays for as long as what was drawn from it. A summary that consolidation wrote goes with it instead.
    needed, waiting, erased = BitMap(), list[int](), view.erased() | view.tagged(Tag.SUMMARY.of(0))
    for node in courteously(ended):
        if any(other not in ended and other not in erased for other in reading.graph.sources(node, Link.DERIVED_FROM)):
            waiting.append(node)
    while waiting:
        if (node := waiting.pop()) not in needed:
            needed.add(node)
            waiting += reading.graph.targets(node, Link.DERIVED_FROM)
    return ended - needed


def _erase(reading: Reading, nodes: list[int], draft: Draft) -> int:
    writer = Writer(reading.store, draft, reading.filter.world, {})
    # A fact may have cited one of them since they were chosen.
    uncited = [
        node
        for node in nodes
        if all(each < reading.known.node_count for each in writer.graph.sources(node, Link.DERIVED_FROM))
    ]
    return Erasure(writer).run(uncited)
