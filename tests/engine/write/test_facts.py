"""Asserting facts, and reading their state and history."""

from datetime import UTC, date, datetime, timedelta
from itertools import permutations

import numpy as np
import pytest

from worlddb import Entity, InvalidInput, NotFound, Rejected


def day(number):
    return number and date(2020, 1, number)


def spans(world, subject="Nia", predicate="at", **when):
    periods = world.history(subject, predicate, **when)
    return [(each.value, each.valid_from.day, each.valid_to and each.valid_to.day) for each in periods]


@pytest.mark.parametrize("define_last", [False, True])
@pytest.mark.parametrize(
    ("assertions", "retired", "wanted"),
    [
        ([("A", 1, None), ("B", 5, None), ("C", 9, None)], None, [("A", 1, 5), ("B", 5, 9), ("C", 9, None)]),
        ([("A", 1, None), ("A", 3, None)], None, [("A", 1, None)]),
        ([("A", 1, None), ("B", 5, 7)], None, [("A", 1, 5), ("B", 5, 7)]),
        ([("A", 1, None), ("A", 3, 6)], None, [("A", 1, 6)]),
        ([("A", 1, None), ("A", 3, None)], 0, [("A", 1, 6)]),
        ([("A", 1, None), ("A", 3, None)], 1, [("A", 1, 6)]),
        ([("A", 1, None), ("B", 1, None), ("C", 4, None)], None, [("A", 1, 4), ("B", 1, 4), ("C", 4, None)]),
        ([("A", 1, 8), ("B", 5, None)], None, [("A", 1, 8), ("B", 5, None)]),
    ],
)
def test_a_timeline_is_the_same_in_every_order_of_arrival(db, assertions, retired, wanted, define_last):
    for number, order in enumerate(permutations(assertions)):
        world, ids = db.world(str(number)), []
        if not define_last:
            world.define("at", single=True)
        for value, start, end in order:
            ids += world.assert_fact("Nia", "at", value, valid_from=day(start), valid_to=day(end)).ids
            if retired is not None and (value, start, end) == assertions[retired]:
                world.retire(ids[-1], at=day(6))
        world.define("at", single=True)
        assert spans(world) == wanted
        assert sorted(fact for period in world.history("Nia", "at") for fact in period.ids) == sorted(ids)
        for today in range(1, 11):
            held = [value for value, start, end in wanted if start <= today < (end or 99)]
            state = world.state("Nia", "at", valid_at=day(today))
            assert state.reason == ["NO_EVIDENCE", None, "UNRESOLVED_CONFLICT"][len(held)]
            assert state.values == (held if len(held) == 1 else [])
            assert {side.fact.value for side in state.conflicts} == set(held if len(held) > 1 else [])


def test_only_a_single_valued_predicate_closes_the_value_before(db):
    world = db.world("yard")
    world.define("docked_at", single=True)
    for payload, bay, since in [("lidar", "Bay A", "2026-02-01"), ("gripper", "Bay B", "2026-02-03")]:
        world.assert_fact("rover-2", "carries", payload, valid_from=since)
        world.assert_fact("rover-2", "docked_at", bay, valid_from=since)
    assert world.state("rover-2", "carries", valid_at="2026-03").values == ["lidar", "gripper"]
    assert spans(world, "rover-2", "docked_at") == [("Bay A", 1, 3), ("Bay B", 3, None)]


def test_no_longer_is_an_answer(db):
    world = db.world()
    world.define("takes_sugar", single=True)
    world.assert_fact("Nia", "takes_sugar", True, valid_from="2020-01")
    world.assert_fact("Nia", "takes_sugar", False, valid_from="2020-05")
    assert world.state("Nia", "takes_sugar").values == [False]
    assert world.state("Nia", "takes_sugar", valid_at="2020-02").values == [True]


def test_known_at_gives_the_belief_before_a_late_write(db):
    for number, order in enumerate(permutations([("Dock", 1), ("Shelf", 5), ("Van", 9)])):
        world = db.world(str(number))
        world.define("at", single=True)
        receipts = [world.assert_fact("crate", "at", place, valid_from=day(start)) for place, start in order]
        assert spans(world, "crate") == [("Dock", 1, 5), ("Shelf", 5, 9), ("Van", 9, None)]
        earlier, later = sorted(order[:2], key=lambda move: move[1])
        for known_at in (receipts[1].tx, receipts[1].recorded_at):
            assert spans(world, "crate", known_at=known_at) == [(*earlier, later[1]), (*later, None)]
            assert world.state("crate", "at", known_at=known_at).values == [later[0]]


