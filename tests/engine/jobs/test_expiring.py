"""Retention and TTLs that run by themselves, and what holds them back."""

import shutil
import time
from datetime import timedelta

import pytest

import worlddb
from stores import wait_until
from worlddb.jobs import consolidating, expiring, holds


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(expiring, "_EVERY_S", 0.01)
    monkeypatch.setattr(expiring, "_REST_PER_SECOND_WORKED", 0)
    monkeypatch.setattr(consolidating, "_PAUSE_MOST_S", 0.01)


def remember_for_a_day(db):
    db.world("a").add("Seen.")
    db.world("a").retain(timedelta(1), events=True)


def assert_held(db, why):
    wait_until(lambda: db.stats().jobs["retention"].state == "waiting for optimize")
    assert why in db.stats().expiry_held and db.world("a").count("event") == 1


def test_with_nothing_to_expire_the_jobs_sleep_until_there_is(quick, path):
    with worlddb.open(path, embedder=None, consolidate_after=timedelta(1)) as db:
        idle = {"retention": "a retention rule", "ttl": "an item with a TTL", "consolidation": "a write"}
        wait_until(lambda: all(db.stats().jobs[name].state == f"waiting for {what}" for name, what in idle.items()))
        db.world("a").add("Long ago.", at="2020")
        remember_for_a_day(db)
        wait_until(lambda: db.stats().erased)
        assert [node.text for node in db.world("a").list(type="event").nodes] == ["Seen."]


def test_opening_closing_and_background_consolidation_expire_nothing(path, monkeypatch):
    monkeypatch.setattr(consolidating, "_PAUSE_MOST_S", 0.01)
    with worlddb.open(path, embedder=None) as db:
        db.world("a").add("Long ago.", at="2020")
        remember_for_a_day(db)
    with worlddb.open(path, consolidate_after=timedelta(1)) as db:
        wait_until(lambda: db.stats().jobs["consolidation"].last_ran)
        assert db.stats().erased == 0


def test_a_weekend_closed_is_no_jump(quick, path, clock):
    with worlddb.open(path, embedder=None, clock=clock) as db:
        remember_for_a_day(db)
    clock.now += timedelta(3)
    with worlddb.open(path, clock=clock) as db:
        wait_until(lambda: db.world("a").count() == 0)


def test_nor_are_months_open_and_idle(path, clock, monkeypatch):
    monkeypatch.setattr(holds, "_steady_us", lambda: int(clock.now.timestamp() * 1e6))
    with worlddb.open(path, embedder=None, clock=clock) as db:
        remember_for_a_day(db)
        clock.now += timedelta(100)
    with worlddb.open(path, clock=clock) as db:
        assert db.stats().expiry_held is None


def test_nor_is_a_clock_that_goes_back_and_returns(path, clock):
    with worlddb.open(path, embedder=None, clock=clock) as db:
        remember_for_a_day(db)
    clock.now -= timedelta(9000)
    with worlddb.open(path, clock=clock) as db:
        db.world("b").add("At boot.")
        clock.now += timedelta(9000)
        assert db.stats().expiry_held is None


def test_after_a_jump_retention_waits_for_optimize_across_a_reopen(quick, path, clock):
    with worlddb.open(path, embedder=None, clock=clock) as db:
        remember_for_a_day(db)
        clock.now += timedelta(3)
        assert_held(db, "jumped forward")
    with worlddb.open(path, clock=clock) as db:
        assert_held(db, "jumped forward")
        db.optimize()
        assert (db.stats().expiry_held, db.world("a").count()) == (None, 0)
        db.world("a").add("Long ago.", at="2020")
        wait_until(lambda: db.world("a").count() == 0)


def test_a_jump_that_no_job_has_seen_survives_a_close_and_a_crash(path, clock, tmp_path):
    with (
        worlddb.open(path, embedder=None, clock=clock) as db,
        worlddb.open(tmp_path / "idle", embedder=None, clock=clock),
    ):
        clock.now += timedelta(3)
        db.world("a").add("After the jump.")
        shutil.copytree(path, tmp_path / "crashed")
    for name in ("idle", "crashed"):
        with worlddb.open(tmp_path / name, read_only=name == "idle", clock=clock) as db:
            assert "jumped forward" in db.stats().expiry_held


