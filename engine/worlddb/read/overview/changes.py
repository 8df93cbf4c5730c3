"""`changes_since`: the facts and memories that began or ended in a period, and what was told in it as news."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.withdrawals import Ending
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.holding import fact_for, timelines_of
from worlddb.read.overview.choosing import manner, varied, wanted
from worlddb.read.overview.packing import Offer, Overview
from worlddb.read.overview.sequels import Sequels
from worlddb.read.overview.subjects import Subject, find_subject
from worlddb.read.overview.weighing import Scales
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import GetChangesSince
from worlddb.results import Entity, Reason, Recall
from worlddb_kernels.turns import Voice
from worlddb_ledger import Timeline

# No index has the ends of facts, so this many timelines are looked at for those, the last written first.
_TIMELINES_MAX = 1000
_PERIODS_SHOWN = 3
_NEWS, _LASTING = 0.4, 1.0
# Below either of these a turn is no news, and stays out however much room there is.
_WORTH_MIN, _LASTING_MIN = 0.25, -0.12
_WORTH_MIN_BY_WORDS = 0.05
_EARLIER_TRIED = 2


def changes_since(snapshot: Snapshot, request: GetChangesSince) -> Recall:
    authority = Authority(reading := Reading(snapshot, request.filter))
    overview = Overview(authority, "changes", request.max_tokens, request.count_tokens)
    if (subject := find_subject(authority, request.subject)) is None:
        return overview.refuse(Reason.AMBIGUOUS_ENTITY)
    until = reading.time + 1 if request.until is None else request.until.us
    return changes_of(overview, request.subject, subject, request.since.us, until)


def changes_of(overview: Overview, who: str | Entity | None, subject: Subject, since: int, until: int) -> Recall:
    authority, most = overview.authority, overview.lines_max
    reading, nodes = authority.reading, subject.statements.nodes
    changed = chain.from_iterable(_of_facts(authority, own, since, until, most) for own in subject.facts)
    recorded = [*islice(changed, most), *_ended(reading, who, since, until, most)]
    scales, starts = Scales(reading), reading.view.columns["starts"].take(nodes)
    weighed = scales.weigh(Eligible(to_bitmap(nodes[(since <= starts) & (starts < until)])), by_news=True)
    worth = _NEWS * weighed.news.clip(0, 1) + _LASTING * weighed.lasting + manner(weighed)
    is_wanted = (worth >= _WORTH_MIN) & (weighed.lasting >= _LASTING_MIN) | (weighed.traits["voice"] == int(Voice.NONE))
    if not scales.has_vectors:
        # Words alone cannot tell news from a remark.
        is_wanted = wanted(weighed, worth >= _WORTH_MIN_BY_WORDS)
    if not recorded and not is_wanted.any():
        return overview.refuse(Reason.NO_EVIDENCE, "this world knows of no change in that time.")
    sequels, earlier = (
        Sequels(authority.reading, scales, subject.statements),
        Eligible(to_bitmap(nodes[starts < since])),
    )

    def with_what_it_updates(node: int) -> list[int]:
        near = scales.nearest(node, earlier, _EARLIER_TRIED) if earlier.size else []
        return [
            node,
            *islice((each for each in near if sequels.of(each).is_named and sequels.of(each).nodes[0] == node), 1),
        ]

    statements = ((with_what_it_updates(node), gain) for node, gain in varied(weighed, worth, is_wanted))
    return overview.pack(sequels, recorded, statements, int(is_wanted.sum()))


def _of_facts(authority: Authority, facts: BitMap, since: int, until: int, most: int) -> Iterator[Offer]:
    """For each timeline that changed, its last periods that began or ended, and the one that held before."""
    numbers = to_ordinals(facts)
    starts = authority.reading.view.columns["starts"].take(numbers)
    begun = timelines_of(authority, to_bitmap(numbers[(since <= starts) & (starts < until)]))
    older = islice(timelines_of(authority, to_bitmap(numbers[starts < since])), _TIMELINES_MAX)
    seen = set[tuple[int, ...]]()
    for timeline in chain(islice(begun, most + _TIMELINES_MAX), (t for t in older if _has_end(t, since, until))):
        if (parts := tuple(timeline.parts)) in seen:
            continue
        seen.add(parts)
        periods = [
            each for each in authority.during(timeline, since - 1, until) if each.start >= since or each.end < until
        ]
        if timeline.single and len(periods) > _PERIODS_SHOWN:
            periods = [periods[0], *periods[1 - _PERIODS_SHOWN :]]
        found = list(islice(filter(None, (fact_for(authority, period, facts) for period in reversed(periods))), most))
        yield from ((each, 1.0) for each in ([found] if timeline.single else ([fact] for fact in found)) if each)


def _has_end(timeline: Timeline, since: int, until: int) -> bool:
    return timeline.next_change(since - 1) < until or any(each.end < until for each in timeline.holding(since - 1))


def _ended(reading: Reading, who: str | Entity | None, since: int, until: int, most: int) -> list[Offer]:
    """The subject's memories, other than facts, that were retired or superseded in the period."""
    if not reading.withdrawn.hidden.intersect(reading.scope.members):
        return []
    endings = reading.view.columns["endings"].whole()[: reading.withdrawn.rows]
    is_within = (endings["kind"] == int(Ending.END)) & (since <= endings["at"]) & (endings["at"] < until)
    ended = (to_bitmap(np.unique(endings["node"][is_within])) & reading.withdrawn.hidden) - reading.withdrawn.retracted
    if not (ended := (ended & reading.scope.members) - reading.withdrawn.amended):
        return []
    then = find_subject(Authority(Reading(reading.snapshot, replace(reading.filter, include_superseded=True))), who)
    return [([node], 1.0) for node in list(ended & then.statements.bitmap)[::-1][:most]] if then else []