def test_values_that_start_together_come_in_one_order(db):
    for number, order in enumerate(permutations("abc")):
        world = db.world(str(number))
        world.assert_facts({"subject": "Nia", "predicate": "at", "value": v, "valid_from": "2020"} for v in order)
        assert world.state("Nia", "at").values == [period[0] for period in spans(world)] == ["a", "b", "c"]


def test_the_nearest_definition_wins_by_its_latest_word(db):
    inner = db.world("a/b/c")
    inner.assert_fact("Nia", "at", "A", valid_from=day(1))
    inner.assert_fact("Nia", "at", "B", valid_from=day(5))
    steps = [("z", True, "AB"), ("", True, "B"), ("a/b", False, "AB"), ("a", True, "AB"), ("a/b", True, "B")]
    seen = [(db.world(path).define("at", single=single).tx, list(values)) for path, single, values in steps]
    for tx, values in seen:
        assert inner.state("Nia", "at", known_at=tx).values == values
        assert db.world().state("Nia", "at", known_at=tx).values == values


def test_defining_again_writes_nothing(db):
    first = db.world().define("at", single=True)
    assert db.world().define("at", single=True).ids == first.ids
    assert db.head().tx == first.tx


def test_values_come_back_as_they_went_in(db):
    world = db.world()
    times = [date(2020, 1, 2), datetime(2020, 1, 2, 3), datetime.fromisoformat("2020-01-02T03:04:05.000006+05:45")]
    plain = ["", " x ", "cafe\u0301", "2020-01-02", 0, 2**63, -(2**63), 1.0, 1e300, True, False]
    for number, value in enumerate([*plain, *times, world.entity("Ostrel", kind="town")]):
        (fact,) = world.assert_fact("Nia", f"p{number}", value).ids
        (period,) = world.history("Nia", f"p{number}")
        found = [*world.state("Nia", f"p{number}").values, period.value, world.get(fact).fact.value]
        assert list(map(repr, found)) == [repr(value)] * 3


def test_numpy_values_become_plain_ones(db):
    given = [np.int32(3), np.float32(0.5), np.True_, np.datetime64("2020-01-02T03:00", "ns")]
    facts = [db.world().assert_fact("Nia", "at", value).ids[0] for value in given]
    assert repr([db.world().get(fact).fact.value for fact in facts]) == repr([3, 0.5, True, datetime(2020, 1, 2, 3)])


@pytest.mark.parametrize(
    ("first", "second", "are_equal"),
    [
        (1, 1.0, True),
        (0, -0.0, True),
        ("caf\u00e9", "cafe\u0301", True),
        (datetime.fromisoformat("2026-04-02T00:30+09:00"), datetime.fromisoformat("2026-04-01T15:30Z"), True),
        (1, True, False),
        (1, "1", False),
        (True, "True", False),
        ("Ostrel", "ostrel", False),
        (2**53 + 1, float(2**53), False),
        (date(2020, 1, 2), "2020-01-02", False),
    ],
)
def test_which_values_are_equal(db, first, second, are_equal):
    db.world().define("at", single=True)
    states = []
    for world, values in [(db.world("a"), (first, second)), (db.world("b"), (second, first))]:
        for value in values:
            world.assert_fact("Nia", "at", value, valid_from="2020")
        states.append(world.state("Nia", "at"))
    assert [state.reason for state in states] == [None if are_equal else "UNRESOLVED_CONFLICT"] * 2
    assert repr(states[0].values) == repr(states[1].values)


def test_a_fact_starts_with_its_earliest_source_or_when_it_was_recorded(db):
    world = db.world()
    late, early, undated = world.add("x", at="2020-03"), world.add("y", at="2020-02"), world.add("z")
    world.assert_fact("Nia", "dated", 1, sources=late.ids + early.ids)
    world.assert_fact("Nia", "undated", 1, sources=undated.ids)
    alone = world.assert_fact("Nia", "alone", 1)
    starts = [world.history("Nia", predicate)[0].valid_from for predicate in ("dated", "undated", "alone")]
    assert starts == [datetime(2020, 2, 1, tzinfo=UTC), undated.recorded_at, alone.recorded_at]
    assert [node.text for node in world.state("Nia", "dated").evidence] == ["Nia dated: 1", "y", "x"]
    assert [node.id for node in world.state("Nia", "alone").evidence] == alone.ids


