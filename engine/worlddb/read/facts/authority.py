"""The ledger's word on facts, for one read: which hold, which are disputed, and what supports them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.read.facts.assertions import judge_together
from worlddb.read.facts.clashes import Claim, clash
from worlddb.read.facts.identities import Identity, identity_of, merged_with
from worlddb.read.facts.many_values import ManyValues
from worlddb.read.facts.outlines import OutlinedTimeline
from worlddb.read.facts.repeats import Held, count_of, in_order
from worlddb.read.facts.veils import has_veils, last_shown
from worlddb.read.select.selection import Reading
from worlddb.read.select.shelf_life import ShelfLife
from worlddb.requests import Filter
from worlddb_ledger import (
    FactEntry,
    Graph,
    Kind,
    Link,
    Period,
    Timeline,
    Tip,
    closure,
    entity_in,
    is_single,
)

# A timeline on which this many facts hold is kept for later reads, since to judge one of them means reading them all.
_CROWDED = 256
_FACT_BYTES = 600
# Of a period with more facts than this, an answer has only the first and the latest.
_CITED_MOST = 32
# To judge all of a scope from the columns costs as much as reading this many facts, and one more for so many rows.
_JUDGED_TOGETHER, _COLUMN_ROWS_PER_FACT = 8, 1000


class Support(NamedTuple):
    """`is_complete` is False if the node was given sources and none of them is left."""

    sources: list[int]
    is_complete: bool


class _Covered(NamedTuple):
    """All that lies beneath a summary, and holds."""

    nodes: BitMap
    life: ShelfLife


_HOLDING, _COVERED = Slot[tuple[Held, ShelfLife]](), Slot[_Covered]()


class Authority:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self._ledger = reading.snapshot.ledger
        self._timelines: dict[int, Timeline] = {}
        self._subjects: dict[tuple[int, ...], Identity] = {}
        self._single: dict[tuple[int, str], bool] = {}
        self._periods: dict[tuple[int, ...], list[Period]] = {}
        self._holding: dict[tuple[int, ...], Held] = {}
        # The facts that are known to hold on timelines where many do.
        self._long = BitMap()
        self._lives: dict[tuple[int, ...], ShelfLife] = {}

    @cached_property
    def _summaries(self) -> BitMap:
        return self.reading.view.tagged(Tag.SUMMARY.of(0))

    @cached_property
    def facts(self) -> BitMap:
        """All the store's, whatever their world."""
        return self.reading.view.tagged(Tag.KIND.of(Kind.FACT))

    def timeline_parts(self, subject: Identity) -> BitMap:
        """The subject's stored timelines in the scope, whatever their predicate."""
        view = self.reading.view
        parts = BitMap.union(BitMap(), *(view.tagged(Tag.TIMELINE_OF.of(entity)) for entity in subject))
        return self.reading.known_only(parts & self.reading.scope.structure)

    def facts_on(self, parts: Iterable[int]) -> BitMap:
        """All on these stored timelines, whether or not they are in sight."""
        view = self.reading.view
        return BitMap().union(*(view.tagged(Tag.TIMELINE.of(part)) for part in parts))

    def timeline(self, subject: Identity, predicate: str, also: Iterable[int] = ()) -> Timeline:
        reading = self.reading
        parts = (self.timeline_parts(subject) & reading.view.tagged(Tag.PREDICATE.named(predicate))) | BitMap(also)
        veiled = self._add_lost_parts(subject, predicate, parts) if reading.view.tip.erased else {}
        self._subjects[tuple(parts)] = subject
        single = any(self._is_single(part, predicate) for part in parts)
        if not veiled:
            return OutlinedTimeline(reading, tuple(parts), single=single, identify=self._identify)
        return Timeline(
            self._ledger,
            tuple(parts),
            single=single,
            known=reading.known,
            is_retracted=reading.withdrawn.retracted.__contains__,
            identify=self._identify,
            veiled=veiled,
            twinned=reading.view.flags.twinned,
        )

    def timeline_with(self, part: int) -> Timeline:
        """The timeline that a stored one is part of."""
        if part not in self._timelines:
            stored = self._ledger.node(part)
            subject = identity_of(self.reading, stored.entry.about or 0)
            self._timelines[part] = self.timeline(subject, "" if stored.body is None else stored.content().text, [part])
        return self._timelines[part]

    def timeline_of(self, node: int) -> Timeline | None:
        """None unless the node is a fact."""
        if node not in self.facts:
            return None
        entry = self._ledger.node(node).entry
        return self.timeline_with(entry.timeline) if isinstance(entry, FactEntry) else None

    def holding(self, timeline: Timeline) -> Sequence[Period]:
        """The periods that cover the read's valid time."""
        return self.held(timeline).periods

    def held(self, timeline: Timeline) -> Held:
        parts, reading = tuple(timeline.parts), self.reading
        if parts not in self._holding:
            key = (parts, reading.scope.key)
            held, life = reading.snapshot.caches.get(_HOLDING, key) or (None, None)
            if held is not None and life is not None and life.covers(reading):
                self._holding[parts] = held
            else:
                if isinstance(timeline, OutlinedTimeline):
                    held = timeline.held()
                else:
                    held = Held(timeline.holding(reading.time), reading.scope.members)
                self._holding[parts] = held
                if held.stretch_count >= _CROWDED:
                    weight = _FACT_BYTES * held.stretch_count
                    reading.snapshot.caches.put(_HOLDING, key, (held, self._life_of(timeline)), weight)
            if len(self._holding[parts]) > _CITED_MOST:
                self._long |= self._holding[parts].facts
        return self._holding[parts]

    def during(self, timeline: Timeline, start: int, end: int) -> list[Period]:
        """The periods that overlap an interval, each to its very end. This reads the whole timeline."""
        key = tuple(timeline.parts)
        if key not in self._periods:
            self._periods[key] = timeline.periods()
        return [period for period in self._periods[key] if period.start < end and period.end > start]

    def facts_of(self, periods: Iterable[Period]) -> list[int]:
        """A fact placed here from elsewhere does not bring the rest of its timeline into sight."""
        return [fact for period in periods for fact in self.each_fact(period)]

    def each_fact(self, period: Period, *, backward: bool = False) -> Iterator[int]:
        """Those in sight, by start."""
        return filter(self.reading.sees, in_order(self.reading.view, period, backward=backward))

    def firsts_of(self, periods: Iterable[Period], among: BitMap | None = None) -> list[int]:
        fits = (lambda _: True) if among is None else among.__contains__
        return [fact for period in periods for fact in islice(filter(fits, self.each_fact(period)), 1)]

    def firsts_holding(self, timeline: Timeline, among: BitMap) -> list[int]:
        held = self.held(timeline)
        return held.firsts(among) if isinstance(held, ManyValues) else self.firsts_of(held.periods, among)

    def cited(self, period: Period, fits: Callable[[int], bool] | None = None) -> list[int]:
        """The facts that an answer gives for a period, out of those in sight that fit."""
        return cited(self.reading, period, lambda fact: self.reading.sees(fact) and (fits is None or fits(fact)))

    def holds(self, node: int) -> bool:
        """Whether a node in sight holds at the read's valid time."""
        if (timeline := self.timeline_of(node)) is not None:
            return node in self.held(timeline)
        return self._stands(node) and (node not in self._summaries or self.covered_by(node) is not None)

    def covered_by(self, summary: int) -> BitMap | None:
        """Return all that lies beneath one of consolidation's summaries, or None if any of it no longer holds."""
        covered = self._covered(summary)
        return covered and covered.nodes

    def stale(self, candidates: Iterable[int]) -> BitMap:
        """Return the stale summaries, and all that does not hold on each timeline where a candidate does not."""
        stale = BitMap()
        for node in candidates:
            if node in self._long:
                continue
            if node in self._summaries and not self.holds(node):
                stale.add(node)
            if node not in stale and (timeline := self.timeline_of(node)) and node not in self.held(timeline):
                stale |= self.facts_on(timeline.parts) - self.held(timeline).facts
        return stale

    def without_stale(self, nodes: BitMap) -> BitMap:
        """Those that hold, of nodes in sight that are not withdrawn."""
        facts, in_scope = nodes & self.facts, self.facts.intersection_cardinality(self.reading.scope.members)
        if len(facts) >= _JUDGED_TOGETHER + in_scope // _COLUMN_ROWS_PER_FACT:
            holding, undecided = judge_together(self.reading)
            nodes, facts = nodes - (facts - holding - undecided), facts & undecided
        return nodes - self.stale(facts | (nodes & self._summaries))

    def timelines_holding(self, nodes: Iterable[int]) -> Iterator[Timeline]:
        """Each timeline on which one of the nodes holds, once."""
        passed = BitMap()
        for node in nodes:
            if node not in passed and (timeline := self.timeline_of(node)) and node in self.held(timeline):
                passed |= self.held(timeline).facts
                yield timeline

    def contradictions(self, node: int) -> list[int]:
        """The nodes that hold, and that an explicit edge sets against this one."""
        if node not in self.reading.view.flags.disputed:
            return []
        others = filter(self.reading.sees, self.reading.graph.neighbours(node, Link.CONTRADICTS))
        return [other for other in others if self.holds(other) and not self.has_lapsed(node, other)]

    def claim(self, fact: int) -> Claim:
        stored = self._ledger.node(fact)
        part = stored.entry.timeline if isinstance(stored.entry, FactEntry) else 0
        timeline, predicate = self.timeline_with(part), stored.content().predicate or ""
        subject = self._subjects[tuple(timeline.parts)][0]
        return Claim(subject, predicate, timeline.single, self._identify(stored.value_key or b""))

    def conflict(self, timeline: Timeline, fits: Callable[[int], bool] | None = None) -> list[int]:
        """Every side of what is disputed on the timeline, or nothing. Rival periods give the facts that fit, if any."""
        held = self.held(timeline)
        if timeline.single and len(held.periods) > 1:
            return [fact for period in held.periods for fact in self.cited(period, fits) or self.cited(period)]
        is_many = len(held) > _CITED_MOST
        disputed = held.facts & self.reading.view.flags.disputed if is_many else self.facts_of(held.periods)
        sides = (side for fact in disputed for other in self.contradictions(fact) for side in (fact, other))
        return list(dict.fromkeys(sides))

    def support(self, node: int) -> Support:
        """Support is fetched subject only to scope and `known_at`."""
        graph = self.reading.graph
        cited = list(graph.targets(node, Link.DERIVED_FROM, past=True))
        sources = [*graph.targets(node, Link.DERIVED_FROM)] if cited else []
        sources = list(filter(self.can_support, {*sources, *graph.sources(node, Link.IMPLIES)}))
        starts = {source: stored.start for source, stored in zip(sources, self._ledger.nodes(sources), strict=True)}
        return Support(sorted(sources, key=lambda source: (starts[source], source)), bool(sources) or not cited)

    def can_support(self, node: int) -> bool:
        """It may have ended, but not have been put wrongly. A summary is as good as what it was made from."""
        reading = self.reading
        if not reading.believes(node) or node in reading.withdrawn.amended:
            return False
        return node not in self._summaries or all(map(self.can_support, reading.graph.targets(node, Link.DERIVED_FROM)))

    def _is_single(self, part: int, predicate: str) -> bool:
        reading, ledger = self.reading, self._ledger
        home = ledger.node(part).entry.home or 0
        is_erased = reading.view.tip.erased and home in reading.view.erased()
        if is_erased and Graph(ledger, reading.view.tip.tx).state(part, Link.TWIN, part):
            return True
        if (key := (home, predicate)) not in self._single:
            self._single[key] = is_single(ledger, reading.snapshot.worlds, *key, reading.known.node_count)
        return self._single[key]

    def _add_lost_parts(self, subject: Identity, predicate: str, parts: BitMap) -> dict[int, Tip]:
        """Add the parts that erasure took out of sight, since they still end others. Return those that are veiled."""
        reading, view = self.reading, self.reading.view
        others, veiled = BitMap(), {}
        if has_veils(reading):
            others = others.union(*(view.tagged(Tag.TIMELINE_OF.of(each)) for each in merged_with(reading, subject[0])))
            others &= view.tagged(Tag.PREDICATE.named(predicate))
        # Erasure holds at every `known_at`, so the edges that it leaves are read as of now.
        graph = Graph(self._ledger, view.tip.tx)

        def was_seen(part: int) -> bool:
            return part in reading.scope.structure or reading.has_seen(part)

        def is_ours(part: int) -> bool:
            return self._ledger.node(part).entry.about in entities()

        def tied_to(part: int) -> Iterable[int]:
            """Never by way of another world's or subject's part, or erasing that would change these answers."""
            sources = (each for each in graph.sources(part, Link.TWIN) if was_seen(each) or last_shown(reading, each))
            return filter(is_ours, sources)

        entities = cache(lambda: _with_tied(reading, graph, subject[0]))
        for part in reading.known_only(BitMap(closure([*parts, *filter(is_ours, others)], tied_to)) - parts):
            if was_seen(part):
                parts.add(part)
            elif (tip := last_shown(reading, part)) is not None:
                parts.add(part)
                veiled[part] = tip
        return veiled

    def has_lapsed(self, one: int, other: int) -> bool:
        """Whether the edge only said what followed from merges and definitions that have changed since."""
        reading, pair = self.reading, (one, other)
        if not BitMap(pair) <= self.facts or clash(*map(self.claim, pair)):
            return False
        tx = max(reading.graph.linked_at(a, Link.CONTRADICTS, b) for a, b in (pair, pair[::-1]))
        then = Reading(reading.snapshot, Filter(reading.filter.world), as_of=tx)
        return clash(*map(Authority(then).claim, pair))

    def _stands(self, node: int) -> bool:
        return self.reading.believes(node) and node not in self.reading.withdrawn.hidden

    def _life_of(self, timeline: Timeline) -> ShelfLife:
        parts, time = tuple(timeline.parts), self.reading.time
        if parts not in self._lives:
            until = min(timeline.next_change(time), self.held(timeline).until)
            self._lives[parts] = ShelfLife.of(self.reading, time, until, self._subjects[parts])
        return self._lives[parts]

    def _covered(self, summary: int) -> _Covered | None:
        """Worked out by the read, so that no way of changing a source can be missed."""
        reading, cache = self.reading, self.reading.snapshot.caches
        key = (summary, reading.scope.key)
        known = cache.get(_COVERED, key)
        if known is not None and known.life.covers(reading):
            return known
        nodes, withdrawn = BitMap(reading.graph.targets(summary, Link.DERIVED_FROM)), reading.withdrawn
        if not nodes or not nodes <= reading.scope.members or nodes.intersect(withdrawn.hidden):
            return None
        lives = []
        for fact in nodes & self.facts:
            if (timeline := self.timeline_of(fact)) is None or fact not in self.held(timeline):
                return None
            lives.append(self._life_of(timeline))
        for source in nodes & self._summaries:
            if (inner := self._covered(source)) is None:
                return None
            nodes |= inner.nodes
            lives.append(inner.life)
        covered = _Covered(nodes, ShelfLife.of(reading, withdrawn.since, withdrawn.until).within(lives))
        cache.put(_COVERED, key, covered, 2 * (len(nodes) + len(covered.life.subjects)))
        return covered

    def _identify(self, value_key: bytes) -> Hashable:
        entity = entity_in(value_key)
        if entity is None:
            return value_key
        identity = identity_of(self.reading, entity)
        return next(filter(self.reading.sees, identity), identity[0])


def _with_tied(reading: Reading, graph: Graph, entity: int) -> list[int]:
    """All that are merged with it, and the erased entities that a sync has tied to those."""

    def tied_to(each: int) -> list[int]:
        tied = graph.sources(each, Link.TWIN) if each in reading.view.flags.twinned else ()
        return [other for source in tied for other in merged_with(reading, source)]

    return list(closure(merged_with(reading, entity), tied_to))


def cited(reading: Reading, period: Period, fits: Callable[[int], bool] | None = None) -> list[int]:
    """All the period's facts that fit or, if it has very many, the first and the latest."""
    facts = filter(fits or (lambda _: True), in_order(reading.view, period))
    if not is_abridged(period):
        return list(facts)
    latest = filter(fits or (lambda _: True), in_order(reading.view, period, backward=True))
    return [] if (first := next(facts, None)) is None else list(dict.fromkeys([first, next(latest)]))


def is_abridged(period: Period) -> bool:
    return count_of(period) > _CITED_MOST
