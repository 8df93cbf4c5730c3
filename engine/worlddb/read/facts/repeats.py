"""The facts of a period, where one stretch may stand for any number of them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.view import View
from worlddb_ledger import FOREVER, Period, periods


class Held(Mapping[int, Period]):
    """Each of the periods' facts that is in sight, with its period."""

    def __init__(self, periods: list[Period], in_sight: BitMap) -> None:
        self.periods: Sequence[Period] = periods
        # The first of their ends.
        self.until = min((period.end for period in periods), default=FOREVER)
        rows = [(stretch.assertion, period) for period in periods for stretch in period.stretches]
        self._own = {row.fact: period for row, period in rows}
        self._runs = [(row.repeats.facts, period) for row, period in rows if row.repeats]
        self.facts = BitMap(self._own).union(*(facts for facts, _ in self._runs)) & in_sight
        self.stretch_count = len(rows)

    def __getitem__(self, fact: int) -> Period:
        if fact not in self.facts:
            raise KeyError(fact)
        return self._own.get(fact) or next(period for facts, period in self._runs if fact in facts)

    def __iter__(self) -> Iterator[int]:
        return iter(self.facts)

    def __len__(self) -> int:
        return len(self.facts)

    def __contains__(self, fact: object) -> bool:
        return isinstance(fact, int) and fact in self.facts


def facts_in(period: Period) -> BitMap:
    rows = [stretch.assertion for stretch in period.stretches]
    return BitMap(row.fact for row in rows).union(*(row.repeats.facts for row in rows if row.repeats))


def count_of(period: Period) -> int:
    return sum(1 + len(row.repeats.facts if row.repeats else ()) for row, _ in period.stretches)


def in_order(view: View, period: Period, *, backward: bool = False) -> Iterator[int]:
    """By start, and then by number. The first costs the same however many follow."""
    rows = [stretch.assertion for stretch in period.stretches]
    if not any(row.repeats for row in rows):
        yield from (row.fact for row in (rows[::-1] if backward else rows))
        return
    yield max((row.repeats and row.repeats.latest) or row[:2] for row in rows)[1] if backward else rows[0].fact
    numbers = to_ordinals(facts_in(period))
    ordered = numbers[view.columns["starts"].take(numbers).argsort(kind="stable")]
    yield from map(int, ordered[-2::-1] if backward else ordered[1:])


def among(view: View, repeats: periods.Repeats, facts: BitMap) -> periods.Repeats:
    """With only these of its facts."""
    if not facts or (repeats.latest is not None and repeats.latest[1] in facts):
        return repeats._replace(facts=facts, latest=repeats.latest if facts else None)
    numbers = np.array([facts.max()]) if repeats.is_ordered else to_ordinals(facts)
    starts = view.columns["starts"].take(numbers)
    last = len(starts) - 1 - int(starts[::-1].argmax())
    return repeats._replace(facts=facts, latest=(int(starts[last]), int(numbers[last])))


def started_by(view: View, period: Period, time: int) -> Period:
    """Without the restatements that start after `time`."""
    starts, stretches = view.columns["starts"], list(period.stretches)
    for place, (row, _) in enumerate(stretches):
        if (repeats := row.repeats) is None or repeats.latest is None or repeats.latest[0] <= time:
            continue
        if repeats.is_ordered:
            count = bisect_right(repeats.facts, time, key=lambda fact: int(starts.row(fact)))
            facts = repeats.facts & BitMap(range(repeats.facts[count]))
        else:
            numbers = to_ordinals(repeats.facts)
            facts = to_bitmap(numbers[starts.take(numbers) <= time])
        stretches[place] = stretches[place]._replace(assertion=row._replace(repeats=among(view, repeats, facts)))
    return period._replace(stretches=stretches)
