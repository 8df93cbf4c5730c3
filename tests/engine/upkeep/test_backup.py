"""Backups of a store that is being written to."""

import resource
import signal
import subprocess
import sys
import threading

import pytest

import worlddb
from worlddb import InvalidInput, Unavailable

WRITER = """
import itertools, sys, worlddb
with worlddb.open(sys.argv[1], embedder=None, sync=False) as db:
    for n in itertools.count():
        with db.transaction() as tx:
            tx.world("left").add(f"left {n}")
            tx.world("right").add(f"right {n}")
        if n % 20 == 0:
            db._executor._store.ledger.storage.flush()
        if n % 100 == 50:
            purge_ledger(db._executor._store.ledger)
        if n == 0:
            print(flush=True)
"""


def check_whole(folder, head, least_tx):
    with worlddb.open(folder) as copy:
        assert copy.head() == head and head.tx >= least_tx
        assert copy.world("left").count() == copy.world("right").count() == head.tx
        assert copy.verify().problems == []


def test_a_backup_among_writes_has_every_acknowledged_one_and_nothing_torn(db, tmp_path):
    stop, started = threading.Event(), threading.Event()

    def write():
        while not stop.wait(0.002):
            with db.transaction() as tx:
                tx.world("left").add("left")
                tx.world("right").add("right")
            started.set()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert started.wait(30)
        taken = [(db.head().tx, db.backup(tmp_path / f"copy{n}")) for n in range(3)]
    finally:
        stop.set()
        writer.join()
    for n, (acknowledged, head) in enumerate(taken):
        check_whole(tmp_path / f"copy{n}", head, acknowledged)
        assert db.verify(head).ok


def test_a_follower_backs_up_while_the_owner_flushes_compacts_and_reopens(path, tmp_path):
    worlddb.open(path, embedder=None).close()
    with (
        worlddb.open(path, read_only=True, embedder=None) as follower,
        subprocess.Popen([sys.executable, "-c", WRITER, path], stdout=subprocess.PIPE) as owner,
    ):
        try:
            assert owner.stdout.readline()
            heads = [follower.backup(tmp_path / f"copy{n}") for n in range(5)]
        finally:
            owner.kill()
    for n, head in enumerate(heads):
        check_whole(tmp_path / f"copy{n}", head, 1)


def test_a_backup_shares_no_file_with_its_store(path, tmp_path):
    with worlddb.open(path, embedder=None) as db:
        db.world("a").add("The kiln is fired on Mondays.")
    (tmp_path / "copy").mkdir()
    with worlddb.open(path) as db:
        db.backup(tmp_path / "copy")
    for table in path.rglob("*.sst"):
        with table.open("r+b") as file:
            file.write(b"\0" * 64)
    with worlddb.open(tmp_path / "copy") as copy:
        assert [hit.text for hit in copy.world("a").search("kiln")] == ["The kiln is fired on Mondays."]
        copy.world("a").add("It can be written to.")


def test_an_empty_store_can_be_backed_up(db, tmp_path):
    assert db.backup(tmp_path / "new" / "copy") == db.head()


def test_a_place_that_is_taken_is_left_alone(db, path, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for target in (tmp_path, tmp_path / "notes", path, path / "inner"):
        with pytest.raises(InvalidInput, match="Choose"):
            db.backup(target)
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_backup_that_runs_out_of_room_leaves_nothing(db, tmp_path):
    db.world("a").add([f"note {n}" for n in range(1000)])
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(Unavailable, match="free space"):
            db.backup(tmp_path / "backups" / "copy")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list((tmp_path / "backups").iterdir()) == []