def test_a_clock_that_is_far_ahead_at_boot_is_doubted_however_much_is_written(quick, path, clock):
    with worlddb.open(path, embedder=None, clock=clock) as db:
        remember_for_a_day(db)
    clock.now += timedelta(4000)
    for _ in range(2):
        with worlddb.open(path, clock=clock) as db:
            db.world("b").add("At boot.")
            assert_held(db, "4,000 days")


@pytest.mark.parametrize("use", [lambda db: db.world("b").add("In use."), lambda db: db.optimize()])
def test_a_backup_waits_until_it_is_put_to_use(quick, path, clock, tmp_path, use):
    with worlddb.open(path, embedder=None, clock=clock) as db:
        remember_for_a_day(db)
        head = db.backup(tmp_path / "copy")
    clock.now += timedelta(3)
    with worlddb.open(tmp_path / "copy", clock=clock, consolidate_after=timedelta()) as copy:
        wait_until(lambda: copy.head().tx > head.tx)
        assert_held(copy, "backup")
    with worlddb.open(tmp_path / "copy", clock=clock) as copy:
        assert_held(copy, "backup")
        use(copy)
        wait_until(lambda: copy.world("a").count("event") == 0)


def put_item(world, name, seconds, value=None, **changes):
    """As the first release's `WorldDBStore` did."""
    now = time.time()
    about = {"langgraph": "item", "name": name, "created": now, "updated": now, "indexed": True, "apart": False}
    about |= {"ttl": 60, "expires": now + seconds} | changes
    world.put(name, value or {"a": 1}, metadata={key: value for key, value in about.items() if value is not None})


def test_a_later_owner_sweeps_expired_items_and_nothing_that_only_looks_like_one(path, monkeypatch):
    with worlddb.open(path, embedder=None) as db:
        world = db.world("store/users")
        world.put(":expired", "Somebody else's version.")
        for name, lives in {":expired": (-9, -5), ":refreshed": (-5, 3600), ":live": (3600,)}.items():
            for seconds in lives:
                put_item(world, name, seconds)
        world.put("coupon", {"a": 1}, metadata={"langgraph": "item", "expires": 5})
        put_item(world, ":more", -5, owner="Nia")
        put_item(world, ":less", -5, ttl=None)
        put_item(world, "bare", -5)
        put_item(world, ":text", -5, "No JSON.")
        world.put(":copy", {"a": 1}, metadata=world.get(name=":expired").metadata)
        world.add("An event.", metadata=world.get(name=":expired").metadata)
    monkeypatch.setattr(expiring, "_EVERY_S", 0.01)
    with worlddb.open(path) as db:
        wait_until(lambda: db.stats().jobs["ttl"].last_ran)
        assert db.stats().erased == 2 and db.verify().ok
        assert [version.value for version in db.world("store/users").versions(":expired")] == [
            "Somebody else's version."
        ]


def test_ttls_wait_in_a_backup_too(db, tmp_path, monkeypatch):
    put_item(db.world("store"), ":expired", -5)
    db.backup(tmp_path / "copy")
    monkeypatch.setattr(expiring, "_EVERY_S", 0.01)
    with worlddb.open(tmp_path / "copy") as copy:
        wait_until(lambda: copy.stats().jobs["ttl"].state == "waiting for optimize")
        assert copy.world("store").count() == 1
        copy.optimize()
        assert copy.world("store").count() == 0


def test_consolidate_expires_nothing_after_a_jump_of_the_clock(path, clock):
    with worlddb.open(path, embedder=None, clock=clock) as db:
        remember_for_a_day(db)
        clock.now += timedelta(400)
        assert (db.consolidate().expired, db.world("a").count("event")) == (0, 1)
        db.optimize()
        assert db.world("a").count("event") == 0
