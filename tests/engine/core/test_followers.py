"""A follower answers as its owner does, and neither's backup holds what was erased."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import worlddb
from stores import HashedWords, contents, run_python
from worlddb.jobs import indexing

VECTOR = np.arange(1, 33, dtype=np.float32) / 7

OWNER = """
    import sys, worlddb
    with worlddb.open(sys.argv[1]) as db:
        db.world("a").erase(sys.argv[2])
        db.optimize()
        db.world("a").add("A later note.", vectors=[1] * 32)
"""


def answers(db, ids, file):
    world, found = db.world("a"), []
    for node_id in ids:
        for call in (world.get, db.prove):
            with suppress(worlddb.NotFound):
                found.append(call(node_id))
    # The ledger is read before the projections, which could hide that it is stale.
    changes = list(db.changes())
    world.export(file)
    hits = [world.search("Zibbleworth note", lanes=["words"]), db.stats().dimensions and world.search(vector=VECTOR)]
    stats = db.stats()
    counts = (stats.nodes, stats.vectors, stats.dimensions, stats.embedder, stats.erased_awaiting_optimize)
    return found, changes, file.read_bytes(), hits, counts, world.hash, db.head(), db.verify().problems


def deleted_but_open(folder):
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            links.append(os.fspath(descriptor.readlink()))
    lines = [*links, *Path("/proc/self/maps").read_text().splitlines()]
    return [line for line in lines if str(folder) in line and line.endswith("(deleted)")]


@pytest.mark.parametrize("idle_for", [1, 3, 9])
def test_a_follower_answers_as_its_owner_does_however_long_it_was_idle(path, tmp_path, idle_for):
    owner = worlddb.open(path, embedder=None, sync=False)
    ids = owner.world("a").add([f"Zibbleworth note {number}" for number in range(5)]).ids

    def erase(number):
        owner.world("a").erase(ids[number])

    def restart():
        nonlocal owner
        owner.close()
        owner = worlddb.open(path, sync=False)

    steps = [
        lambda: owner.world("a").add("The first vector.", vectors=VECTOR),
        lambda: (erase(0), owner.optimize()),
        lambda: (owner._executor._store.ledger.storage.flush(), erase(1), owner.rebuild()),
        lambda: (restart(), erase(2), restart()),
        lambda: owner.optimize(),
        lambda: owner.reembed(HashedWords()),
        lambda: (erase(3), owner.reembed(HashedWords("other")), owner.optimize()),
        lambda: owner.world("a").add("A later note."),
        lambda: erase(4),
    ]
    try:
        with worlddb.open(path, read_only=True) as follower:
            follower.world("a").search("note")
            for done, step in enumerate(steps, 1):
                step()
                if done % idle_for == 0:
                    assert answers(follower, ids, tmp_path / "theirs") == answers(owner, ids, tmp_path / "ours")
    finally:
        owner.close()


def test_an_idle_follower_lets_go_of_what_another_process_has_purged(path, monkeypatch):
    monkeypatch.setattr(indexing, "_FOLLOW_EVERY_S", 0.05)
    with worlddb.open(path, embedder=None) as db:
        ids = db.world("a").add(["Zibbleworth", "note"], vectors=[VECTOR, VECTOR + 1]).ids
    with worlddb.open(path, read_only=True) as follower:
        assert len(follower.world("a").search("Zibbleworth", vector=VECTOR)) == 2
        run_python(OWNER, path, ids[0])
        deadline = time.monotonic() + 20
        while deleted_but_open(path) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert deleted_but_open(path) == []
        assert "Zibbleworth" not in repr(list(follower.changes()))


def test_a_follower_outlasts_a_cleaner_of_the_temporary_folder(db, path, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    with worlddb.open(path, read_only=True) as follower:
        shutil.rmtree(tmp_path / "scratch")
        db.world("a").add("note")
        assert follower.head() == db.head()


@pytest.mark.parametrize("way", [{}, {"read_only": True}, {"shared": True}])
def test_no_later_backup_or_export_holds_erased_bytes(path, tmp_path, way):
    def write(db, number):
        world = db.world("Quorvex")
        world.add(f"Zibbleworth {number}", metadata={"pet": "Snarfle"}, session="Plimsoll", vectors=VECTOR)
        world.assert_fact("Wendeline", "keeps", f"Grommet {number}")

    with worlddb.open(path, embedder=None) as db:
        write(db, 1)
        db.world("kept").add("Tarnwick")
    owner = worlddb.open(path, shared="shared" in way)
    with owner, worlddb.open(path, **way) if way else owner as copier:
        write(owner, 2)
        assert copier.world("Quorvex").count()
        owner.world("Quorvex").erase_all()
        head = copier.backup(tmp_path / "out" / "copy")
        copier.world().export(tmp_path / "out" / "export.jsonl")
    held = b"".join(filter(None, contents(tmp_path / "out").values()))
    secrets = [*b"Quorvex Zibbleworth Snarfle Plimsoll Wendeline Grommet".split(), VECTOR.tobytes()]
    assert b"Tarnwick" in held and [each for each in secrets if each in held or each.lower() in held] == []
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == ["copy", "export.jsonl"]
    with worlddb.open(tmp_path / "out" / "copy") as copy:
        assert (copy.head(), copy.verify().problems, copy.stats().erased_awaiting_optimize) == (head, [], 0)
