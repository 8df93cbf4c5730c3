"""Finds the facts that hold but only repeat their neighbours, so that no period changes when they are erased."""

from collections.abc import Callable
from itertools import islice, pairwise, takewhile

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import to_ordinals
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.folding import fold
from worlddb.read.facts.repeats import count_of, facts_in, in_order
from worlddb_ledger import FactEntry, Period, Timeline, periods


def only_repeating(root: Authority, timeline: Timeline, old: BitMap, at_home: Callable[[int], Authority]) -> BitMap:
    """A run lies on one stored timeline, unbroken by any other. So it is a run in every world that sees it."""
    repeating, view = BitMap(), root.reading.view
    for run in _runs(root, timeline) if old else ():
        first = run.stretches[0].assertion
        if not (own := (facts_in(run) & old) - BitMap([first.fact])):
            continue
        support, backward = at_home(first.fact).support, in_order(view, run, backward=True)
        kept = [latest := next(backward)]
        # `state` needs a fact that has not lost its sources, from as early as it had one.
        kept += islice((fact for fact in in_order(view, run) if support(fact).is_complete), 1)
        if not support(latest).sources:
            kept += islice((fact for fact in backward if fact in own and support(fact).sources), 1)
        own -= BitMap(kept)
        repeating |= own if first.end is None else _covered(root, run, own)
    return repeating


def _runs(root: Authority, timeline: Timeline) -> list[Period]:
    """Each as a period of one stretch."""
    held, time = root.holding(timeline), root.reading.time
    if all(count_of(period) < 3 for period in held):
        return []
    rows = [stretch.assertion for period in held for stretch in period.stretches]
    if not any(row.repeats for row in rows):
        since = min(period.start for period in held)
        recent = list(takewhile(lambda row: row.start >= since, timeline.backward(time)))
        retired = sorted(each.at for each in timeline.retirements(since, time))
        rows = fold(sorted(recent, key=lambda row: row[:2]), retired, timeline.single)
    runs = (row for row in rows if row.value is not None and row.repeats and row.repeats.facts)
    return [Period(row.value, row.start, time, [periods.Stretch(row, time)]) for row in runs]


def _covered(root: Authority, run: Period, wanted: BitMap) -> BitMap:
    """Of facts with ends, those whose whole interval is covered by the ones on either side that stay."""
    numbers, covered = to_ordinals(facts_in(run)), BitMap()
    numbers = numbers[root.reading.view.columns["starts"].take(numbers).argsort(kind="stable")]
    if not len(places := np.flatnonzero(np.isin(numbers, to_ordinals(wanted)))):
        return covered
    facts = numbers[np.unique(np.concatenate([places - 1, places, places + 1]))].tolist()
    entries = (stored.entry for stored in root.reading.snapshot.ledger.each_node(facts))
    spans = [(entry.at or 0, entry.valid_to or 0) for entry in entries if isinstance(entry, FactEntry)]
    reach = spans[0][1]
    for fact, ((_, end), (next_start, next_end)) in zip(facts, pairwise(spans), strict=False):
        if fact in wanted and (end <= reach or (next_start <= reach and next_end >= end)):
            covered.add(fact)
        else:
            reach = max(reach, end)
    return covered