def test_each_period_keeps_the_offsets_that_it_was_given(db):
    world = db.world()
    given = [("2020-01-01T09:00:00+09:00", "2020-01-05T00:00:00-03:00"), ("2020-01-05T05:00:00+02:00", "2021-01-01")]
    for value, (start, end) in enumerate(given):
        world.assert_fact("Nia", "at", value, valid_from=start, valid_to=end)
    first, second = world.history("Nia", "at")
    assert (first.valid_from.isoformat(), first.valid_to.isoformat()) == given[0]
    assert second.valid_from.utcoffset() == timedelta(hours=2)


def test_a_key_matches_only_the_same_claim(db):
    world = db.world()
    cat, cafe = world.entity("Juniper", kind="cat"), world.entity("Juniper", kind="cafe")
    claim = {"subject": cat, "predicate": "at", "value": "A", "sources": world.add("x").ids, "key": "k"}
    first, again = world.assert_fact(**claim), world.assert_facts([claim, claim])
    assert (again.ids, again.tx, again.duplicates) == (first.ids * 2, first.tx, 2)
    for change in ({"value": "B"}, {"predicate": "on"}, {"valid_from": "2020"}, {"sources": []}, {"subject": cafe}):
        with pytest.raises(Rejected, match="'k'"):
            world.assert_fact(**claim | change)
    assert db.head().tx == first.tx


def test_a_name_is_resolved_in_its_own_world(db):
    db.world("a").assert_fact("Nia", "at", "A")
    db.world("b").assert_fact("Nia", "at", "B")
    assert db.world("a").state(" NIA ", "at").values == ["A"]
    assert db.world("c").state("Nia", "at").reason == "NO_EVIDENCE"
    assert db.world().state("Nia", "at").reason == "AMBIGUOUS_ENTITY"
    with pytest.raises(InvalidInput, match="AMBIGUOUS_ENTITY"):
        db.world().history("Nia", "at")


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"valid_from": "2021", "valid_to": "2020"}, InvalidInput, "Row 1: valid_to"),
        ({"valid_from": "2020", "valid_to": "2020-01-01"}, InvalidInput, "not after"),
        ({"valid_to": "2020"}, InvalidInput, "Give a valid_from"),
        ({"valid_from": "soon"}, InvalidInput, "not a time"),
        ({"value": None}, InvalidInput, "no value"),
        ({"value": float("nan")}, InvalidInput, "finite"),
        ({"value": ["A"]}, InvalidInput, "cannot be"),
        ({"value": 2**64}, InvalidInput, "64 bits"),
        ({"subject": "  "}, InvalidInput, "empty"),
        ({"predicate": ""}, InvalidInput, "empty"),
        ({"object": "A"}, InvalidInput, "no field 'object'"),
        ({"sources": ["nope"]}, InvalidInput, "hexadecimal"),
        ({"sources": ["0" * 64]}, NotFound, "no source"),
        ({"value": Entity("0" * 64, "Ostrel", None)}, NotFound, "no entity"),
    ],
)
def test_a_bad_row_leaves_nothing_of_its_batch(db, change, error, cause):
    good = {"subject": "Nia", "predicate": "at", "value": "A"}
    with pytest.raises(error, match=cause):
        db.world("a").assert_facts([good, good | change])
    assert (db.head().tx, db.world().count()) == (0, 0)
    db.world("a").assert_facts([good])
    assert len(db.world("a").state("Nia", "at").evidence) == 1


def test_a_foreign_source_or_entity_is_not_found(db):
    said, town = db.world("b").add("x").ids, db.world("b").entity("Ostrel")
    head, claim = db.head(), {"subject": "Nia", "predicate": "at", "value": "A"}
    for change in ({"sources": said}, {"subject": town}, {"value": town}):
        with pytest.raises(NotFound):
            db.world("a").assert_fact(**claim | change)
    assert db.head() == head
