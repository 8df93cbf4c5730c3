"""Incremental backups in a folder. The whole copy is their plain twin."""

import random
import subprocess
import sys
import threading
from datetime import timedelta

import numpy as np
import pytest
import zstandard

import worlddb
from worlddb import Backups, InvalidInput, NotFound, StoreCorrupt, Unavailable
from worlddb.upkeep.backups import catalog, making, places, restoring
from worlddb_ledger import frozen_reader, rows_to_copy

pytestmark = pytest.mark.long

SECRET, SECRET_VECTOR = "The safe opens with 31-41-59.", np.float32([0.125, 77.5, -3.25, 9.75] * 2)
KILLED = """
import os, sys, worlddb
from worlddb.upkeep.backups import places
store, place, last_step = sys.argv[1:]
setattr(places._Folder, last_step, lambda *_: os._exit(9))
worlddb.open(store, read_only=True).backup(to=place)
"""


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setattr(making, "PIECE_BYTES", 16 << 10)
    return tmp_path / "backups"


def fill(world, count, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, 8))
    return list(world.add([f"note {seed} {n}" for n in range(count)], vectors=vectors).ids)


def rows_of(store):
    """All that a copy holds but the cache of world hashes, and the settings that an open may write."""
    with frozen_reader(store / "ledger") as reader:
        rows = ((family, *row) for family, own in rows_to_copy(reader) for row in own)
        passed = {"tables": b"H", "default": (b"unwritten backup", b"clock")}
        return [row for row in rows if not row[1].startswith(passed.get(row[0], ()))]


def fetch(place, name, target):
    """A restore, without the time that verifying takes."""
    place = places.open_place(str(place))
    restoring.fetch_store(place, catalog.read_manifest(place, catalog.find_name(place, name)), target, lambda *_: None)


def check_restores(place, store, name=None):
    target = store.with_name(f"restored-{len(list(store.parent.iterdir()))}")
    fetch(place, name, target)
    assert rows_of(target) == rows_of(store)
    return target


def traces_in(place):
    data = b"".join(zstandard.decompress(file.read_bytes()) for file in (place / "pieces").iterdir())
    return [trace in data for trace in (SECRET.encode(), SECRET_VECTOR.tobytes())]


def test_each_backup_restores_the_rows_that_a_whole_copy_has(path, place):
    chance, standing = random.Random(0), []
    db = worlddb.open(path, embedder=None, sync=False)
    world, steps = db.world("a"), ["add", "add", "erase", "erase", "fact", "space", "prune", "purge", "erase"]
    standing += fill(world, 1100)
    for turn, step in enumerate([*chance.sample(steps, len(steps)), "erase", "prune"]):
        db.backup(to=place, keep=2)
        if step == "add":
            standing += fill(world, chance.choice([1, 40]), turn + 1)
        elif step == "erase":
            world.erase([standing.pop(chance.randrange(len(standing))) for _ in range(3)])
        elif step == "fact":
            world.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2025-01-10")
        elif step == "space":
            world.add("posed", vectors={"pose": [1, 2]})
        elif step == "prune":
            db.world("log").retain(timedelta(0), events=True)
            fill(db.world("log"), 30, turn + 1)
            db.optimize()
            db.retain_log(timedelta(0))
            db.optimize()
            db.retain_log(None)
        else:
            db.optimize()
        assert db.backup(to=place) == db.head()
        if step in ("erase", "prune"):
            check_restores(place, path)
    assert db._executor._store.ledger.forgotten()
    assert Backups(place).restore(path.with_name("verified")).head == db.head()
    with db, worlddb.open(path.with_name("verified")) as restored:
        assert restored.world("a").hash == world.hash
        assert restored.world("a").search(vector=SECRET_VECTOR) == world.search(vector=SECRET_VECTOR)
        restored.world("a").add("It can be written to.")


