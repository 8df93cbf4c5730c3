"""Consolidation in the background, and forgetting."""

import threading
import time
from datetime import timedelta

import pytest

import worlddb
from stores import Clock, wait_until
from worlddb.jobs import consolidating
from worlddb.read.composed import composition


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(consolidating, "_PAUSE_MOST_S", 0.01)


def test_only_what_is_old_enough_is_summarised_and_the_rest_is_remembered(path):
    clock = Clock()
    options = {"embedder": None, "clock": clock, "consolidate_after": timedelta(7)}
    with worlddb.open(path, **options) as db:
        world = db.world("a")
        world.add([{"content": "Old.", "session": "old", "at": "2026-01-01"}, {"content": "New.", "session": "new"}])
        wait_until(lambda: db.stats().consolidated_tx == db.head().tx)
        assert [node.text for node in world.list(type="summary").nodes] == ["Old."]
    clock.now += timedelta(8)
    with worlddb.open(path, **options) as db:
        wait_until(lambda: db.world("a").count("summary") == 3)


def test_by_hand_it_covers_what_the_background_left(path):
    with worlddb.open(path, embedder=None, consolidate_after=timedelta(7)) as db:
        db.world("a").add("New.")
        wait_until(lambda: db.stats().consolidated_tx == 1)
        assert db.consolidate().summaries == 1


def test_a_failure_shows_in_stats_until_it_is_put_right(path):
    clock, replies = Clock(), [None, "A summary."]
    options = {"clock": clock, "consolidate_after": timedelta(), "summarizer": lambda _: replies.pop(0)}
    with worlddb.open(path, embedder=None, **options) as db:
        db.world("a").add("Old.", at="2026-01-01")
        wait_until(lambda: db.stats().consolidation_error)
        clock.now += timedelta(hours=1)
        wait_until(lambda: not db.stats().consolidation_error)
        assert db.world("a").count("summary") == 1


def test_closing_stops_it_between_jobs_and_the_next_open_goes_on(path):
    started, calls = threading.Event(), []

    def slow(sources):
        calls.append(started.set())
        time.sleep(0.05)
        return sources[0].text

    with worlddb.open(path, embedder=None, consolidate_after=timedelta(), summarizer=slow) as db:
        db.world("a").add([{"content": str(n), "session": str(n), "at": "2026"} for n in range(600)])
        assert started.wait(60)
    assert len(calls) < 600
    with worlddb.open(path) as db:
        db.consolidate()
        assert db.world("a").count("summary") == 600 + 10 + 1


def test_composed_embeddings_that_were_read_are_refreshed(db, monkeypatch):
    db.world("a/b").add("east", vectors=[[1, 0]])
    db.world("a").search_worlds(vector=[0, 1])
    db.world("a/c").add("north", vectors=[[0, 1]])
    db.consolidate()
    monkeypatch.setattr(composition, "_pool_again", None)
    assert db.world("a").search_worlds(vector=[0, 1])[0].world == "a/c"


def test_age_lowers_rank_use_restores_it_and_nothing_is_deleted(path):
    clock = Clock()

    def ranked(db):
        return [hit.at.year for hit in db.world("a").search("spare key")]

    with worlddb.open(path, embedder=None, clock=clock, half_life=timedelta(30)) as db:
        old, _ = db.world("a").add([{"content": "The spare key.", "at": year} for year in ("2020", "2026")]).ids
        assert ranked(db) == [2026, 2020]
        head = db.head()
        db.world("a").get(old)
        assert (ranked(db), db.head()) == ([2020, 2026], head)
    with worlddb.open(path, clock=clock, half_life=timedelta(30)) as db:
        assert ranked(db) == [2020, 2026]
        assert db.verify().ok


def test_options_are_checked(path):
    for options in ({"consolidate_after": 5}, {"half_life": timedelta()}, {"summarizer": "gpt"}):
        with pytest.raises(worlddb.InvalidInput, match=next(iter(options))):
            worlddb.open(path, **options)
