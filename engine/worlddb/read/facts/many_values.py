"""What holds on a timeline with very many values at once. Each value has its own past, which is read when wanted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb.read.facts.assertions import Assertions
from worlddb.read.facts.repeats import Held
from worlddb.read.select.selection import Reading
from worlddb_ledger import BEGINNING, FOREVER, Period, Reader, Timeline, entity_in, entity_key, periods

# A timeline has many values if half of this many of its last facts differ.
_SAMPLE = 256
# A value with more facts than this is better read with its restatements folded.
_RESTATED_MOST = 1024


class _Periods(Sequence[Period]):
    """The period of each value that holds, by start."""

    def __init__(self, ledger: Reader, rows: Assertions, retirements: list[periods.Retirement], time: int) -> None:
        self._ledger, self._time, self._rows = ledger, time, rows
        self._retirements = defaultdict[int, list[periods.Retirement]](list)
        for each in retirements:
            self._retirements[each.token[1]].append(each)
        self._by_value = rows.values.argsort(kind="stable")
        self._sorted_values = rows.values[self._by_value]
        self._read: dict[int, Period | None] = {}
        # With no end and no retirement, all of a value's facts hold.
        ending = {*self._retirements, *rows.values[rows.ends != FOREVER].tolist()}
        going_on = list(filter(None, map(self.of_value, ending)))
        self.until = min((period.end for period in going_on), default=FOREVER)
        theirs = [stretch.assertion.fact for period in going_on for stretch in period.stretches]
        held = rows.only(~np.isin(rows.values, list(ending)) | np.isin(rows.facts, theirs))
        self.facts = to_bitmap(held.facts)
        by_start = held.starts.argsort(kind="stable")
        self._facts_by_start, self._values_by_start = held.facts[by_start], held.values[by_start]
        _, firsts, places = np.unique(self._values_by_start, return_index=True, return_inverse=True)
        self._values, self._first_of = self._values_by_start[np.sort(firsts)], firsts[places]

    def __len__(self) -> int:
        return len(self._values)

    @overload
    def __getitem__(self, place: int) -> Period: ...
    @overload
    def __getitem__(self, place: slice) -> list[Period]: ...
    def __getitem__(self, place: int | slice) -> Period | list[Period]:
        found = list(self._of_values(self._values[place]))
        return found if isinstance(place, slice) else found[0]

    def __iter__(self) -> Iterator[Period]:
        return self._of_values(self._values)

    def of_fact(self, fact: int) -> Period:
        return next(self._of_values(self._rows.values[self._rows.facts.searchsorted(np.uint32(fact))]))

    def firsts(self, among: BitMap) -> list[int]:
        places = np.flatnonzero(np.isin(self._facts_by_start, to_ordinals(self.facts & among)))
        found: list[int] = self._facts_by_start[
            places[np.unique(self._first_of[places], return_index=True)[1]]
        ].tolist()
        return found

    def of_value(self, value: int) -> Period | None:
        if value not in self._read:
            values, wanted = self._sorted_values, np.uint32(value)
            own = self._by_value[values.searchsorted(wanted) : values.searchsorted(wanted, "right")].tolist()
            found = periods.find_periods(self._assertions(own), self._retirements.get(value, ()), False)
            self._read[value] = next((period for period in found if period.end > self._time), None)
        return self._read[value]

    def _of_values(self, values: Array) -> Iterator[Period]:
        return filter(None, map(self.of_value, values.reshape(-1).tolist()))

    def _assertions(self, places: list[int]) -> Iterator[periods.Assertion]:
        value = None
        for place in places:
            fact, part, token, start, end = (column.item(place) for column in self._rows)
            if value is None:
                key = self._ledger.node(fact).value_key or b""
                value = entity_in(key) or key
            yield periods.Assertion(start, fact, None if end == FOREVER else end, value, (part, token))


class ManyValues(Held):
    def __init__(self, periods: _Periods, in_sight: BitMap) -> None:
        self.periods = self._periods = periods
        self.facts, self.stretch_count, self.until = periods.facts & in_sight, len(periods.facts), periods.until

    def __getitem__(self, fact: int) -> Period:
        if fact not in self.facts:
            raise KeyError(fact)
        return self._periods.of_fact(fact)

    def firsts(self, among: BitMap) -> list[int]:
        """The earliest of each period's facts that is among these."""
        return self._periods.firsts(among & self.facts)


def many_values(reading: Reading, timeline: Timeline) -> ManyValues | None:
    """None if the timeline has few values, or if one value's facts may act on another's."""
    view, ledger, part = reading.view, reading.snapshot.ledger, timeline.parts[0] if timeline.parts else 0
    if timeline.single or len(timeline.parts) != 1 or len(facts := view.tagged(Tag.TIMELINE.of(part))) < _SAMPLE:
        return None
    column = view.columns["facts"]
    if 2 * len(np.unique(column.take(to_ordinals(facts[len(facts) - _SAMPLE :]))["value"])) < _SAMPLE:
        return None
    if part not in reading.scope.structure or _has_merged_value(reading, part, facts):
        return None
    if part in view.flags.revised and _has_erased_ending(view, part):
        return None
    rows = Assertions.begun(reading, facts)
    if np.unique(rows.values, return_counts=True)[1].max(initial=0) > _RESTATED_MOST:
        return None
    retirements = list(timeline.retirements(BEGINNING, reading.time))
    return ManyValues(_Periods(ledger, rows, retirements, reading.time), reading.scope.members)


def _has_erased_ending(view: View, part: int) -> bool:
    """Whether an erased fact ends a value in a way that the column cannot tell: by its own end, or through a twin."""
    numbers = to_ordinals(view.erased() - view.forgotten)
    rows = view.columns["facts"].take(numbers)
    is_own = rows["timeline"] == part
    return bool((rows["end"][is_own] != FOREVER).any()) or view.flags.twinned.intersect(to_bitmap(numbers[is_own]))


def _has_merged_value(reading: Reading, part: int, facts: BitMap) -> bool:
    view, ledger = reading.view, reading.snapshot.ledger
    entry, merged = ledger.node(part).entry, view.flags.merged
    # Every fact is about the subject, so its tag does not tell whether it is a value too.
    if (subject := entry.about or 0) in merged:
        marks = reading.snapshot.worlds.at(ledger, entry.home or 0).marks
        if next(ledger.group(marks.value(part, entity_key(subject))), None) is not None:
            return True
    return view.tagged_with_any(Tag.ABOUT, merged - BitMap([subject])).intersect(facts)
