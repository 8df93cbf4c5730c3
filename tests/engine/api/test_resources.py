"""Memory, descriptors, threads and files level off, however many worlds are touched or stores are opened."""

import json
import sys
import textwrap
from itertools import pairwise

import pytest

from stores import run_python

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

PRELUDE = """
import gc, json, os, pathlib, sys, worlddb
path = pathlib.Path(sys.argv[1])

def measure():
    gc.collect()
    status = dict(line.split(":") for line in open("/proc/self/status"))
    files = [file for file in path.rglob("*") if file.is_file()]
    print(json.dumps({
        "memory_kb": int(status["RssAnon"].split()[0]),
        "threads": int(status["Threads"]),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mapped": pathlib.Path("/proc/self/maps").read_text().count(str(path)),
        "files": len(files),
    }))
"""


def growth(script, path):
    """From each measurement to the next."""
    taken = map(json.loads, run_python(PRELUDE + textwrap.dedent(script), path).splitlines())
    return [{name: after[name] - before[name] for name in before} for before, after in pairwise(taken)]


def test_touching_many_worlds(path):
    script = """
        with worlddb.open(path, embedder=None, sync=False) as db:
            for number in range(1, 2001):
                world = db.world(f"tenants/{number}")
                added = world.add(f"note {number}", vectors=[1, number])
                assert world.count() == 1 and world.list().nodes[0].id == added.ids[0]
                if number in (500, 2000):
                    db.optimize()
                    measure()
            for visit in range(3):
                assert all(len(db.world(f"tenants/{number}").list().nodes) == 1 for number in range(1, 2001))
                if visit in (0, 2):
                    measure()
    """
    created, first_visit, more_visits = growth(script, path)
    # Caches take a few kilobytes for each new world, up to their limits.
    assert created["memory_kb"] + first_visit["memory_kb"] < 2000 * 8
    assert more_visits["memory_kb"] < 1024
    for grown in (created, first_visit, more_visits):
        assert max(grown["threads"], grown["descriptors"], grown["mapped"], grown["files"]) <= 8


def test_making_many_small_stores(path):
    script = """
        for number in range(1, 41):
            with worlddb.open(path.with_name(str(number)), embedder=None) as db:
                db.world("a").add("note")
            with worlddb.open(path.with_name(str(number))) as db:
                assert db.world("a").count() == 1
            if number in (10, 40):
                measure()
    """
    (grown,) = growth(script, path)
    assert grown["memory_kb"] < 2048
    assert grown["descriptors"] == 0


def test_opening_and_closing_many_times(path):
    script = """
        for number in range(1, 201):
            with worlddb.open(path, embedder=None, sync=False) as db:
                db.world("a").add(f"note {number}", vectors=[1, number])
                assert db.world("a").count() == number
            if number % 10 == 0:
                worlddb.open(path, read_only=True).close()
            if number in (50, 200):
                measure()
    """
    (grown,) = growth(script, path)
    # It is 1,700 to 2,100 from run to run.
    assert grown["memory_kb"] < 3072
    assert (grown["descriptors"], grown["mapped"]) == (0, 0)
    assert grown["threads"] <= 1
    # Each close leaves about four files, which are merged once a family has nine.
    assert grown["files"] <= 60
