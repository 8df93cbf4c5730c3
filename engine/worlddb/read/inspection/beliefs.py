"""A timeline on both axes: what was believed of it, from each commit that changed that."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identity_of
from worlddb.read.facts.timeline_reads import describe_periods
from worlddb.read.inspection.subjects import subject_of
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter, InspectBeliefs
from worlddb_ledger import FOREVER, Link, Moment

_BELIEFS = 12
_ASSERTIONS = 40
# Facts that change nothing in sight, such as late ones about the distant past, would otherwise all be visited.
_STEPS = 48


def inspect_beliefs(snapshot: Snapshot, request: InspectBeliefs) -> dict[str, Any]:
    """The last beliefs up to `known_at`, newest first, each of the last assertions that start by `valid_at`."""
    wanted = request.filter
    top = Reading(snapshot, wanted)
    entity = subject_of(top.latest(), request.id)
    until = FOREVER if wanted.valid_at is None else wanted.valid_at.us

    @cache
    def read(tx: int) -> tuple[dict[str, Any], int]:
        """The belief, and the last commit by then that added a fact which starts by `until`, or decided a merge."""
        reading = Reading(snapshot, Filter(wanted.world), as_of=tx)
        identity = identity_of(reading, entity) if reading.believes(entity) else ()
        authority = Authority(reading)
        timeline = authority.timeline(identity, request.predicate)
        periods, since = timeline.last_periods(_ASSERTIONS, until)
        facts = authority.facts_on(timeline.parts)
        if wanted.valid_at is not None:
            numbers = to_ordinals(facts)
            facts = to_bitmap(numbers[top.view.columns["times"].take(numbers) <= until])
        known = facts.rank(reading.known.node_count - 1) if facts else 0
        marks = [snapshot.ledger.node(facts[known - 1]).tx] if known else []
        marks += (reading.graph.last_changed(each, Link.MERGED) for each in identity)
        belief = {"periods": describe_periods(reading, periods), "single": timeline.single and len(periods) > 1}
        return belief | {"since": None if since is None else Moment(since).to_datetime()}, max(marks, default=0)

    def changes(first: int, last: int) -> Iterator[int]:
        """Between two marks, a belief changes by a retirement, a retraction or a definition. Halving finds those."""
        if read(first)[0] != read(last)[0]:
            if last == first + 1:
                yield last
            else:
                yield from changes(middle := (first + last) // 2, last)
                yield from changes(first, middle)

    # What was believed before the horizon is no longer known, so the belief there comes last.
    found, end, horizon = list[int](), top.known.tx, snapshot.ledger.horizon().tx
    for _ in range(_STEPS):
        if end < max(horizon, 1) or len(found) >= _BELIEFS:
            break
        mark = max(read(end)[1], horizon)
        found += islice(changes(mark, end), _BELIEFS - len(found))
        is_new = read(mark - 1)[0] != read(mark)[0] if mark > horizon else mark and read(mark)[0]["periods"]
        if len(found) < _BELIEFS and is_new:
            found.append(mark)
        end = found[-1] - 1 if len(found) >= _BELIEFS else max(mark - 1, 0)
    beliefs = [
        {"tx": tx, "recorded_at": Moment(snapshot.ledger.tip(tx).recorded_at or 0).to_datetime()} | read(tx)[0]
        for tx in found
    ]
    return {"beliefs": beliefs, "earlier": end if end >= max(horizon, 1) and read(end)[1] else None}
