"""What held when: a pure function of a timeline's assertions and retirements, whatever order they came in."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from pyroaring import BitMap

from worlddb_ledger.log.moments import FOREVER


class Repeats(NamedTuple):
    """The assertions that follow another and only restate it, so that it can stand for them."""

    # Those that are not erased. Never change it.
    facts: BitMap
    # The start and the number of the last of those.
    latest: tuple[int, int] | None
    # None starts later, erased or not.
    until: int
    # Whether they arrived in the order of their starts.
    is_ordered: bool


class Assertion(NamedTuple):
    start: int
    fact: int
    end: int | None
    # Equal for equal values. None once the fact is erased.
    value: Hashable | None
    # What is left of the value after erasure: it tells equal from different on one stored timeline.
    token: tuple[int, int]
    # The value that an erased fact had, where a fact with another token still tells it.
    erased_value: Hashable | None = None
    # Whether that is certain, so that it does not end that value.
    spares: bool = False
    repeats: Repeats | None = None

    def is_restated_by(self, other: "Assertion") -> bool:
        """For one that stands. The other may be erased."""
        return self.token == other.token or self.value == (other.erased_value if other.spares else other.value)


class Retirement(NamedTuple):
    at: int
    value: Hashable | None
    token: tuple[int, int]


class Stretch(NamedTuple):
    """One assertion, and where it ends once the rules are applied."""

    assertion: Assertion
    end: int


class Period(NamedTuple):
    """`end` is FOREVER while the value still holds. `stretches` are by start."""

    value: Hashable
    start: int
    end: int
    stretches: list[Stretch]


# By start, and by value or token.
_Ends = dict[tuple[int, Hashable], int]
_NO_TOKEN = (0, 0)


def find_periods(assertions: Iterable[Assertion], retirements: Iterable[Retirement], single: bool) -> list[Period]:
    """Return the periods by start. If `single`, those that overlap are in conflict."""
    ordered = sorted(assertions, key=lambda assertion: assertion[:2])
    timelines = [ordered] if single else _by_value(ordered)
    retired: dict[Hashable, list[int]] = defaultdict(list)
    for retirement in sorted(retirements, key=lambda retirement: retirement.at):
        retired[retirement.value if retirement.value is not None else retirement.token].append(retirement.at)
    erased_ends: _Ends = {}
    for each in ordered:
        if each.value is None and each.end is not None:
            for key in ((each.start, each.token), (each.start, each.erased_value)):
                # The earliest, or a second erasure would give back the time that a first one took.
                erased_ends[key] = min(each.end, erased_ends.get(key, each.end))
    stretches = [_retire(stretch, retired) for timeline in timelines for stretch in _stretches(timeline, erased_ends)]
    return _merge(sorted(stretches, key=lambda stretch: stretch.assertion[:2]))


def _by_value(ordered: list[Assertion]) -> Iterable[list[Assertion]]:
    """An erased assertion with an end stays on its value's timeline, since it ended the open ones before it."""
    timelines: dict[Hashable, list[Assertion]] = defaultdict(list)
    values: dict[tuple[int, int], Hashable] = {}
    for each in ordered:
        if each.value is not None:
            values[each.token] = each.value
            timelines[each.value].append(each)
        elif each.end is not None and (value := values.get(each.token, each.erased_value)) in timelines:
            timelines[value].append(each._replace(token=timelines[value][-1].token))
    return timelines.values()


def _stretches(timeline: list[Assertion], erased_ends: _Ends) -> Iterator[Stretch]:
    """Walks backward, so that the next later start is always at hand."""
    # The next start at which a fact stands, and the erased assertions of each start before that.
    next_start, erased = FOREVER, list[list[Assertion]]()
    for start, group in groupby(reversed(timeline), key=lambda assertion: assertion.start):
        together = list(group)
        if not (standing := [each for each in together if each.value is not None]):
            erased.append(together)
            continue
        stated: dict[Hashable, int] = {}
        for each in standing:
            if each.end is not None:
                stated[each.value] = max(each.end, stated.get(each.value, each.end))
        for each in standing:
            if each.end is not None or each.value in stated:
                yield Stretch(each, stated[each.value] if each.end is None else each.end)
                continue
            end = _past_erased(each, reversed(erased), next_start) if erased else next_start
            if erased_ends:
                end = min(end, *(erased_ends.get((start, key), end) for key in (each.token, each.value)))
            yield Stretch(each, end)
        next_start, erased = start, []


def _past_erased(assertion: Assertion, erased: Iterable[list[Assertion]], end: int) -> int:
    """An erased start does not end its own value, which goes on for as long as the erased one held."""
    for together in erased:
        if together[0].start >= end or not all(map(assertion.is_restated_by, together)):
            return min(end, together[0].start)
        if any(each.token != assertion.token for each in together):
            # Its token would not have spared that one while it stood, and erasing must not add to what holds.
            assertion = assertion._replace(token=_NO_TOKEN)
        end = min([end, *(each.end for each in together if each.end is not None)])
    return end


def _retire(stretch: Stretch, retired: dict[Hashable, list[int]]) -> Stretch:
    assertion = stretch.assertion
    for times in (retired.get(assertion.value), retired.get(assertion.token)):
        if times and (place := bisect_right(times, assertion.start)) < len(times) and times[place] < stretch.end:
            stretch = Stretch(assertion, times[place])
    return stretch


def _merge(stretches: list[Stretch]) -> list[Period]:
    periods: list[Period] = []
    latest: dict[Hashable, int] = {}
    for stretch in stretches:
        value, start = stretch.assertion.value, stretch.assertion.start
        if (place := latest.get(value)) is not None and start <= (period := periods[place]).end:
            period.stretches.append(stretch)
            periods[place] = period._replace(end=max(period.end, stretch.end))
        else:
            latest[value] = len(periods)
            periods.append(Period(value, start, stretch.end, [stretch]))
    return periods
