"""Decides which of some old nodes may go, as of one commit and one valid time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.jobs.retention.thinning import only_repeating
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.holding import timelines_of
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger import FOREVER, Kind, Link, Timeline, closure, containers, sharing_gil

# A restatement with any other edge says something that its period's other facts do not.
_PLAIN_LINKS = frozenset({Link.DERIVED_FROM, Link.REFERS_TO, Link.TWIN})


class Judge:
    def __init__(self, root: Reading, events: BitMap, one_source: BitMap) -> None:
        """The `events` go even while they hold. A fact needs no source in `one_source` but its latest."""
        self._root, self._events, self._one_source = root, events, one_source
        self._ledger, self._view = root.snapshot.ledger, root.view
        self._authority = Authority(root)
        self._authority_in = cache(self._authority_of)
        self._edges = cache(lambda node, outgoing: list(root.graph.edges(node, outgoing=outgoing)))
        self._latest_source = cache(self._find_latest_source)
        # For each stored timeline that was judged, the valid time at which that must be done again.
        self.next_changes: dict[int, int] = {}

    def going(self, nodes: BitMap, staying: BitMap) -> BitMap:
        """Return those that may go, and those of the old nodes in `staying` that stayed only for their sake."""
        due = self._due(nodes)
        if staying:
            leading_on = staying | self._view.tagged(Tag.SUMMARY.of(0))
            near = closure(due, lambda node: filter(leading_on.__contains__, self._neighbours(node)))
            due |= self._due(BitMap(near) & staying)
        return self._unneeded(due)

    def _due(self, nodes: BitMap) -> BitMap:
        hidden = nodes & self._root.withdrawn.hidden
        facts = (nodes & self._authority.facts) - hidden
        stale, repeats = BitMap(), BitMap()
        for timeline in sharing_gil(timelines_of(self._authority, facts)):
            own, held = facts & self._authority.facts_on(timeline.parts), self._held(self._authority, timeline)
            stale |= own - held
            repeats.update(filter(self._is_plain, only_repeating(self._authority, timeline, own & held, self._at_home)))
        return hidden | (nodes & self._events) | repeats | self._ended_everywhere(stale)

    def _ended_everywhere(self, facts: BitMap) -> BitMap:
        """A fact that has ended in the root may hold in a world that sees less of its timeline."""
        root, ledger, places = self._root, self._ledger, self._root.snapshot.worlds
        seen_from: dict[int, BitMap] = defaultdict(BitMap)
        is_placed, worlds = len(self._view.columns["placements"]) > 0, self._view.tagged(Tag.KIND.of(Kind.WORLD))
        for fact, stored in zip(facts, sharing_gil(ledger.each_node(facts)), strict=True):
            around = places.at(ledger, stored.entry.home or 0).lineage
            for world in set(containers(ledger, root.graph, places, fact, stored) if is_placed else around):
                if world and world in worlds:
                    seen_from[world].add(fact)
        for world, theirs in seen_from.items():
            authority = self._authority_in(world)
            for timeline in sharing_gil(timelines_of(authority, theirs)):
                facts -= self._held(authority, timeline)
        return facts

    def _held(self, authority: Authority, timeline: Timeline) -> BitMap:
        held = authority.held(timeline)
        until = min([timeline.next_change(self._root.time), *(period.end for period in held.periods)])
        for part in timeline.parts if until != FOREVER else ():
            self.next_changes[part] = min(until, self.next_changes.get(part, until))
        return held.facts

    def _unneeded(self, due: BitMap) -> BitMap:
        """A summary that consolidation wrote goes with its sources, unless something that stays rests on it."""
        summaries, resting = self._view.tagged(Tag.SUMMARY.of(0)), dict[int, list[int]]()

        def going_with(node: int) -> Iterable[int]:
            resting[node] = [other for other in self._resting_on(node) if other not in self._view.erased()]
            return (other for other in resting[node] if other in summaries)

        going = BitMap(sharing_gil(closure(due, going_with)))
        grounds: dict[int, list[int]] = defaultdict(list)
        for node, others in resting.items():
            for other in others:
                grounds[other].append(node)
        staying = [node for node in grounds if node not in going]
        return due - BitMap(closure(staying, lambda node: grounds.get(node, ())))

    def _resting_on(self, node: int) -> Iterator[int]:
        is_disputing = node not in self._root.withdrawn.hidden
        for link, other in self._edges(node, False):
            if link == Link.DERIVED_FROM and not self._can_spare(other, node):
                yield other
            if link == Link.CONTRADICTS and is_disputing:
                yield other
        # Without it they would leave a world's sight, or cease to be disputed.
        links = (Link.IMPLIES, Link.CONTAINS, *([Link.CONTRADICTS] if is_disputing else []))
        yield from (other for link, other in self._edges(node, True) if link in links)

    def _can_spare(self, drawn: int, source: int) -> bool:
        if source not in self._one_source or drawn not in self._authority.facts or drawn in self._view.erased():
            return False
        return self._latest_source(drawn) not in (source, None)

    def _find_latest_source(self, fact: int) -> int | None:
        return next(reversed(self._at_home(fact).support(fact).sources), None)

    def _is_plain(self, fact: int) -> bool:
        return all(link in _PLAIN_LINKS for outgoing in (True, False) for link, _ in self._edges(fact, outgoing))

    def _neighbours(self, node: int) -> Iterator[int]:
        return (other for outgoing in (True, False) for _, other in self._edges(node, outgoing))

    def _at_home(self, fact: int) -> Authority:
        """Its own world sees the least of its sources."""
        return self._authority_in(self._ledger.node(fact).entry.home or 0)

    def _authority_of(self, world: int) -> Authority:
        snapshot = self._root.snapshot
        path = snapshot.worlds.at(self._ledger, world).path
        return Authority(Reading(snapshot, Filter(path, valid_at=self._root.filter.valid_at)))
