"""What must not pile up under both rules, and what must outlast them."""

import time
from contextlib import ExitStack
from datetime import timedelta

import numpy as np
import pytest

import worlddb
from stores import wait_until
from worlddb.jobs import expiring, pruning
from worlddb.requests import Filter, InspectBeliefs
from worlddb_ledger import Family

pytestmark = pytest.mark.long

HOUR = timedelta(hours=1)


@pytest.fixture
def store(tmp_path, clock):
    """Opens stores by name. Each must verify at the end."""
    opened = []

    def open_store(name, has_rules=True):
        opened.append(db := stack.enter_context(worlddb.open(tmp_path / name, embedder=None, clock=clock, sync=False)))
        if has_rules:
            db.world().retain(HOUR, events=True)
            db.retain_log(HOUR)
        return db

    with ExitStack() as stack:
        yield open_store
        assert [db.verify().problems for db in opened] == [[]] * len(opened)


def outlive(clock, db):
    for _ in range(2):
        clock.now += 2 * HOUR
        db.optimize()


def rows_after_laps(clock, db, lap):
    """The counts of the lookup rows and the settings after each of three."""
    counts, source = [], db._executor._store.ledger.source
    for number in range(3):
        lap(number)
        outlive(clock, db)
        keys = (key for family in (Family.TABLES, Family.SETTINGS) for key, _ in source.scan(family))
        counts.append(sum(not key.startswith(b"segment") for key in keys))
    return counts


@pytest.mark.parametrize("stays", ["cited", "erased"])
def test_one_version_that_stays_keeps_no_later_ones(store, clock, stays):
    world = (db := store("a")).world("rover")
    first, _ = world.put("pose", -2).ids, world.put("pose", -1)
    if stays == "cited":
        world.assert_fact("dock", "is_at", "the start", sources=first)
    else:
        world.erase(first)
    counts = rows_after_laps(clock, db, lambda lap: [world.put("pose", [lap, step]) for step in range(5)])
    assert counts[1] == counts[2]
    assert [node.text for node in world.list(type="document").nodes] == ["[2,4]"]


def test_entities_that_the_store_alone_proposed_or_joined_go_too(store, clock):
    hub, robots = store("hub"), [store(name, has_rules=False).world("rover") for name in "ab"]
    fleet = hub.world("fleet")
    fleet.link(fleet.entity("Dock"), "same_as", fleet.entity("Charger"))
    fleet.accept_merge(fleet.merges()[0].id)

    def lap(number):
        for robot in robots:
            robot.assert_fact(f"pallet {number}", "is_in", "the bay", valid_to=clock.now + HOUR)
            robot.sync_to(fleet)
        name = ["Anna Bergman", "Chidi Okonkwo", "Yuki Tanabata"][number]
        for each in (name, name + name[-1]):
            fleet.assert_fact(each, "is_in", "the bay", valid_to=clock.now + HOUR)
        assert sorted(merge.status for merge in fleet.merges(status=None)) == ["ACCEPTED", "ACCEPTED", "PENDING"]

    counts = rows_after_laps(clock, hub, lap)
    assert counts[1] == counts[2]
    assert len(fleet.merges(status=None)) == 1


def test_a_second_copy_leaves_nothing_behind(store, clock):
    hub, rover = store("hub"), store("a", has_rules=False).world("rover")

    def lap(number):
        rover.add(f"Frame {number}")
        assert [rover.sync_to(hub.world(name)).added for name in "xy"] == [1, 1]

    counts = rows_after_laps(clock, hub, lap)
    assert counts[1] == counts[2]


def test_a_retraction_from_before_the_horizon_still_arrives(store, clock):
    rover, fleet = (db := store("a")).world("rover"), store("hub", has_rules=False).world("fleet")
    (wrong,) = rover.assert_fact("door", "is", "open").ids
    rover.sync_to(fleet)
    rover.retract(wrong)
    outlive(clock, db)
    assert db.stats().horizon_tx == db.head().tx
    rover.sync_to(fleet)
    assert fleet.state("door", "is").values == []


def test_an_erased_fact_may_arrive_on_a_timeline_that_is_about_to_be_forgotten(store, clock):
    rover, fleet = store("a", has_rules=False).world("rover"), (hub := store("hub")).world("fleet")
    rover.assert_fact("door", "is", "open", valid_to=clock.now + HOUR)
    rover.sync_to(fleet)
    clock.now += 2 * HOUR
    hub.optimize()
    clock.now += 0.9 * HOUR
    rover.erase(rover.assert_fact("door", "is", "shut").ids)
    rover.sync_to(fleet)
    clock.now += HOUR / 2
    hub.optimize()
    outlive(clock, hub)
    assert fleet.sync_to(store("b").world("rover")).added == 0


def test_stats_count_no_erased_vector(store, clock):
    world = (db := store("a")).world("rover")
    world.erase(world.add(["one", "two", "three"], vectors=np.eye(3)).ids[:1])
    assert db.stats().vectors == db.stats().spaces["default"].vectors == 2
    outlive(clock, db)
    assert db.stats().vectors == 0


def test_retention_waits_for_an_export(path, tmp_path, monkeypatch):
    for job in (expiring, pruning):
        monkeypatch.setattr(job, "_EVERY_S", 0.01)
    with worlddb.open(path, embedder=None, sync=False) as db:
        rover, attempts = db.world("rover"), []
        rover.retain(timedelta(), events=True)
        db.retain_log(timedelta())
        rover.add("Frame")

        def meanwhile(*_):
            attempts.append(rover.add(f"Frame {len(attempts)}"))
            time.sleep(0.2)
            assert rover.get(attempts[-1].ids[0])

        rover.export(tmp_path / "rover.jsonl", progress=meanwhile)
        wait_until(lambda: rover.count() == 0)


def test_a_purge_during_verify_is_no_damage(store, caplog):
    world = (db := store("a", has_rules=False)).world("rover")
    doomed = world.add([f"Frame {number}" for number in range(50)], at="2020").ids[:1]
    db.optimize()

    def meanwhile(step, *_):
        if step == "projections" and doomed:
            world.add("Later")
            db.optimize()
            world.erase([doomed.pop()])
            db.optimize()

    assert db.verify(progress=meanwhile).problems == []
    assert not doomed and caplog.messages == []


def test_the_explorer_shows_no_belief_from_before_the_horizon(store, clock):
    world = (db := store("a")).world("rover")
    world.define("is_in", single=True)
    for place in ("kitchen", "hall", "store"):
        clock.now += HOUR
        world.assert_fact("mug", "is_in", place)
    outlive(clock, db)
    horizon, last = db.stats().horizon_tx, world.assert_fact("mug", "is_in", "dock")
    answer = db._executor.run(InspectBeliefs(Filter(("rover",)), last.ids[0], "is_in"))
    assert ([belief["tx"] for belief in answer["beliefs"]], answer["earlier"]) == ([last.tx, horizon], None)
