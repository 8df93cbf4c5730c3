"""Valid time and transaction time, on events."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest

import worlddb
from stores import every_node, texts


@pytest.fixture(params=["UTC0", "PST8", "LINT-14"])
def host_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def test_one_instant_in_two_zones_is_one_time_and_keeps_the_speakers_day(db, host_zone):
    world = db.world()
    times = {"tokyo": "2026-04-02T00:30+09:00", "london": "2026-04-01T15:30Z", "naive": datetime(2026, 4, 1, 15, 30)}
    world.add([{"content": text, "at": at} for text, at in times.items()])
    assert {node.at for node in every_node(world)} == {datetime(2026, 4, 1, 15, 30, tzinfo=UTC)}
    assert len(every_node(world, valid_at="2026-04-01T15:30")) == 3
    assert every_node(world, valid_at="2026-04-02T00:29:59.999999+09:00") == []
    assert "2026-04-02" in world.recall("tokyo").text


@pytest.mark.parametrize("at", ["2026", "2026-01", "2026-01-01", " 2026-01-01t00:00z ", date(2026, 1, 1)])
def test_a_year_a_month_or_a_day_means_its_start(db, at):
    assert db.world().get(db.world().add("note", at=at).ids[0]).at == datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("at", ["0001-01-01T00:00+14:00", "1969-12-31T23:59:59.999999Z", "9999-12-31T23:59-12:00"])
def test_extreme_times_come_back_as_given(db, at):
    assert db.world().get(db.world().add("note", at=at).ids[0]).at.isoformat() == datetime.fromisoformat(at).isoformat()


def test_a_clock_that_restarts_at_1970_reorders_nothing_and_is_reported(path):
    with worlddb.open(path, embedder=None, clock=lambda: datetime(2026, 5, 1, tzinfo=UTC)) as db:
        receipts = [db.world().add("docked", at="2026-04-30")]
        assert db.stats().clock_jumps == 0
    with worlddb.open(path, clock=lambda: datetime(1970, 1, 1, tzinfo=UTC)) as db:
        receipts += [db.world().add("rebooted") for _ in range(2)]
        assert [receipt.tx for receipt in receipts] == [1, 2, 3]
        assert receipts[0].recorded_at < receipts[1].recorded_at < receipts[2].recorded_at
        assert texts(db.world().search("docked")) == ["docked"]
        assert db.stats().clock_jumps == 1
        assert db.stats().clock_behind_s == pytest.approx(receipts[0].recorded_at.timestamp())


def test_only_an_explicit_valid_at_hides_later_events_and_from_every_lane(db):
    world = db.world("a")
    for text, at in (("trip past", "2020"), ("trip future", "2999"), ("trip undated", None)):
        world.add(text, at=at, vectors=[1, 0])
    assert every_node(world)[2].at is None
    for options, count in (({}, 3), ({"known_at": 3}, 3), ({"valid_at": "2020"}, 2), ({"valid_at": "2019"}, 1)):
        for found in (
            world.search("trip", **options),
            world.search(vector=[1, 0], **options),
            world.recall("trip", **options).evidence,
            every_node(world, **options),
        ):
            assert set(texts(found)) == set(["trip undated", "trip past", "trip future"][:count])


def test_known_at_fixes_what_is_eligible_for_ever(db):
    world = db.world("a")
    receipts = [world.add(f"note {number}", at=str(2020 - number), vectors=[1, number]) for number in range(5)]
    for later in (lambda: None, lambda: world.add("note", vectors=[1, 0]), db.rebuild):
        later()
        for count, receipt in enumerate(receipts, 1):
            for known_at in (receipt.tx, receipt.recorded_at):
                assert len(world.search("note", vector=[1, 0], known_at=known_at)) == count
            assert world.count(known_at=receipt.recorded_at - timedelta(microseconds=1)) == count - 1
    assert world.count(known_at=0) == 0
