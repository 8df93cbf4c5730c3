"""Retention on a robot's store: repeats, a limit on size, and what one run spares the next."""

import random
from datetime import timedelta

import numpy as np
import pytest

import worlddb
from worlddb.jobs.retention import judging
from worlddb.jobs.retention import run as retention
from worlddb_ledger import is_spent

ASKED = ("pallet 7", "is_in")
HOUR = timedelta(hours=1)


@pytest.fixture
def db(path, clock):
    with worlddb.open(path, embedder=None, sync=False, clock=clock) as db:
        db.world().define("is_in", single=True)
        yield db


def expire(db):
    return retention.expire(db._executor._store)


def saw(db, at, place="Bay B", thing="pallet 7", valid_to=None, **more):
    with db.transaction() as tx:
        seen = tx.world("rover").add(f"Saw {thing} in {place}.", at=at, **more)
        fact = tx.world("rover").assert_fact(thing, "is_in", place, sources=seen.ids, valid_to=valid_to)
    return seen.ids[0], fact.ids[0]


@pytest.mark.parametrize("events", [True, False])
def test_old_repeats_go_and_the_period_keeps_its_start_and_latest_source(db, clock, events):
    rover, start = db.world("rover"), clock.now - 500 * HOUR
    ids = {step: saw(db, start + step * HOUR) for step in random.Random(0).sample(range(120), 120)}
    rover.retain(HOUR, events=events)
    assert expire(db) == 118 * (1 + events)
    (period,) = rover.history(*ASKED)
    assert period == worlddb.Period("Bay B", start, None, [ids[0][1], ids[119][1]], 2)
    assert [node.id for node in rover.state(*ASKED).evidence[2:]] == [ids[0][0], ids[119][0]]
    ledger = db._executor._store.ledger
    assert all(is_spent(ledger, ledger.number_of(bytes.fromhex(ids[n][1])), ledger.last_tip()) for n in range(1, 119))

    saw(db, start + 200 * HOUR)
    assert expire(db) == 1 + events
    saw(db, start + 50.5 * HOUR, "Bay A")
    assert [rover.state(*ASKED, valid_at=start + n * HOUR).values for n in (50, 50.6, 52, 200)] == [
        ["Bay B"],
        ["Bay A"],
        [],
        ["Bay B"],
    ]
    assert db.verify().ok


def test_intervals_are_thinned_only_as_far_as_the_rest_cover_them(db, clock):
    rover, start = db.world("rover"), clock.now - 100 * HOUR
    for step in range(99):
        saw(db, start + step * HOUR, valid_to=start + (step + 200 if step == 98 else step + 10) * HOUR)
    rover.retain(HOUR, events=True)
    before = rover.history(*ASKED)
    expire(db)
    (period,) = rover.history(*ASKED)
    assert (period.valid_from, period.valid_to, period.count) == (start, before[0].valid_to, 11)


def test_a_repeat_stays_if_it_is_disputed_or_is_the_first_or_last_with_a_source(db, clock):
    rover = db.world("rover")
    ids = [saw(db, clock.now - (50 - step) * HOUR) for step in range(9)]
    rover.retract(ids[0][0]), rover.retract(ids[8][0])
    rover.link(rover.add("Not so.", at="2001").ids[0], "contradicts", ids[4][1])
    rover.retain(HOUR, events=True)
    expire(db)
    assert rover.history(*ASKED)[0].ids == [ids[step][1] for step in (0, 1, 4, 7, 8)]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8))