def test_a_small_change_reads_and_sends_little_and_pieces_stay_few(db, path, place, monkeypatch):
    ids = [each for seed in range(10) for each in fill(db.world("a"), 300, seed)]
    db.backup(to=place)
    read, piece = [], making._Sending._piece
    monkeypatch.setattr(making._Sending, "_piece", lambda *given: read.append(len(given[-1]) // 2) or piece(*given))
    first_pieces = len(list((place / "pieces").iterdir()))
    db.world("a").erase(ids[1500])
    fill(db.world("a"), 3, 10)
    db.backup(to=place)
    first, second = Backups(place).list()
    assert first.sent_bytes == first.size_bytes > 10 * second.sent_bytes and sum(read) < 1000
    for seed in range(11, 35):
        fill(db.world("a"), 1, seed)
        db.backup(to=place, keep=1)
    assert len(list((place / "pieces").iterdir())) < first_pieces + 25
    check_restores(place, path)


@pytest.mark.parametrize("sealed", [False, True])
def test_erased_bytes_go_with_the_last_backup_from_before_the_erasure(db, path, place, sealed):
    (secret,) = db.world("a").add(SECRET, vectors=[SECRET_VECTOR]).ids
    fill(db.world("a"), 1100 if sealed else 5)
    db.backup(to=place)
    db.world("a").erase(secret)
    assert db.stats().erased_awaiting_optimize
    db.backup(to=place)
    assert traces_in(place) == [True, True]
    old, new = Backups(place).list()
    assert Backups(place).drop("1") == [old.name] and Backups(place).list() == [new]
    assert traces_in(place) == [False, False]
    check_restores(place, path)
    db.optimize()
    db.backup(to=place, keep=1)
    assert traces_in(place) == [False, False]
    check_restores(place, path)


@pytest.mark.parametrize("last_step", ["put_new", "delete"])
def test_what_a_killed_backup_leaves_goes_with_the_next_drop(db, path, place, last_step):
    fill(db.world("a"), 20)
    db.backup(to=place)
    (secret,) = db.world("a").add(SECRET, vectors=[SECRET_VECTOR]).ids
    assert subprocess.run([sys.executable, "-c", KILLED, path, place, last_step]).returncode == 9
    assert traces_in(place) == [True, True] and len(Backups(place).list()) == 1 + (last_step == "delete")
    db.world("a").erase(secret)
    db.backup(to=place, keep=1)
    assert traces_in(place) == [False, False] and not list((place / "unfinished").iterdir())
    check_restores(place, path)


@pytest.mark.parametrize("rival", ["drops the old", "drops all", "overtakes"])
def test_a_rival_at_any_step_of_a_backup_breaks_none_that_is_listed(db, path, tmp_path, monkeypatch, rival):
    countdown, outcomes = [0], set()

    def interrupting(method):
        def call(self, key, *rest):
            # Inside `put_new` the lock is held, and no rival can come between.
            is_locked = method.__name__ == "put" and key.startswith("backups/")
            if threading.current_thread() is threading.main_thread() and not is_locked:
                countdown[0] -= 1
                if countdown[0] == 0:
                    interrupt()
            return method(self, key, *rest)

        return call

    def interrupt():
        if rival == "overtakes":
            fill(db.world("a"), 1, 1000 + step)
            db.backup(to=place, keep=1)
        elif rival == "drops the old":
            Backups(place).drop(keep=1)
        else:
            for each in Backups(place).list():
                Backups(place).drop(each.name)

    for name in ("sizes", "get", "put", "put_new", "delete"):
        monkeypatch.setattr(places._Folder, name, interrupting(getattr(places._Folder, name)))
    for step in range(1, 7):
        place = tmp_path / f"backups{step}"
        for seed in range(3):
            fill(db.world("a"), 8 >> seed, 3 * step + seed)
            countdown[0] = step if seed == 2 else 0
            try:
                db.backup(to=place)
            except Unavailable as error:
                outcomes.add(str(error)[:14])
        assert countdown[0] <= 0 and (Backups(place).list() or rival == "drops all")
        for each in Backups(place).list():
            fetch(place, each.name, tmp_path / f"{step}-{each.name}")
    assert outcomes == (set() if rival == "drops the old" else {"Another backup"})


def test_a_follower_backs_up_among_writes_purges_and_pruning(db, path, place, tmp_path):
    stop, world = threading.Event(), db.world("a")
    fill(world, 1100)
    db.world("log").retain(timedelta(0), events=True)
    db.retain_log(timedelta(0))

    def work():
        for seed in range(1, 10**6):
            world.erase(fill(world, 20, seed)[:5])
            fill(db.world("log"), 10, seed)
            db.optimize()
            if stop.is_set():
                return

    worker = threading.Thread(target=work)
    worker.start()
    try:
        with worlddb.open(path, read_only=True) as follower:
            heads = []
            while len({head.tx // 8 for head in heads}) < 3:
                heads.append(follower.backup(to=place, keep=2))
                assert worker.is_alive()
    finally:
        stop.set()
        worker.join()
    assert [Backups(place).restore(tmp_path / each.name, each.name).head for each in Backups(place).list()] == heads[
        -2:
    ]


def test_a_store_that_was_restored_and_went_another_way_reuses_nothing_of_the_first(db, path, place):
    fill(db.world("a"), 10)
    db.backup(to=place)
    other = check_restores(place, path)
    fill(db.world("a"), 10, 1)
    db.backup(to=place)
    with worlddb.open(other) as fork:
        fill(fork.world("a"), 10, 2)
        fork.backup(to=place)
    check_restores(place, other)
    check_restores(place, path, "2")


def test_vectors_that_are_made_again_are_sent_again(path, place):
    def model(shift):
        return lambda texts: [[len(text), shift, 1] for text in texts]

    with worlddb.open(path, embedder=model(1), sync=False) as db:
        db.world("a").add([f"note {n}" for n in range(1100)])
        db.backup(to=place)
        db.reembed(model(2), progress=lambda *_: db.backup(to=place))
        db.backup(to=place)
    check_restores(place, path)
    Backups(place).restore(path.with_name("halfway"), "3")


def test_damage_is_named_and_leaves_no_store(db, path, place, tmp_path):
    fill(db.world("a"), 10)
    db.backup(to=place)
    piece = max((place / "pieces").iterdir(), key=lambda file: file.stat().st_size)
    piece.write_bytes(piece.read_bytes()[:-20] + bytes(20))
    for fault in ("damaged", "missing"):
        with pytest.raises(StoreCorrupt, match=f"{piece.name}.* is {fault}"):
            Backups(place).restore(tmp_path / "new" / "store")
        assert not list((tmp_path / "new").iterdir())
        piece.unlink(missing_ok=True)
    db.backup(to=place)
    db.backup(to=place)
    *_, whole, newest = Backups(place).list()
    (place / "backups" / newest.name).write_bytes(b"rot")
    with pytest.raises(StoreCorrupt, match="Drop it"):
        Backups(place).drop(keep=1)
    assert Backups(place).list()[-1] == whole
    Backups(place).drop(newest.name)
    check_restores(place, path)


def test_a_backup_of_a_store_that_does_not_verify_is_not_restored(db, place, tmp_path):
    fill(db.world("a"), 3)
    fill(db.world("a"), 3, 1)
    ledger = db._executor._store.ledger
    ledger.storage.write(
        {"log": {(1).to_bytes(8): ledger.source.get("log", (1).to_bytes(8)).replace(b"\xc0", b"\x00", 1)}}
    )
    db.backup(to=place)
    with pytest.raises(StoreCorrupt, match="does not verify"):
        Backups(place).restore(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_mistakes_are_refused_and_lose_nothing(db, path, place, tmp_path):
    db.backup(to=place)
    assert Backups(place).restore(tmp_path / "empty").head == db.head()
    fill(db.world("a"), 3)
    db.backup(to=place)
    (place / "pieces" / "notes.txt").write_text("mine")
    kept = Backups(place).list()
    with worlddb.open(tmp_path / "other.wdb", embedder=None) as other:
        for call, error, words in [
            (lambda: other.backup(to=place, keep=1), InvalidInput, "another store"),
            (lambda: db.backup(), InvalidInput, "--backup-to"),
            (lambda: db.backup(to=place, keep=0), InvalidInput, "keep"),
            (lambda: db.backup(to=path / "inner"), InvalidInput, "inside the store"),
            (lambda: db.backup(to=tmp_path / "other.wdb"), InvalidInput, "is a store"),
            (lambda: db.backup(to="gs://bucket"), InvalidInput, "s3://bucket/prefix"),
            (lambda: db.backup("s3://bucket"), InvalidInput, "to="),
            (lambda: db.backup(tmp_path / "copy", keep=2), InvalidInput, "to="),
            (lambda: Backups(place).drop(), InvalidInput, "Name the backup"),
            (lambda: Backups(place).drop("7"), NotFound, "no backup '7'"),
            (lambda: Backups(place).restore(path), InvalidInput, "not an empty folder"),
            (lambda: Backups(tmp_path / "typo").restore(tmp_path / "new"), NotFound, "no backup"),
        ]:
            with pytest.raises(error, match=words):
                call()
    assert Backups(place).drop(keep=1) == [kept[0].name] and (place / "pieces" / "notes.txt").exists()
    check_restores(place, path)
