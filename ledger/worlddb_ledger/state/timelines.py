"""Reads from the tables as much of a timeline as a question needs."""

import heapq
import sys
from array import array
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby, islice, takewhile
from operator import itemgetter

import msgspec
import numpy as np
from pyroaring import BitMap

from worlddb_ledger.log.entries import Cause, FactEntry
from worlddb_ledger.log.moments import BEGINNING, FOREVER
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Tip, decode
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state.periods import Assertion, Period, Repeats, Retirement, find_periods
from worlddb_ledger.state.tables import ENDS, FOUR_NUMBERS, INTERVALS, STARTS, TIME_BIAS, pack, pack_time, unpack
from worlddb_ledger.state.twins import TwinValues
from worlddb_ledger.system.gil import yield_gil

_ROW = msgspec.msgpack.Decoder(tuple[int | None, int, bytes | None])
# So many equal rows are worth an array, and so many are taken at a time.
_RUN_LEAST, _RUN_MOST = 16, 1024


class Timeline:
    """A subject's assertions for a predicate, as known at a commit. Merged subjects bring several stored timelines."""

    def __init__(
        self,
        reader: Reader,
        parts: Sequence[int],
        *,
        single: bool,
        known: Tip,
        is_retracted: Callable[[int], bool],
        identify: Callable[[bytes], Hashable],
        veiled: Mapping[int, Tip] | None = None,
        twinned: BitMap | range = range(FOREVER),
    ) -> None:
        """`identify` gives one result for the keys of values that count as equal.

        A `veiled` part is read as it stood at that commit, and as if its facts were erased.
        `twinned` has every fact with a `twin` edge, and saves looking up the others.
        """
        self.parts, self.single, self._veiled, self._twinned = parts, single, veiled or {}, twinned
        self._reader, self._known, self._is_retracted, self._identify = reader, known, is_retracted, identify
        self._twins = TwinValues(reader, parts)

    def periods(self) -> list[Period]:
        return find_periods(self.backward(FOREVER), self.retirements(BEGINNING, FOREVER), self.single)

    def last_periods(self, count: int, time: int) -> tuple[list[Period], int | None]:
        """Return the periods of the last assertions that start by `time`, and their first start if others precede."""
        window = list(islice(self.backward(time), count + 1))
        since = window[count - 1].start if len(window) > count else None
        return find_periods(window[:count], self.retirements(since or BEGINNING, FOREVER), self.single), since

    def holding(self, time: int) -> list[Period]:
        """Return the periods that cover `time`, as far as then: later starts and retirements are not read.

        On a single-valued timeline this reads back only to where those periods begin.
        """
        return self.holding_within(time, sys.maxsize) or []

    def holding_within(self, time: int, most: int) -> list[Period] | None:
        """As `holding`, or None if that means reading over `most` assertions."""
        earlier = self.backward(time)
        window: list[Assertion] = []
        ahead, wanted = next(earlier, None), 2
        while ahead is not None:
            while ahead is not None and (len(window) < wanted or not self.single or ahead.start == window[-1].start):
                window.append(ahead)
                ahead = next(earlier, None)
                if len(window) > most:
                    return None
            reaching_in = [] if ahead is None else list(islice(self.covering(window[-1].start), most))
            if len(reaching_in) == most:
                return None
            oldest = min(assertion.start for assertion in (window[-1], *reaching_in))
            periods = find_periods(window + reaching_in, self.retirements(oldest, time), self.single)
            held = [period for period in periods if period.end > time]
            exact_from = _exact_from(window)
            if ahead is None or (exact_from <= time and all(period.start > exact_from for period in held)):
                return held
            wanted = 4 * len(window)
        return []

    def next_change(self, time: int) -> int:
        """The first start or retirement after `time`, which `holding` does not read. It may be one learnt later."""
        runs = (
            self._reader.source.scan(Family.TABLES, table + pack(part), pack_time(time + 1))
            for table in (STARTS, ENDS)
            for part in self.parts
        )
        return min((unpack(row[0][:8]) - TIME_BIAS for run in runs if (row := next(run, None))), default=FOREVER)

    def has_retirement(self, first: int, last: int) -> bool:
        return next(self.retirements(first, last), None) is not None

    def backward(self, time: int) -> Iterator[Assertion]:
        """The assertions that start no later than `time`, latest first."""
        runs = [self._scan(STARTS, part, pack_time(time) + b"\xff" * 8, reverse=True) for part in self.parts]
        return runs[0] if len(runs) == 1 else heapq.merge(*runs, key=lambda each: each.start, reverse=True)

    def forward(self) -> Iterator[Assertion]:
        """All the assertions, by start and then by number."""
        runs = [self._scan(STARTS, part, b"") for part in self.parts]
        return runs[0] if len(runs) == 1 else heapq.merge(*runs, key=lambda each: each[:2])

    def forward_in_runs(self, retracted: BitMap, retired: Sequence[int]) -> Iterator[Assertion]:
        """As `forward`, but many equal rows with no end may come as one with `repeats`, without being decoded.

        `retracted` has all that `is_retracted` is true of, and `retired` the sorted times of the retirements.
        """
        if len(self.parts) != 1 or self._veiled:
            yield from self.forward()
            return
        (part,) = self.parts
        for row, equal in groupby(self._reader.source.scan(Family.TABLES, STARTS + pack(part)), itemgetter(1)):
            end, number, key = decode(row, _ROW)
            while suffixes := list(map(itemgetter(0), islice(equal, _RUN_MOST))):
                may_fold = end is None and key is not None and len(suffixes) >= _RUN_LEAST
                run = _run_in(suffixes, self._known.node_count, retracted, retired) if may_fold else None
                first, last, repeats = run or (len(suffixes), len(suffixes), None)
                for place, suffix in enumerate(suffixes[: first + 1] + suffixes[last:]):
                    if (fact := unpack(suffix[8:])) < self._known.node_count and not self._is_retracted(fact):
                        each = self.assertion(fact, unpack(suffix[:8]) - TIME_BIAS, end, (part, number), key)
                        yield each._replace(repeats=repeats) if place == first else each
                if run:
                    yield_gil()

    def assertion(self, fact: int, start: int, end: int | None, token: tuple[int, int], key: bytes | None) -> Assertion:
        is_veiled = token[0] in self._veiled
        if key is not None and is_veiled:
            return Assertion(start, fact, end, None, token, None if end is None else self._identify(key))
        if key is not None:
            return Assertion(start, fact, end, self._identify(key), token)
        if (twin := self._twins.of(fact) if end is not None or fact in self._twinned else None) is None:
            return Assertion(start, fact, end, None, token)
        # Pruning counts on it that what retention took spares only its own token.
        spares = twin.is_exact and not is_veiled and self._reader.cause_of(fact) is not Cause.TIDIED
        return Assertion(start, fact, end, None, token, self._identify(twin.key), spares)

    def covering(self, time: int) -> Iterator[Assertion]:
        """The assertions with a stated end that start before `time` and reach it."""
        for part in self.parts:
            prefix, size = INTERVALS + pack(part), 0
            while row := next(self._reader.source.scan(Family.TABLES, prefix, bytes([size + 1])), None):
                size = row[0][0]
                first, last = bytes([size]) + pack_time(time - 4**size), bytes([size]) + pack_time(time)
                found = self._scan(INTERVALS, part, first, before=last)
                yield from (each for each in found if each.end is not None and each.end >= time)

    def _scan(
        self, table: bytes, part: int, first: bytes, before: bytes = b"\xff\xff", reverse: bool = False
    ) -> Iterator[Assertion]:
        known = self._veiled.get(part, self._known)
        for suffix, row in self._reader.source.scan(Family.TABLES, table + pack(part), first, reverse):
            if suffix >= before:
                return
            fact = unpack(suffix[-8:])
            if fact < known.node_count and not self._is_retracted(fact):
                end, number, key = decode(row, _ROW)
                yield self.assertion(fact, unpack(suffix[-16:-8]) - TIME_BIAS, end, (part, number), key)

    def retirements(self, first: int, last: int) -> Iterator[Retirement]:
        for part in self.parts:
            rows = self._reader.source.scan(Family.TABLES, ENDS + pack(part), pack_time(first))
            in_force: dict[tuple[int, int, int], bool] = {}
            for suffix, flag in takewhile(lambda row: row[0][:8] <= pack_time(last), rows):
                at, fact, by, tx = FOUR_NUMBERS.unpack(suffix)
                if tx <= self._veiled.get(part, self._known).tx:
                    in_force[at - TIME_BIAS, fact, by] = flag == b"\1"
            for at, fact, by in filter(in_force.get, in_force):
                stored = self._reader.node(fact)
                # Superseding what never was, as an amendment does, says nothing of others with its value.
                if isinstance(stored.entry, FactEntry) and not (by and self._is_retracted(fact)):
                    if (key := stored.value_key) is None and (twin := self._twins.of(fact)) is not None:
                        key = twin.key
                    yield Retirement(at, None if key is None else self._identify(key), (part, stored.entry.value))


