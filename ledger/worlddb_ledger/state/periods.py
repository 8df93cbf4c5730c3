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
    # The value that an erased fact with an end had, where a fact with another token still tells it.
    erased_value: Hashable | None = None
    repeats: Repeats | None = None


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
    # An erased start does not end its own value, `spared`, which goes on for as long as the erased one held.
    next_start = spared_until = FOREVER
    spared: tuple[int, int] | None = None
    for start, group in groupby(reversed(timeline), key=lambda assertion: assertion.start):
        together = list(group)
        stated: dict[Hashable, int] = {}
        for each in together:
            if each.end is not None:
                stated[each.value] = max(each.end, stated.get(each.value, each.end))
        for each in together:
            if each.value is None:
                continue
            if each.end is not None or each.value in stated:
                yield Stretch(each, stated[each.value] if each.end is None else each.end)
                continue
            end = spared_until if each.token == spared else next_start
            if erased_ends:
                end = min(end, *(erased_ends.get((start, key), end) for key in (each.token, each.value)))
            yield Stretch(each, end)
        token = together[0].token
        if any(each.value is not None or each.token != token for each in together):
            spared = None
        else:
            until = spared_until if token == spared else next_start
            spared, spared_until = token, min([until, *(each.end for each in together if each.end is not None)])
        next_start = start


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
