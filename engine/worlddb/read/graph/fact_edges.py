"""The edges that facts have without being linked: to their entities, and to their neighbours on a timeline."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, takewhile

from pyroaring import BitMap

from worlddb.index.tagging import name_in, value_tag
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identities_named, identity_of, names_of
from worlddb.read.facts.repeats import facts_in
from worlddb.read.select.selection import Reading
from worlddb_ledger import (
    FOREVER,
    STARTS,
    TIME_BIAS,
    FactEntry,
    Family,
    Kind,
    Timeline,
    entity_in,
    pack,
    pack_time,
    unpack,
)


def entities_of(authority: Authority, node: int) -> list[int]:
    """A fact's subject, and its value if that is an entity or names one."""
    ledger = authority.reading.snapshot.ledger
    stored = ledger.node(node)
    if not isinstance(stored.entry, FactEntry):
        return []
    value = entity_in(stored.value_key)
    if stored.body is not None and (name := name_in(stored.content())):
        value = _entity_named(authority.reading, name, stored.entry.home)
    return [entity for entity in (ledger.node(stored.entry.timeline).entry.about, value) if entity is not None]


def facts_of(reading: Reading, entity: int) -> BitMap:
    """The reverse of `entities_of`, whether the facts hold or not."""
    ledger, view = reading.snapshot.ledger, reading.view
    facts, stored = view.tagged(Tag.ABOUT.of(entity)), ledger.node(entity)
    if stored.entry.kind is Kind.ENTITY and stored.body is not None:
        for name in names_of(reading, entity):
            naming = view.tagged(value_tag(stored.entry.home, name))
            if naming and _entity_named(reading, name, stored.entry.home) in identity_of(reading, entity):
                facts = facts | naming
    return reading.known_only(facts & reading.scope.members)


def _entity_named(reading: Reading, name: str, home: int | None) -> int | None:
    """In the fact's own world, so that one user's text never leads to another's entity. Namesakes lead nowhere."""
    ledger = reading.snapshot.ledger
    own = ([each for each in same if ledger.node(each).entry.home == home] for same in identities_named(reading, name))
    found = [entities[0] for entities in own if entities]
    return found[0] if len(found) == 1 else None


def newest_facts_of(authority: Authority, entity: int) -> Iterator[int]:
    """Those of `facts_of` that the query shows. A past is dropped in one step, so a long timeline costs little."""
    reading = authority.reading
    facts = BitMap(facts_of(reading, entity))
    while facts:
        fact = facts.max()
        facts.remove(fact)
        if reading.filter.include_superseded or not (stale := authority.stale([fact])):
            yield fact
        else:
            facts -= stale


def rivals(authority: Authority, fact: int) -> list[int]:
    """The facts of another value that hold together with this one, where only one value may."""
    timeline = authority.timeline_of(fact)
    if timeline is None or not timeline.single or len(periods := authority.holding(timeline)) < 2:
        return []
    others = [period for period in periods if fact not in facts_in(period)]
    return authority.facts_of(others) if len(others) < len(periods) else []


def superseded_by(authority: Authority, fact: int) -> list[int]:
    """The facts of each open period that this one's start brought to an end."""
    timeline = authority.timeline_of(fact)
    if timeline is None or not timeline.single or not authority.reading.believes(fact):
        return []
    return _ended_at(authority, timeline, authority.reading.snapshot.ledger.node(fact).start)


def successors(authority: Authority, fact: int) -> list[int]:
    """The reverse of `superseded_by`. It reads only as far as the fact's own period goes."""
    timeline = authority.timeline_of(fact)
    if timeline is None or not timeline.single:
        return []

    def has_ended(start: tuple[int, int]) -> bool:
        return not any(fact in facts_in(period) for period in timeline.holding(start[0]))

    after = authority.reading.snapshot.ledger.node(fact).start
    later = _starts_from(authority, timeline, after + 1)
    starts: list[tuple[int, int]] = []
    while more := list(islice(later, len(starts) + 1)):
        starts += more
        if has_ended(starts[-1]):
            end = starts[bisect_left(starts, True, key=has_ended)][0]
            if fact not in _ended_at(authority, timeline, end):
                return []
            held = BitMap().union(*map(facts_in, timeline.holding(end)))
            return [other for other in _starting_at(authority, timeline, end) if other in held]
    return []


def _ended_at(authority: Authority, timeline: Timeline, start: int) -> list[int]:
    going_on = {period.value for period in timeline.holding(start)}
    before = timeline.holding(start - 1)
    return authority.facts_of(period for period in before if period.end == FOREVER and period.value not in going_on)


def _starting_at(authority: Authority, timeline: Timeline, time: int) -> list[int]:
    return [fact for _, fact in takewhile(lambda start: start[0] == time, _starts_from(authority, timeline, time))]


def _starts_from(authority: Authority, timeline: Timeline, time: int) -> Iterator[tuple[int, int]]:
    """Yield (start, fact), earliest first."""
    reading = authority.reading
    source = reading.snapshot.ledger.source
    runs = (source.scan(Family.TABLES, STARTS + pack(part), pack_time(time)) for part in timeline.parts)
    for suffix, _ in heapq.merge(*runs):
        fact = unpack(suffix[8:])
        if fact < reading.known.node_count and fact not in reading.withdrawn.retracted:
            yield unpack(suffix[:8]) - TIME_BIAS, fact
