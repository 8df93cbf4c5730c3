"""Keeps a long timeline with its restatements folded, and brings it up to date from what each commit changed."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.read.facts.folding import can_join, fold
from worlddb.read.facts.many_values import many_values
from worlddb.read.facts.repeats import Held, among, started_by
from worlddb.read.select.selection import Reading
from worlddb_ledger import (
    BEGINNING,
    FOREVER,
    LIGHT,
    FactEntry,
    Period,
    Timeline,
    Tip,
    entity_in,
    periods,
    sharing_gil,
)

# A read that needs more assertions than this makes the outline.
_READ_MOST = 64
# With more rows than this, to update an outline costs more than to try a short read first.
_COPIED_MOST = 1024
_ROW_BYTES = 400
_Assertion = periods.Assertion
_Retirement = periods.Retirement
_START = attrgetter("start")


class _Outline(NamedTuple):
    """Never changes."""

    known: Tip
    # The last commit that did more than add, in the view that it was checked against. Negative if after `known`.
    revised_tx: int
    horizon_tx: int
    rows: list[_Assertion]
    retirements: list[_Retirement]
    # No restatement that is folded starts later.
    until: int
    # The facts that are in it, those of them that were not erased, and those left out since they were retracted.
    facts: BitMap
    standing: BitMap
    retracted: BitMap
    # What each value that is an entity counted as.
    identities: dict[bytes, Hashable]


_OUTLINES = Slot[_Outline]()


class OutlinedTimeline(Timeline):
    """Gives the periods that `Timeline` gives, but one stretch may stand for many facts."""

    def __init__(
        self, reading: Reading, parts: Sequence[int], *, single: bool, identify: Callable[[bytes], Hashable]
    ) -> None:
        self._reading, self._identity_of = reading, identify
        self._identities: dict[bytes, Hashable] = {}
        self._retracted = BitMap()
        self._outline: _Outline | None = None
        ledger, known, twinned = reading.snapshot.ledger, reading.known, reading.view.flags.twinned
        super().__init__(
            ledger, parts, single=single, known=known, is_retracted=self._leaves, identify=self._noting, twinned=twinned
        )

    def periods(self) -> list[Period]:
        if self._kept() is None and len(rows := list(islice(self.forward(), _READ_MOST + 1))) <= _READ_MOST:
            return periods.find_periods(rows, self.retirements(BEGINNING, FOREVER), self.single)
        outline = self._current()
        return periods.find_periods(outline.rows, outline.retirements, self.single)

    def holding(self, time: int) -> list[Period]:
        found = self.holding_within(time, _READ_MOST) if self._may_skip_outline(time) else None
        return self._holding_in_outline(time) if found is None else found

    def held(self) -> Held:
        """As `holding` at the read's time, but where very many values hold, each period is read only when wanted."""
        reading = self._reading
        if self._may_skip_outline(reading.time):
            if (found := self.holding_within(reading.time, _READ_MOST)) is not None:
                return Held(found, reading.scope.members)
            if (many := many_values(reading, self)) is not None:
                return many
        return Held(self._holding_in_outline(reading.time), reading.scope.members)

    def retirements(self, first: int, last: int) -> Iterator[_Retirement]:
        is_revised = any(part in self._reading.view.flags.revised for part in self.parts)
        return super().retirements(first, last) if is_revised else iter(())

    def _may_skip_outline(self, time: int) -> bool:
        kept = self._kept()
        return kept is None or time < kept.until or len(kept.rows) > _COPIED_MOST

    def _holding_in_outline(self, time: int) -> list[Period]:
        outline = self._current()
        held = _Folded(outline, self.single).holding(time)
        return held if time >= outline.until else [started_by(self._reading.view, period, time) for period in held]

    def _leaves(self, fact: int) -> bool:
        if is_retracted := fact in self._reading.withdrawn.retracted:
            self._retracted.add(fact)
        return is_retracted

    def _noting(self, value_key: bytes) -> Hashable:
        if entity_in(value_key) is None:
            return value_key
        if value_key not in self._identities:
            self._identities[value_key] = self._identity_of(value_key)
        return self._identities[value_key]

    def _keys(self) -> list[Hashable]:
        """Where the outline for this read is kept, and then others that it may be drawn from."""
        reading = self._reading
        latest = self.parts, self.single, reading.scope.key[0], reading.filter.outside, reading.filter.is_shallow
        return [latest] if reading.known.tx == reading.view.tip.tx else [(*latest, reading.known.tx), latest]

    def _kept(self) -> _Outline | None:
        caches = self._reading.snapshot.caches
        return self._outline or next(filter(None, (caches.get(_OUTLINES, key) for key in self._keys())), None)

    def _current(self) -> _Outline:
        if self._outline is None:
            kept = self._kept()
            self._outline = outline = (kept and self._updated(kept)) or self._made()
            if outline is not kept:
                weight = _ROW_BYTES * (len(outline.rows) + len(outline.retirements)) + 6 * len(outline.facts)
                self._reading.snapshot.caches.put(_OUTLINES, self._keys()[0], outline, weight)
        return self._outline

    def _made(self) -> _Outline:
        reading, facts, standing = self._reading, BitMap(), BitMap()
        horizon_tx = reading.snapshot.ledger.horizon().tx
        retirements = sorted(self.retirements(BEGINNING, FOREVER), key=attrgetter("at"))
        retired = [each.at for each in retirements]

        def noted() -> Iterator[_Assertion]:
            for row in sharing_gil(self.forward_in_runs(reading.withdrawn.retracted, retired), LIGHT):
                facts.add(row.fact)
                if row.value is not None:
                    standing.add(row.fact)
                if row.repeats is not None:
                    facts.update(row.repeats.facts)
                    standing.update(row.repeats.facts)
                yield row

        rows = fold(noted(), retired, self.single)
        sets = facts, standing, self._retracted.copy(), dict(self._identities)
        return _Outline(reading.known, self._revised_tx(), horizon_tx, rows, retirements, _until(rows), *sets)

    def _revised_tx(self) -> int:
        reading = self._reading
        return reading.view.revised_tx if reading.view.revised_tx <= reading.known.tx else -reading.view.revised_tx

    def _updated(self, outline: _Outline) -> _Outline | None:
        """None if a change has undone a fold."""
        known, was, revised_tx = self._reading.known, outline.known, self._revised_tx()
        if known.tx == was.tx and outline.revised_tx == revised_tx:
            return outline
        found = self._without_later(outline) if known.node_count < was.node_count else outline
        if found is not None and (outline.revised_tx != revised_tx or revised_tx < 0):
            found = self._revised(found)
        if found is not None and known.node_count > was.node_count:
            found = self._with_later(found)
        return found and found._replace(
            known=known, revised_tx=revised_tx, identities=found.identities | self._identities
        )

    def _without_later(self, outline: _Outline) -> _Outline | None:
        reading, rows = self._reading, list[_Assertion]()
        count = reading.known.node_count
        for row in outline.rows:
            if row.repeats is None:
                rows += [row] if row.fact < count else []
            elif row.fact >= count:
                return None
            elif not row.repeats.facts or row.repeats.facts.max() < count:
                rows.append(row)
            elif row.end is None:
                rows.append(row._replace(repeats=among(reading.view, row.repeats, _below(row.repeats.facts, count))))
            else:
                return None
        facts, standing, retracted = (
            _below(each, count) for each in (outline.facts, outline.standing, outline.retracted)
        )
        return outline._replace(rows=rows, facts=facts, standing=standing, retracted=retracted)

    def _revised(self, outline: _Outline) -> _Outline | None:
        reading, retracted = self._reading, self._reading.withdrawn.retracted
        if not outline.retracted <= retracted or any(self._noting(k) != v for k, v in outline.identities.items()):
            return None
        retirements = sorted(self.retirements(BEGINNING, FOREVER), key=attrgetter("at"))
        times, erased = [each.at for each in retirements], outline.standing & reading.view.erased()
        withdrawn = outline.facts & retracted
        rows, gone = list[_Assertion](), erased | withdrawn
        for row in outline.rows:
            if row.repeats is not None:
                if bisect_right(times, row.start) != bisect_right(times, row.repeats.until):
                    return None
                if gone.intersect(row.repeats.facts):
                    # Only an open assertion holds on, whatever becomes of those that restate it.
                    if row.end is not None:
                        return None
                    row = row._replace(repeats=among(reading.view, row.repeats, row.repeats.facts - gone))
            if row.fact not in gone:
                rows.append(row)
            elif row.fact in withdrawn:
                if row.repeats is not None:
                    return None
            elif row.end is None and not (row.repeats and row.repeats.facts):
                rows.append(row._replace(value=None))
            else:
                return None
        # An erased assertion has a value only by a twin, which an erasure may give or take, and a sync may give.
        stubs = (row for row in rows if row.value is None and (erased or row.erased_value is None))
        if any(self._is_outdated(row) for row in stubs if row.fact in self._twinned):
            return None
        return outline._replace(
            rows=rows,
            retirements=retirements,
            facts=outline.facts - withdrawn,
            standing=outline.standing - gone,
            retracted=outline.retracted | withdrawn,
        )

    def _is_outdated(self, erased: _Assertion) -> bool:
        now = self.assertion(erased.fact, erased.start, erased.end, erased.token, None)
        return now != erased._replace(repeats=None)

    def _with_later(self, outline: _Outline) -> _Outline | None:
        if (later := self._arrived(outline)) is None:
            return None
        if not later:
            return outline._replace(retracted=outline.retracted | self._retracted)
        rows, first = outline.rows, later[0].start
        if rows and first <= max(rows[-1].start, outline.until):
            # A stub that pruning has deleted ended nothing then, but might end what arrives late.
            if self._reading.snapshot.ledger.horizon().tx != outline.horizon_tx:
                return None
            if not all(can_join(rows, row, self.single) for row in later if row.start <= outline.until):
                return None
        cut = bisect_left(rows, first, key=_START) if self.single else 0
        cut = bisect_left(rows, rows[cut - 1].start, key=_START) if cut else 0
        tail = sorted(rows[cut:] + later, key=lambda row: row[:2])
        tail = fold(tail, [each.at for each in outline.retirements], self.single)
        return outline._replace(
            rows=rows[:cut] + tail,
            until=max(outline.until, _until(tail)),
            facts=outline.facts | BitMap(row.fact for row in later),
            standing=outline.standing | BitMap(row.fact for row in later if row.value is not None),
            retracted=outline.retracted | self._retracted,
        )

    def _arrived(self, outline: _Outline) -> list[_Assertion] | None:
        """The assertions since the outline, by start; or None if it is quicker to read them all again."""
        reading, ledger = self._reading, self._reading.snapshot.ledger
        view, since = reading.view, BitMap(range(outline.known.node_count, reading.known.node_count))
        numbers = BitMap().union(*(view.tagged(Tag.TIMELINE.of(part)) & since for part in self.parts))
        if view.tip.erased != outline.known.erased:
            if ledger.horizon().node_count > outline.known.node_count:
                return None
            # A purge may have taken their tags.
            numbers |= view.erased() & since
        if len(numbers) > max(len(outline.facts), _READ_MOST):
            return None
        later = [
            self.assertion(number, entry.at or 0, entry.valid_to, (entry.timeline, entry.value), stored.value_key)
            for number, stored in zip(numbers, ledger.each_node(numbers), strict=True)
            if isinstance(entry := stored.entry, FactEntry)
            and entry.timeline in self.parts
            and not self._leaves(number)
        ]
        return sorted(later, key=_START)


class _Folded(Timeline):
    """Reads an outline in place of the tables."""

    def __init__(self, outline: _Outline, single: bool) -> None:
        self._outline, self.single = outline, single

    def backward(self, time: int) -> Iterator[_Assertion]:
        rows = self._outline.rows
        return map(rows.__getitem__, reversed(range(bisect_right(rows, time, key=_START))))

    def covering(self, time: int) -> Iterator[_Assertion]:
        return (row for row in self._outline.rows if row.end is not None and row.start < time <= row.end)

    def retirements(self, first: int, last: int) -> Iterator[_Retirement]:
        return (each for each in self._outline.retirements if first <= each.at <= last)


def _until(rows: list[_Assertion]) -> int:
    return max((row.repeats.until for row in rows if row.repeats), default=BEGINNING)


def _below(numbers: BitMap, count: int) -> BitMap:
    return numbers & BitMap(range(count))
