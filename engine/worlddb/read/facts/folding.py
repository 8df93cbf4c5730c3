"""Folds each run of restatements into its first assertion. The rules of periods give the same from either."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from pyroaring import BitMap

from worlddb_ledger import periods


class _Run:
    """An assertion, and those that it has taken in so far."""

    def __init__(self, first: periods.Assertion, place: int, retired_at: int | None) -> None:
        """`retired_at` is the next retirement after its start."""
        self.first, self.place, self.end, self._retired_at = first, place, first.end, retired_at
        self._facts: BitMap | None = None
        self._latest = first.repeats.latest if first.repeats else None
        self._until, self._is_ordered = first.repeats[2:] if first.repeats else (first.start, True)

    def takes(self, row: periods.Assertion) -> bool:
        first, end = self.first, self.end
        if row.token != first.token or (self._retired_at is not None and self._retired_at <= row.start):
            return False
        if first.value is None and (row.erased_value, row.spares) != (first.erased_value, first.spares):
            return False
        if end is None or row.end is None:
            return end == row.end and (first.value is not None or row.value is None)
        if first.value is None:
            return row.value is None and row.end >= end
        return row.value is None or row.start <= end

    def take(self, row: periods.Assertion) -> None:
        if self._facts is None:
            self._facts = BitMap(self.first.repeats.facts if self.first.repeats else ())
        self._until = max(self._until, row.start)
        if row.value is not None:
            self._facts.add(row.fact)
            self._reach((row.start, row.fact))
            self.end = self.end if self.end is None or row.end is None else max(self.end, row.end)
        if row.repeats is not None:
            self._facts |= row.repeats.facts
            self._until = max(self._until, row.repeats.until)
            if row.repeats.latest is not None:
                # None of them starts before the row does.
                self._check_order((row.start, row.repeats.facts.min()))
                self._is_ordered &= row.repeats.is_ordered
                self._reach(row.repeats.latest)

    def folded(self) -> periods.Assertion:
        if self._facts is None:
            return self.first
        return self.first._replace(
            end=self.end, repeats=periods.Repeats(self._facts, self._latest, self._until, self._is_ordered)
        )

    def _reach(self, place: tuple[int, int]) -> None:
        self._check_order(place)
        self._latest = max(self._latest or place, place)

    def _check_order(self, place: tuple[int, int]) -> None:
        latest = self._latest or place
        self._is_ordered &= place >= latest and place[1] >= latest[1]


def fold(rows: Iterable[periods.Assertion], retired: Sequence[int], single: bool) -> list[periods.Assertion]:
    """`rows` are by start, and may be folded already. `retired` has the sorted times of the timeline's retirements."""
    folded: list[periods.Assertion] = []
    runs: dict[Hashable, _Run] = {}
    values: dict[tuple[int, int], Hashable] = {}

    def add(lane: Hashable, together: list[periods.Assertion]) -> None:
        # Assertions of one start act on each other, unless they are alike.
        is_alike = len(together) == 1 or len({(row.token, row.end is None) for row in together}) == 1
        for row in together:
            if (run := runs.get(lane)) is not None:
                if is_alike and run.takes(row):
                    run.take(row)
                    continue
                folded[run.place] = runs.pop(lane).folded()
            if is_alike:
                later = bisect_right(retired, row.start)
                runs[lane] = _Run(row, len(folded), retired[later] if later < len(retired) else None)
            folded.append(row)

    for _, group in groupby(rows, attrgetter("start")):
        if single:
            add(None, list(group))
            continue
        # Each value has its own timeline, on which an erased assertion counts only if it has an end.
        together = [row for row in group if row.value is not None or row.end is not None]
        values.update((row.token, row.value) for row in together if row.value is not None)
        lanes: dict[Hashable, list[periods.Assertion]] = {}
        for row in together:
            lanes.setdefault(values.get(row.token, row.erased_value), []).append(row)
        for lane in lanes.items():
            add(*lane)
    for run in runs.values():
        folded[run.place] = run.folded()
    return folded if single else sorted(folded, key=lambda row: row[:2])


def can_join(rows: Iterable[periods.Assertion], late: periods.Assertion, single: bool) -> bool:
    """Whether the assertion falls inside no run, or only restates the one that it falls in."""
    for row in rows:
        if row.repeats is None or not row.start <= late.start <= row.repeats.until:
            continue
        if row.token == late.token and (row.end is None) == (late.end is None):
            continue
        if single or None in (row.value, late.value) or row.value == late.value:
            return False
    return True
