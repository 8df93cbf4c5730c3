"""The scheduler, and the purge that starts by itself."""

import gc
import shutil
import threading
from datetime import timedelta

import pytest

import worlddb
from stores import files_holding, run_python, wait_until
from worlddb.jobs import consolidating, hashing, purging, roster, scheduler
from worlddb.jobs.scheduler import Wait, Work
from worlddb_ledger.rocks.storage import Storage

SECRET = "Zibbleworth"


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(purging, "_QUIET_S", 0.01)
    monkeypatch.setattr(scheduler, "_RETRY_LEAST_S", 0.01)
    monkeypatch.setattr(consolidating, "_PAUSE_MOST_S", 0.01)


def erase_a_secret(db):
    db.world("a").erase(db.world("a").add(SECRET).ids)


def is_purged(db, path):
    return db.stats().erased_awaiting_optimize == 0 and not files_holding(path, SECRET.encode())


def no_room(*_):
    raise worlddb.Unavailable("The disk is full.")


def test_the_purge_starts_by_itself_after_each_erasure(quick, db, path):
    db.world("a").add("kept")
    for _ in range(2):
        erase_a_secret(db)
        wait_until(lambda: db.stats().jobs["purge"].state == "waiting for an erasure" and is_purged(db, path))
    assert db.stats().jobs["purge"].last_ran and db.world("a").count() == 1 and db.verify().ok


def test_a_burst_shares_one_purge_but_cannot_put_it_off_for_ever(db, monkeypatch):
    def next_after_an_erasure():
        erase_a_secret(db)
        return next(steps)

    steps = purging.purge_after_erasures(db._executor._store)
    assert next(steps).awaited == "an erasure"
    assert {next_after_an_erasure().awaited for _ in range(5)} == {"the erasures to end"}
    assert isinstance(next(steps), Work)
    monkeypatch.setattr(purging, "_REST_PER_SECOND_WORKED", 1e9)
    assert next(steps).awaited == "an erasure" and db.stats().erased_awaiting_optimize == 0
    monkeypatch.setattr(purging, "_GATHERING_MOST_S", 0)
    assert "rest" in next_after_an_erasure().awaited
    assert isinstance(next_after_an_erasure(), Work)


def test_closing_finishes_the_purge(db, path):
    erase_a_secret(db)
    assert files_holding(path, SECRET.encode())
    db.close()
    assert not files_holding(path, SECRET.encode())


def test_so_does_a_program_that_ends_without_closing(path):
    script = (
        "import sys, worlddb; a = worlddb.open(sys.argv[1], embedder=None).world(); a.erase(a.add(sys.argv[2]).ids)"
    )
    run_python(script, path, SECRET)
    assert not files_holding(path, SECRET.encode())


def test_without_room_closing_succeeds_and_the_next_open_tries_until_there_is(quick, path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Storage, "compact", no_room)
        with worlddb.open(path, embedder=None) as db:
            erase_a_secret(db)
        assert "left work for the next open" in caplog.text
        db = worlddb.open(path)
        wait_until(lambda: "disk is full" in (db.stats().jobs["purge"].error or ""))
        assert db.stats().erased_awaiting_optimize == 1
    with db:
        wait_until(lambda: db.stats().jobs["purge"].error is None)
        assert is_purged(db, path)


def test_an_open_after_a_crash_resumes_it(db, path, tmp_path, monkeypatch):
    erase_a_secret(db)
    crashed = shutil.copytree(path, tmp_path / "crashed")
    db.close()
    assert files_holding(crashed, SECRET.encode())
    monkeypatch.setattr(purging, "_QUIET_S", 0.01)
    with worlddb.open(crashed) as again:
        wait_until(lambda: is_purged(again, crashed))


def test_a_shared_server_purges_too(path):
    with worlddb.open(path, embedder=None, shared=True) as db:
        erase_a_secret(db)
        assert isinstance(db.stats().jobs["purge"], worlddb.JobStatus)
    # The idle server leaves to make way.
    with worlddb.open(path) as db:
        assert is_purged(db, path)


