"""A large commit's vectors are written before it, and leave no trace if it never follows."""

from contextlib import closing

import numpy as np
import pytest

import worlddb
from stores import run_python
from worlddb_ledger import ahead
from worlddb_ledger.families import Family
from worlddb_ledger.reader import Reader
from worlddb_ledger.storage import Storage

VECTORS = np.random.default_rng(0).standard_normal((600, 1024), np.float32)
DIES_BEFORE_THE_COMMIT = """
import os, sys, numpy, worlddb
from worlddb_ledger.families import Family
from worlddb_ledger.storage import Storage
db, write = worlddb.open(sys.argv[1]), Storage.write
Storage.write = lambda storage, changes: os._exit(0) if Family.HEADS in changes else write(storage, changes)
db.world("a").add(["lost"] * 600, vectors=numpy.ones((600, 1024)))
"""


def stored(path):
    with closing(Storage(path / "ledger")) as storage:
        return dict(storage.scan(Family.VECTORS)), ahead.keys_ahead(Reader(storage))


def check_nothing_is_inherited(db):
    world = db.world("a")
    assert db.verify().problems == []
    world.add(["no vector"] * 3)
    assert [hit.text for hit in world.search(vector=VECTORS[0], exact=True)] == ["first"]
    assert db.verify().problems == []


def test_the_same_vectors_are_stored_either_way(tmp_path, monkeypatch):
    for name, from_bytes in (("ahead", ahead._AHEAD_FROM_BYTES), ("together", 2**40)):
        monkeypatch.setattr(ahead, "_AHEAD_FROM_BYTES", from_bytes)
        with worlddb.open(tmp_path / name, embedder=None) as db:
            old = db.world("a").add("old", vectors=VECTORS[0]).ids
            with db.transaction() as tx:
                ids = tx.world("a").add(["new"] * 600, vectors=VECTORS).ids
                tx.world("a").erase([*old, ids[5]])
            assert db.verify().problems == []
    vectors, keys = stored(tmp_path / "ahead")
    assert (len(vectors), keys) == (599, set())
    assert stored(tmp_path / "together") == (vectors, keys)


def test_a_crash_before_the_commit_leaves_nothing_that_counts(db, path):
    db.world("a").add("first", vectors=VECTORS[0])
    db.close()
    run_python(DIES_BEFORE_THE_COMMIT, path)
    assert len(stored(path)[0]) > 500
    with worlddb.open(path, read_only=True) as follower:
        assert (follower.world("a").count(), follower.verify().problems) == (1, [])
    with worlddb.open(path) as reopened:
        check_nothing_is_inherited(reopened)
    vectors, keys = stored(path)
    assert (len(vectors), keys) == (1, set())


def test_an_interrupted_write_leaves_nothing_that_counts(db, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    db.world("a").add("first", vectors=VECTORS[0])
    monkeypatch.setattr(ahead, "give_way", interrupt)
    with pytest.raises(KeyboardInterrupt):
        db.world("a").add(["lost"] * 600, vectors=VECTORS)
    check_nothing_is_inherited(db)
