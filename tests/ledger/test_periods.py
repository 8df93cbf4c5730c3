"""The rules of periods, erased assertions included, and the short read of a timeline against the whole."""

import random
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identities_named
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger.log.moments import FOREVER, Moment
from worlddb_ledger.state.periods import Assertion, Retirement, find_periods


def said(value, start, end=None, erased=False):
    return Assertion(start, 0, end, None if erased else value, (0, ord(value)))


def retired(value, at, erased=False):
    return Retirement(at, None if erased else value, (0, ord(value)))


@pytest.mark.parametrize(
    ("assertions", "retirements", "single", "wanted"),
    [
        ([said("A", 1), said("A", 1, 4)], [], True, [("A", 1, 4)]),
        ([said("A", 1), said("A", 1, 6), said("B", 3)], [], True, [("A", 1, 6), ("B", 3, FOREVER)]),
        ([said("A", 1, 3), said("A", 3, 5), said("A", 6, 7)], [], True, [("A", 1, 5), ("A", 6, 7)]),
        ([said("A", 1), said("B", 2), said("A", 3, 6)], [], False, [("A", 1, 6), ("B", 2, FOREVER)]),
        ([said("A", 3)], [retired("A", 3), retired("A", 2), retired("B", 5)], True, [("A", 3, FOREVER)]),
        ([said("A", 1, 9), said("A", 7)], [retired("A", 4)], True, [("A", 1, 4), ("A", 7, FOREVER)]),
        ([said("A", 1), said("B", 5, erased=True)], [], True, [("A", 1, 5)]),
        ([said("A", 1), said("B", 5, erased=True)], [], False, [("A", 1, FOREVER)]),
        ([said("A", 1), said("A", 3, erased=True), said("B", 5)], [], True, [("A", 1, 5), ("B", 5, FOREVER)]),
        ([said("A", 1), said("A", 3, erased=True)], [retired("A", 6, erased=True)], True, [("A", 1, 6)]),
        ([said("A", 1), said("A", 3, 6, erased=True)], [], True, [("A", 1, 6)]),
        ([said("A", 1), said("A", 3, 6, erased=True), said("A", 8, erased=True)], [], True, [("A", 1, 6)]),
        ([said("A", 1), said("A", 3, 6, erased=True), said("A", 5, erased=True)], [], True, [("A", 1, 6)]),
        ([said("A", 1), said("A", 1, 4, erased=True)], [], True, [("A", 1, 4)]),
        ([said("A", 1), said("A", 1, 4, erased=True)], [], False, [("A", 1, 4)]),
        ([said("A", 1), said("B", 2), said("A", 3, 6, erased=True)], [], False, [("A", 1, 6), ("B", 2, FOREVER)]),
    ],
)
def test_periods_in_every_order(assertions, retirements, single, wanted):
    for order in permutations(assertions):
        assert [period[:3] for period in find_periods(order, retirements, single)] == wanted


@pytest.mark.parametrize("single", [True, False])
def test_no_erasure_lets_a_value_hold_for_longer(single):
    draw = random.Random(0)

    def held(facts):
        periods = find_periods(facts, [], single)
        return {(period.value, day) for period in periods for day in range(8) if period.start <= day < period.end}

    for _ in range(1500):
        starts = draw.choices(range(4), k=4)
        facts = [said(draw.choice("AAB"), start, draw.choice([None, draw.randint(start + 1, 7)])) for start in starts]
        for place in range(3):
            before, facts[place] = held(facts), facts[place]._replace(value=None)
            assert held(facts) <= before, facts


def outline(periods, time):
    """`holding` does not read what starts later, so only the part up to `time` can be compared."""
    return sorted(
        (period.value, period.start, sorted(s.assertion.fact for s in period.stretches if s.assertion.start <= time))
        for period in periods
        if period.start <= time < period.end
    )


@pytest.mark.parametrize("seed", range(12))
def test_holding_equals_the_periods_that_cover_the_time(db, seed):
    draw, world = random.Random(seed), db.world()

    def second(number):
        return datetime.fromtimestamp(number, UTC)

    world.define("at", single=seed % 4 != 0)
    rows = []
    for start in draw.choices(range(80), k=60):
        end = second(start + draw.choice([1, 2, 3, 5, 17, 40])) if draw.random() < seed / 15 else None
        claim = {"subject": draw.choice(["Unit 1", "Unit 2"]), "predicate": "at", "value": draw.choice("AAABC")}
        rows.append(claim | {"valid_from": second(start), "valid_to": end})
    ids = world.assert_facts(rows).ids
    for fact in draw.sample(ids, 4):
        world.retire(fact, at=max(second(draw.randrange(90)), world.get(fact).at + timedelta(seconds=1)))
    for fact in draw.sample(ids, 4):
        world.retract(fact)
    if seed % 2:
        world.link(world.entity("Unit 1"), "same_as", world.entity("Unit 2"))
        world.accept_merge(world.merges()[0].id)

    reading = Reading(db._executor._store.snapshot(), Filter(()))
    timeline = Authority(reading).timeline(identities_named(reading, "Unit 1")[0], "at")
    periods = timeline.periods()
    assert len(periods) >= 3
    for time in (Moment.of(second(number)).us - before for number in range(125) for before in (0, 1)):
        assert outline(timeline.holding(time), time) == outline(periods, time)
