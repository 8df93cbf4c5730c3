"""What the projections' columns say of facts is what their timelines say, read one at a time from the tables."""

import random
from contextlib import suppress

import pytest
from msgspec.structs import replace
from pyroaring import BitMap

import worlddb
from worlddb.read.facts import assertions, many_values, outlines
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.repeats import Held
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger import Moment, Timeline

YEARS = [str(year) for year in range(2001, 2013)] + ["2900"]


def change_at_random(db, draw, steps, subjects):
    """Yields after each step."""
    worlds, facts = [db.world(path) for path in ("", "a", "a/b", "c")], []
    entities = [draw.choice(worlds[1:3]).entity(f"Bay {number}") for number in range(subjects + 3)]
    worlds[1].link_many([(entities[0].id, "same_as", entities[-1].id), (entities[-2].id, "same_as", entities[-3].id)])
    for _ in range(steps):
        action, start = draw.random(), draw.choice(YEARS)
        with suppress(worlddb.Rejected, worlddb.InvalidInput, worlddb.NotFound):
            if action < 0.82 or not facts:
                subject, end = draw.choice(entities[:subjects]), draw.choice([None] * 30 + YEARS)
                world = db.world(db.world().get(subject.id).world) if draw.random() < 0.98 else worlds[1]
                value = draw.choice(entities[-3:]) if draw.random() < 0.04 else draw.choice("xxxyyzuvw")
                predicate = draw.choice(["at", "has"])
                facts += world.assert_fact(subject, predicate, value, valid_from=start, valid_to=end).ids
            elif action < 0.86:
                draw.choice(worlds).define("at", single=draw.random() < 0.8)
            elif action < 0.90:
                worlds[0].retract(draw.choice(facts))
            elif action < 0.93:
                worlds[0].retire(draw.choice(facts), at=start)
            elif action < 0.96:
                worlds[0].erase([draw.choice(facts)])
            elif action < 0.98:
                worlds[3].link(worlds[3].add("A box").ids[0], "contains", draw.choice(facts))
            elif merges := worlds[0].merges():
                worlds[0].accept_merge(merges[0].id)
        yield


def any_reading(db, draw):
    valid_at = draw.choice([None, Moment((draw.randrange(2000, 2014) - 1970) * 31_557_600_000_000)])
    known_at = draw.choice([None, None, draw.randrange(db.head().tx) + 1])
    wanted = Filter(draw.choice([(), ("a",), ("a", "b"), ("c",)]), valid_at=valid_at, known_at=known_at)
    store = db._executor._store
    return Reading(store.snapshot_of(store.view()), wanted)


def read_plainly(authority, fact):
    reading, timeline = authority.reading, authority.timeline_of(fact)
    rules = {"single": timeline.single, "known": reading.known, "identify": authority._identify}
    is_retracted = reading.withdrawn.retracted.__contains__
    plain = Timeline(reading.snapshot.ledger, timeline.parts, is_retracted=is_retracted, **rules)
    return Held(plain.holding(reading.time), reading.scope.members)


@pytest.mark.parametrize("seed", range(4))
def test_facts_that_are_judged_together_hold_as_each_does_alone(db, seed):
    draw, decided = random.Random(seed), 0
    for step, _ in enumerate(change_at_random(db, draw, 160, 12)):
        if step % 2:
            authority = Authority(reading := any_reading(db, draw))
            if draw.random() < 0.3:
                assertions.judge_together(Reading(reading.snapshot, replace(reading.filter, world=())))
            nodes = reading.eligible().bitmap
            facts = nodes & authority.facts
            holding = BitMap(fact for fact in facts if fact in read_plainly(authority, fact))
            together, undecided = assertions.judge_together(reading)
            assert together == holding - undecided, step
            assert authority.without_stale(nodes) == (nodes - facts) | holding, step
            decided += len(facts - undecided)
    assert decided > 500


@pytest.mark.parametrize("seed", range(4))
def test_many_values_have_the_periods_that_their_timeline_has(db, seed, monkeypatch):
    monkeypatch.setattr(outlines, "_READ_MOST", 2)
    monkeypatch.setattr(many_values, "_SAMPLE", 2)
    draw, compared = random.Random(seed), 0
    for step, _ in enumerate(change_at_random(db, draw, 120, 4)):
        authority = Authority(reading := any_reading(db, draw))
        facts = reading.known_only(reading.scope.members & authority.facts)
        for fact in facts[max(0, len(facts) - 3) :]:
            timeline = authority.timeline_of(fact)
            if isinstance(held := authority.held(timeline), many_values.ManyValues):
                plain, some = read_plainly(authority, fact), BitMap(each for each in facts if draw.random() < 0.6)
                assert (list(held.periods), dict(held), held.until) == (plain.periods, dict(plain), plain.until), step
                assert (held.periods[-2:], [*reversed(held.periods)]) == (plain.periods[-2:], plain.periods[::-1])
                assert held.firsts(some) == authority.firsts_of(plain.periods, some), step
                compared += 1
    assert compared > 10


def test_flags_are_saved_and_are_the_same_when_rebuilt(path):
    def flags():
        return db._executor._store.view().flags

    with worlddb.open(path, embedder=None, sync=False) as db:
        world, outer = db.world("a"), db.world()
        ada, bo = world.entity("Ada"), world.entity("Bo")
        world.link(ada.id, "same_as", bo.id)
        world.accept_merge(world.merges()[0].id)
        one, other = (each.assert_fact(ada, "has", "x", valid_from="2001").ids[0] for each in (world, outer))
        outer.link(one, "contradicts", *world.add("She has none.").ids)
        outer.retire(other)
        outer.erase([other])
        live = flags()
    assert all(live)
    with worlddb.open(path, sync=False) as db:
        assert flags() == live
        db.rebuild()
        assert flags() == live


@pytest.mark.parametrize("count", [1, 300])
def test_an_erased_retirement_ends_its_value_only_where_a_fact_in_sight_tells_it(db, count):
    world, outer = db.world("a"), db.world()
    ada, stamps = world.entity("Ada"), {f"stamp {number}" for number in range(count)}
    (retired,) = world.assert_fact(ada, "has", "a kite", valid_from="2001").ids
    world.retire(retired, at="2005")
    world.assert_facts({"subject": ada, "predicate": "has", "value": each, "valid_from": "2003"} for each in stamps)
    # All that is left of the erased value lies on a timeline that the inner world does not see.
    outer.assert_fact(ada, "has", "a kite", valid_from="2001")
    world.erase([retired])
    world.assert_fact(ada, "has", "a kite", valid_from="2002")
    assert set(world.state(ada, "has").values) == stamps | {"a kite"}
    assert set(outer.state(ada, "has").values) == stamps