def test_a_long_job_holds_up_neither_the_purge_nor_saving(quick, path):
    asked, answered = threading.Event(), threading.Event()

    def summarize(sources):
        asked.set()
        answered.wait(60)
        return "A summary."

    with worlddb.open(path, embedder=None, consolidate_after=timedelta(), summarizer=summarize) as db:
        db.world("b").add("Old.", at="2020")
        assert asked.wait(60)
        db.world("c").add([str(n) for n in range(4200)])
        wait_until(lambda: db.stats().jobs["save"].last_ran)
        erase_a_secret(db)
        wait_until(lambda: is_purged(db, path))
        assert db.stats().jobs["consolidation"].state == "consolidating"
        answered.set()


def test_a_job_cannot_close_its_own_store(quick, path):
    with worlddb.open(path, embedder=None, consolidate_after=timedelta(), summarizer=lambda _: db.close()) as db:
        db.world("a").add("Old.", at="2020")
        wait_until(lambda: "inside" in (db.stats().consolidation_error or ""))


def test_a_job_sleeps_until_its_condition_holds(path, monkeypatch):
    seen = []

    def note_commits(store):
        while True:
            yield Wait("two commits", until=lambda: store.shown.tx >= 2 * len(seen) + 2)
            yield Work("noting")
            seen.append(store.shown.tx)

    monkeypatch.setitem(roster._OF_THE_OWNER, "notes", note_commits)
    with worlddb.open(path, embedder=None) as db:
        db.world().add("one")
        assert db.stats().jobs["notes"] == worlddb.JobStatus("waiting for two commits", None, None)
        db.world().add("two")
        wait_until(lambda: db.stats().jobs["notes"].last_ran)
    assert seen == [2]


def test_closing_waits_only_for_the_step_under_way(path, monkeypatch):
    steps = []

    def work_long(store):
        yield Wait("its next run", 0)
        for step in range(3):
            yield Work("working")
            steps.append(step)
            store.jobs.closing.wait(60)
        yield Wait("nothing")

    monkeypatch.setitem(roster._OF_THE_OWNER, "long", work_long)
    with worlddb.open(path, embedder=None):
        wait_until(lambda: steps)
    assert steps == [0]


def test_a_store_that_is_never_closed_is_unlocked_and_leaves_no_thread(path):
    before = set(threading.enumerate())
    erase_a_secret(worlddb.open(path, embedder=None, consolidate_after=timedelta(1)))
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)
    with worlddb.open(path) as db:
        assert is_purged(db, path)


def test_the_hashes_are_kept_up_behind_a_load(path, monkeypatch):
    monkeypatch.setattr(hashing, "_BEHIND_NODES", 2)
    monkeypatch.setattr("worlddb_ledger.proofs.world_hashes._STEP_COMMITS", 3)
    with worlddb.open(path, embedder=None, sync=False) as db:
        wait_until(lambda: db.stats().jobs["hashes"].state == "waiting for more nodes")
        store = db._executor._store
        with store.hashing:
            for number in range(10):
                db.world(f"a/{number}").add(["one", "two"])
        wait_until(lambda: (trees := store.hashes._trees) and trees.tx == 10)
        kept_up = db.world("a").hash
        db.rebuild()
        assert db.world("a").hash == kept_up and db.verify().ok


def test_a_kill_between_a_purges_changes_and_its_manifest_leaves_nothing_to_repair(path):
    script = """if True:
        import os, sys, worlddb
        from worlddb.index import index
        db = worlddb.open(sys.argv[1], embedder=None)
        ids = db.world("a").add(["kept", "Zibbleworth"]).ids
        db.optimize()
        db.world("a").erase(ids[1])
        index.write_manifest = lambda *_: os._exit(0)
        db.optimize()
        print("not killed")
    """
    assert run_python(script, path) == ""
    with worlddb.open(path) as db:
        assert db.verify().problems == [] and db.world("a").count() == 1
    assert not files_holding(path, SECRET.encode())