def retired_at(reader: Reader, timeline: int, fact: int, start: int) -> int | None:
    """The earliest time after its start at which this very fact was retired."""
    rows = reader.source.scan(Family.TABLES, ENDS + pack(timeline), pack_time(start + 1))
    ends = (FOUR_NUMBERS.unpack(suffix) for suffix, _ in rows)
    return next((at - TIME_BIAS for at, ended, by, _ in ends if ended == fact and not by), None)


def _run_in(
    suffixes: list[bytes], node_count: int, retracted: BitMap, retired: Sequence[int]
) -> tuple[int, int, Repeats] | None:
    """The slice of these rows for which its first can stand, and the rest of that slice."""
    times, numbers = np.frombuffer(b"".join(suffixes), ">u8").reshape(-1, 2).T
    starts = (times ^ np.uint64(TIME_BIAS)).view(np.int64)
    # Those with the first or the last start may share it with another value, and so are left out.
    first, last = int(starts.searchsorted(starts[0], "right")), int(starts.searchsorted(starts[-1]))
    if last - first < 2 or bisect_right(retired, int(starts[0])) != bisect_right(retired, int(starts[-1])):
        return None
    later = numbers[first + 1 : last].astype(np.uint32)
    facts, until = BitMap(array("I", later.tobytes())), int(starts[last - 1])
    if int(numbers.max()) >= node_count or int(numbers[first]) in retracted or facts.intersect(retracted):
        return None
    return first, last, Repeats(facts, (until, int(later[-1])), until, bool((later[1:] > later[:-1]).all()))


def _exact_from(window: list[Assertion]) -> int:
    """The time by which every open assertion from before the window has ended. `window` is latest first."""
    # One that spares its value may spare any token.
    telling = [each for each in reversed(window) if not each.spares]
    ending = (each.start for each in telling if each.value is not None or each.token != telling[0].token)
    return next(ending, FOREVER)
