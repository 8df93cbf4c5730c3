"""Stores and other processes: forks, and read-only followers."""

import subprocess

import pytest

import worlddb
from stores import every_node, python_command, run_python, texts

pytestmark = pytest.mark.long

FORKING = """
    import os, signal, sys, worlddb
    with worlddb.open(sys.argv[1], embedder=None) as db:
        db.world("a").add("flushed")
    with worlddb.open(sys.argv[1]) as db, worlddb.open(sys.argv[1], read_only=True) as follower:
        world = db.world("a")
        world.add(["before"] * 4200)
        for _ in range(4):
            if not (child := os.fork()):
                signal.alarm(10)
                for call in (lambda: world.add("child"), world.count, lambda: worlddb.open(sys.argv[1])):
                    try:
                        call()
                    except worlddb.Error as error:
                        print("shared=True" in str(error), flush=True)
                (sys.exit if sys.argv[2] == "sys.exit" else os._exit)(3)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        try:
            worlddb.open(sys.argv[1])
        except worlddb.StoreLocked:
            world.add("after")
        print(follower.world("a").count())
"""


@pytest.mark.parametrize("leaving", ["os._exit", "sys.exit"])
def test_forked_workers_get_a_prompt_error_and_leave_the_parent_unharmed(path, leaving):
    assert run_python(FORKING, path, leaving).split() == ["True", "True", "True", "3"] * 4 + ["4202"]
    with worlddb.open(path) as db:
        assert set(texts(every_node(db.world()))) == {"flushed", "before", "after"}


def test_a_follower_sees_each_commit_through_saves_rebuilds_and_restarts(db, path):
    with worlddb.open(path, read_only=True) as follower:
        assert follower.world("a").count() == 0
        owner = db
        for number, step in enumerate(["stats", "optimize", "rebuild", "close", "optimize", "close"]):
            vector = [float(number == place) for place in range(6)]
            receipt = owner.world("a").add(f"marker{number}", vectors=vector)
            head = owner.head()
            getattr(owner, step)()
            world = follower.world("a")
            assert world.search(f"marker{number}")[0].id == world.search(vector=vector)[0].id == receipt.ids[0]
            assert (follower.head(), world.count()) == (head, number + 1)
            if step == "close":
                owner = worlddb.open(path, sync=False)
        owner.close()


def test_a_follower_sees_whole_batches_while_another_process_writes_and_restarts(path):
    script = """
        import sys, worlddb
        for _ in range(15):
            with worlddb.open(sys.argv[1], embedder=None, sync=False) as db:
                for _ in range(4):
                    db.world("a").add(["note"] * 5)
    """
    worlddb.open(path).close()
    with worlddb.open(path, read_only=True) as follower, subprocess.Popen(python_command(script, path)) as owner:
        counts = [0]
        while owner.poll() is None:
            counts.append(follower.world("a").count())
            with worlddb.open(path, read_only=True) as newcomer:
                counts.append(newcomer.world("a").count())
        assert not any(count % 5 for count in counts)
        assert (owner.returncode, len(every_node(follower.world("a")))) == (0, 300)


def test_a_follower_cannot_write(db, path):
    with worlddb.open(path, read_only=True) as follower:
        for call in (lambda: follower.world().add("note"), follower.rebuild, follower.optimize):
            with pytest.raises(worlddb.InvalidInput, match="read_only"):
                call()
    assert db.head().tx == 0
