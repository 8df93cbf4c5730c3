"""Applies the retention rules: erases what is old, holds in no world, and is needed by nothing that stays."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.write.erase.cascade import Erasure
from worlddb.write.writer import Writer
from worlddb_ledger import (
    BEGINNING,
    Cause,
    Draft,
    EdgeEntry,
    Entry,
    Kind,
    Link,
    Moment,
    NodeEntry,
    RetractEntry,
    closure,
    containers,
    sharing_gil,
)

# Other writers wait for one commit at a time.
_NODES_PER_COMMIT = 2048
# What other writes overtake this often is left to the next run.
_ATTEMPTS = 4
_OVERTAKEN = -1


def expire(store: Store, commit: Callable[[Callable[[Draft], int]], int] | None = None) -> int:
    """Return how many memories were erased. Age is by the clock alone, so one that is behind erases nothing early."""
    commit = commit or (lambda build: store.commit(build)[0])
    root = Filter((), valid_at=Moment(store.ledger.clock_us()))
    first = Reading(store.snapshot(), root)
    old, old_events = _old(first)
    due, erased = _ended(first, old) | old_events, 0
    # Newest first, since what was drawn from a node must go before it or with it.
    for end in range(len(due), 0, -_NODES_PER_COMMIT):
        for _ in range(_ATTEMPTS):
            reading = Reading(store.snapshot(), root)
            if _rules(reading) != _rules(first):
                return erased
            nodes = due[max(0, end - _NODES_PER_COMMIT) : end] & reading.scope.members
            nodes = _unneeded(reading, _ended(reading, nodes) | (nodes & old_events))
            if (count := commit(partial(_erase, store, reading, nodes)) if nodes else 0) != _OVERTAKEN:
                erased += count
                break
    return erased


def _rules(reading: Reading) -> BitMap:
    return reading.view.tagged(Tag.KIND.of(Kind.RETENTION)) - reading.view.erased()


def _old(reading: Reading) -> tuple[BitMap, BitMap]:
    """Return what is older than its rule allows, and those of its events that go even while they hold."""
    snapshot, view, ledger = reading.snapshot, reading.view, reading.snapshot.ledger
    rules = {stored.entry.home or 0: stored.content().metadata for stored in ledger.nodes(list(_rules(reading)))}
    old, events, governed = BitMap(), BitMap(), view.erased() | view.tagged(Tag.KIND.of(Kind.ENTITY))
    # Innermost first, since the nearest rule decides.
    for world in sorted(rules, key=lambda home: -len(snapshot.worlds.at(ledger, home).lineage)):
        nodes = view.tagged(Tag.MEMBER.of(world)) - governed
        governed |= nodes
        if (max_age_us := rules[world]["max_age_us"]) is not None:
            numbers, born_before = to_ordinals(nodes), reading.time - max_age_us
            times = view.columns["times"].take(numbers)
            recorded_before = ledger.tip_at(born_before - 1, view.tip.tx).node_count
            old |= (
                own := to_bitmap(numbers[(times < born_before) & ((times != BEGINNING) | (numbers < recorded_before))])
            )
            if rules[world]["events"]:
                events |= own & view.tagged(Tag.KIND.of(Kind.EVENT))
    return old, events


def _ended(root: Reading, nodes: BitMap) -> BitMap:
    """A fact that has ended in the root may hold in a world that sees less of its timeline."""
    snapshot, view, ledger = root.snapshot, root.view, root.snapshot.ledger
    hidden, authority = nodes & root.withdrawn.hidden, Authority(root)
    facts = (nodes & view.tagged(Tag.KIND.of(Kind.FACT))) - hidden
    facts &= authority.stale(facts)
    seen_from: dict[int, BitMap] = defaultdict(BitMap)
    is_placed, worlds = len(view.columns["placements"]) > 0, view.tagged(Tag.KIND.of(Kind.WORLD))
    for fact, stored in zip(facts, sharing_gil(ledger.each_node(facts)), strict=True):
        around = snapshot.worlds.at(ledger, stored.entry.home or 0).lineage
        for world in set(containers(ledger, root.graph, snapshot.worlds, fact, stored) if is_placed else around):
            if world and world in worlds:
                seen_from[world].add(fact)
    for world, theirs in seen_from.items():
        wanted = Filter(snapshot.worlds.at(ledger, world).path, valid_at=root.filter.valid_at)
        facts -= theirs - Authority(Reading(snapshot, wanted)).stale(theirs)
    return hidden | facts


def _unneeded(reading: Reading, due: BitMap) -> BitMap:
    """A summary that consolidation wrote goes with its sources, unless something that stays rests on it."""
    graph, summaries = reading.graph, reading.view.tagged(Tag.SUMMARY.of(0))
    resting: dict[int, list[int]] = {}

    def going_with(node: int) -> Iterator[int]:
        drawn = [*graph.sources(node, Link.DERIVED_FROM), *graph.targets(node, Link.IMPLIES)]
        # Without it they would leave a world's sight, or cease to be disputed.
        drawn += graph.targets(node, Link.CONTAINS)
        drawn += () if node in reading.withdrawn.hidden else graph.neighbours(node, Link.CONTRADICTS)
        resting[node] = [other for other in drawn if other not in reading.view.erased()]
        return (other for other in resting[node] if other in summaries)

    going = BitMap(sharing_gil(closure(due, going_with)))
    grounds: dict[int, list[int]] = defaultdict(list)
    for node, others in resting.items():
        for other in others:
            grounds[other].append(node)
    return due - BitMap(closure([node for node in grounds if node not in going], lambda node: grounds.get(node, ())))


def _erase(store: Store, reading: Reading, nodes: BitMap, draft: Draft) -> int:
    since = (
        entry for commit in draft.commits(reading.known.tx, draft.previous.tx) for entry in commit.decode_entries()
    )
    if any(_could_save(entry, nodes) for entry in since):
        return _OVERTAKEN
    return Erasure(Writer(store, draft, ()), Cause.TIDIED).run(nodes)


def _could_save(entry: Entry, nodes: BitMap) -> bool:
    """Whether it may have made one of the nodes hold again, or be needed."""
    if isinstance(entry, EdgeEntry):
        is_theirs = entry.source in nodes or entry.target in nodes
        return is_theirs or not entry.linked or entry.type in (Link.MERGED, Link.CONTAINS)
    if isinstance(entry, NodeEntry):
        return entry.kind in (Kind.DEFINITION, Kind.RETENTION)
    return isinstance(entry, RetractEntry)
