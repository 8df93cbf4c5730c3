"""Reads of a fact that a robot has restated 100,000 times, beside the same after one restatement."""

import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import worlddb

from .workloads import unit

FEW, MANY = 2, 100_001
START = datetime(2020, 1, 1, tzinfo=UTC)
READS = {
    "state": lambda world: world.state("pallet 7", "is_in"),
    "history": lambda world: world.history("pallet 7", "is_in"),
    "recall": lambda world: world.recall("Where is pallet 7?"),
}
MOMENTS = ("again", "after a write", "after opening")


def saw(db, frames, thing="pallet 7"):
    with db.transaction() as tx:
        rover = tx.world("rover")
        for frame in frames:
            seen = rover.add(f"Saw {thing} in Bay B.", at=START + timedelta(seconds=frame), key=f"frame-{frame}")
            rover.assert_fact(thing, "is_in", "Bay B", sources=seen.ids, key=f"place-{frame}")


def fill(path, sightings):
    """A thousand to a commit, which changes nothing that a read does."""
    with worlddb.open(path, embedder=None, sync=False) as db:
        db.world("rover").define("is_in", single=True)
        for first in range(0, sightings, 1000):
            saw(db, range(first, min(first + 1000, sightings)))


def milliseconds(read, db):
    world, began = db.world("rover"), time.perf_counter()
    read(world)
    return 1000 * (time.perf_counter() - began)


def measure(folder):
    """For each read and moment, the median times with many sightings and with few."""
    found, frame = {}, MANY
    for name, read in READS.items():
        with (
            worlddb.open(folder / "many", embedder=None, sync=False) as many,
            worlddb.open(folder / "few", embedder=None, sync=False) as few,
        ):
            # Once first, so that neither pays for an import.
            with worlddb.open(folder / "spare", embedder=None) as spare:
                read(spare.world("rover"))
            times = {"after opening": [[milliseconds(read, db) for db in (many, few)]], "after a write": []}
            times["again"] = [[milliseconds(read, db) for db in (many, few)] for _ in range(50)]
            for _ in range(50):
                saw(many, [frame := frame + 1])
                # Of another thing, so that this store keeps its one restatement.
                saw(few, [frame], "crate 9")
                times["after a write"].append([milliseconds(read, db) for db in (many, few)])
        found |= {(name, moment): np.median(times[moment], axis=0).tolist() for moment in MOMENTS}
    return found


class Restatements:
    """Each ratio must be at most 2."""

    params = (tuple(READS), MOMENTS)
    param_names = ("call", "moment")
    timeout = 900

    def setup_cache(self):
        with tempfile.TemporaryDirectory() as folder:
            for name, sightings in (("many", MANY), ("few", FEW), ("spare", FEW)):
                fill(Path(folder, name), sightings)
            return measure(Path(folder))

    @unit("ms")
    def track_median(self, times, call, moment):
        return times[call, moment][0]

    @unit("times one restatement")
    def track_ratio(self, times, call, moment):
        return times[call, moment][0] / times[call, moment][1]