def test_no_period_that_holds_changes_in_any_world_and_a_fresh_look_finds_no_more(db, clock, seed):
    draw, root, facts, erased = random.Random(seed), db.world(), [], 0
    db.world("b").define("is_in", single=seed % 3 != 0), db.world("a").define("is_in", single=seed % 4 != 0)
    units = {name: db.world(name).entity(f"Unit {name}") for name in "ab"}
    root.link(units["a"], "same_as", units["b"])
    root.accept_merge(root.merges()[0].id)
    root.retain(3 * HOUR, events=True)

    def holding():
        found = {}
        for path, name in (("", "a"), ("a", "a"), ("b", "b")):
            periods = db.world(path).history(units[name], "is_in")
            held = (each for each in periods if each.valid_from <= clock.now < (each.valid_to or clock.now + HOUR))
            state = db.world(path).state(units[name], "is_in")
            found[path] = [(each.value, each.valid_from, each.valid_to) for each in held], state.reason, state.values
        return found

    home, value = "a", "A"
    for step in range(70):
        clock.now += HOUR
        home, value = (draw.choice("ab"), draw.choice("AAB")) if draw.random() < 0.12 else (home, value)
        at = clock.now - draw.choice([0, 0, 0, 1, 6]) * HOUR
        end = at + draw.choice([4, 30]) * HOUR if draw.random() < seed % 3 / 2 else None
        seen = db.world(home).add(f"Sighting {step}.", at=at).ids
        facts += db.world(home).assert_fact(units[home], "is_in", value, sources=seen, valid_to=end).ids
        if draw.random() < 0.1:
            draw.choice([root.retract, lambda id: root.retire(id, at=clock.now + 2 * HOUR)])(facts[-1])
        if step % 3 == 0:
            before = holding()
            erased += expire(db)
            assert holding() == before
            remembered = retention._CARRYOVERS.pop(db._executor._store)
            assert expire(db) == 0 or seed % 3
            retention._CARRYOVERS[db._executor._store] = remembered
    assert erased > 20


def test_what_had_to_stay_is_judged_again_only_when_it_may_go(db, clock, monkeypatch):
    rover, judged, going = db.world("rover"), [], judging.Judge.going
    for number in range(30):
        saw(db, clock.now - 9 * HOUR, thing=f"crate {number}", valid_to=clock.now + HOUR if number == 1 else None)
    rover.retain(HOUR, events=True)
    assert expire(db) == 0
    monkeypatch.setattr(
        judging.Judge, "going", lambda self, nodes, staying: judged.append(len(nodes)) or going(self, nodes, staying)
    )
    saw(db, clock.now, thing="crate 99")
    assert (expire(db), judged) == (0, [])
    saw(db, clock.now, "Bay A", "crate 0")
    assert (expire(db), judged) == (2, [1])
    clock.now += 2 * HOUR
    assert expire(db) == 3 and not rover.history("crate 1", "is_in")


def test_a_write_that_overtakes_a_run_keeps_what_it_made_count(db, clock):
    rover, store, late = db.world("rover"), db._executor._store, [clock.now - 7.5 * HOUR]
    ids = [saw(db, clock.now - (9 - step) * HOUR) for step in range(5)]
    rover.retain(HOUR, events=True)

    def commit(build):
        while late:
            saw(db, late.pop(), "Bay A")
        return store.commit(build)[0]

    retention.expire(store, commit)
    assert rover.history(*ASKED)[-1].ids == [ids[2][1], ids[4][1]]


def test_max_bytes_lets_the_oldest_go_but_not_a_holding_facts_last_source(db, clock, tmp_path):
    rover = db.world("rover")
    told = rover.add(["It is red.", "It is still red."], at=clock.now - 900 * HOUR).ids
    rover.assert_fact("mug", "colour", "red", sources=told)
    vector = np.ones(256, np.float32)
    ids = [saw(db, clock.now - (99 - step) * HOUR, f"Bay {step // 10}", vectors=vector)[0] for step in range(99)]
    rover.retain(None, events=True, max_bytes=10**6)
    assert expire(db) == 0
    rover.retain(None, events=True, max_bytes=40_000)
    rover.export(tmp_path / "rover.jsonl")
    expire(db)
    left = [node.id for node in rover.list(type="event", limit=200).nodes]
    assert 26 <= len(left) <= 32 and set(left) == {told[1], *ids[1 - len(left) :]}
    assert expire(db) == 0
    with worlddb.open(tmp_path / "copy", embedder=None, clock=clock) as copy:
        copy.world("rover").import_file(tmp_path / "rover.jsonl")
        copy.optimize()
        assert copy.world("rover").count("event") == len(left)

    rover.retain(None, events=True, max_bytes=1)
    expire(db)
    assert {node.id for node in rover.list(type="event").nodes} == {told[1], ids[90], ids[98]}
    assert (rover.state("mug", "colour").values, rover.state(*ASKED).values) == (["red"], ["Bay 9"])
    with pytest.raises(worlddb.InvalidInput, match="events=True"):
        rover.retain(None, max_bytes=1)
