"""What survives a kill or a full disk, and what readers see while a commit waits for the disk."""

import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import worlddb
from stores import every_node, python_command, run_python, texts
from worlddb_ledger.rocks.storage import Storage

pytestmark = pytest.mark.long

WRITER = """
    import itertools, os, sys, threading, worlddb
    db = worlddb.open(sys.argv[1], embedder=None, sync=int(sys.argv[2]) % 2 == 0)

    def write(thread, size):
        for count in itertools.count():
            batch = f"{sys.argv[2]}-{thread}-{count}"
            db.world(f"w{thread}").add([f"{batch} {size}"] * size, session=batch, vectors=[[1, count]] * size)
            os.write(1, f"{batch} {size}\\n".encode())
            if size > 100:
                db.optimize()

    for thread, size in enumerate([1, 7, 150]):
        threading.Thread(target=write, args=(thread, size)).start()
"""


def test_a_killed_writer_loses_no_acknowledged_write_and_tears_no_batch(path):
    draw, acknowledged = random.Random(7), set()
    for attempt in range(5):
        with subprocess.Popen(python_command(WRITER, path, attempt), stdout=subprocess.PIPE, text=True) as writer:
            lines = [writer.stdout.readline() for _ in range(draw.randint(1, 60))]
            time.sleep(draw.random() / 20)
            writer.kill()
            acknowledged |= {line.strip() for line in [*lines, *writer.stdout]}
        # Every other time, the next writer is the one to recover.
        with worlddb.open(path, read_only=attempt % 2 == 1) as db:
            stored = Counter(texts(every_node(db.world())))
            assert acknowledged <= set(stored)
            assert all(count == int(batch.split()[1]) for batch, count in stored.items())
            assert db.stats().vectors == stored.total()


def test_a_write_that_the_disk_refuses_can_be_retried_from_its_own_handler(path):
    script = """
        import os, resource, sys, worlddb
        with worlddb.open(sys.argv[1], embedder=None) as db:
            world, large = db.world("a"), os.urandom(200_000).hex()
            world.add("before")
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
            try:
                world.add(large, key="k")
            except worlddb.OutcomeUnknown:
                print(world.count())
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
                world.add(large, key="k")
            print(world.count())
    """
    assert run_python(script, path).split() == ["1", "2"]
    with worlddb.open(path) as db:
        assert [node.key for node in every_node(db.world())] == [None, "k"]


def test_commits_share_a_sync_and_are_unseen_until_it_ends(path, monkeypatch):
    written, syncing, disk_ready, syncs = threading.Semaphore(0), threading.Event(), threading.Event(), []
    real_write, real_sync = Storage.write, Storage.sync

    def write(storage, changes):
        real_write(storage, changes)
        written.release()

    def slow_sync(storage):
        syncs.append(storage)
        syncing.set()
        disk_ready.wait(60)
        real_sync(storage)

    with worlddb.open(path, embedder=None) as db, ThreadPoolExecutor(9) as pool:
        world = db.world("a")
        world.add("note before")
        monkeypatch.setattr(Storage, "write", write)
        monkeypatch.setattr(Storage, "sync", slow_sync)
        try:
            writes = [pool.submit(world.add, "note", key="first")]
            assert syncing.wait(60)
            writes.append(pool.submit(world.add, "note", key="first"))
            writes += [pool.submit(db.world(f"a/{number}").add, "note") for number in range(7)]
            assert all(written.acquire(timeout=60) for _ in range(8))
            db.rebuild()
            assert (db.head().tx, db.stats().worlds, texts(world.search("note"))) == (1, 1, ["note before"])
            assert not any(each.done() for each in writes)
        finally:
            disk_ready.set()
        assert {each.result().tx for each in writes} == set(range(2, 10))
        assert world.count() == 9
        # The last writer may not have noted its commit when the second sync began.
        assert len(syncs) in (2, 3)


@pytest.mark.parametrize(("sync", "expected"), [(True, 3), (False, 0)])
def test_a_lone_writer_syncs_each_commit_unless_told_not_to(path, monkeypatch, sync, expected):
    syncs, real_sync = [], Storage.sync
    monkeypatch.setattr(Storage, "sync", lambda storage: syncs.append(real_sync(storage)))
    with worlddb.open(path, embedder=None, sync=sync) as db:
        for _ in range(3):
            db.world().add("note")
        assert len(syncs) == expected
