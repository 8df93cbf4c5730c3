"""An `add` and then the root's hash, with a million nodes or 100,000 worlds inside, beside the same with 1,000."""

import tempfile
import time
from pathlib import Path

import numpy as np

import worlddb

from .workloads import median_ratio, take_turns, unit

FEW, MANY = 1_000, {"nodes": 1_000_000, "worlds": 100_000}
BULK = 10_000
CALLS = 2_000


def load(db, children, count):
    """Return the seconds that the first hash took, which seals all that was loaded."""
    for first in range(0, count, BULK):
        numbers = range(first, min(first + BULK, count))
        if children == "nodes":
            db.world("").add([f"Pallet {number} was moved." for number in numbers])
        else:
            with db.transaction() as tx:
                for number in numbers:
                    tx.world(f"w{number}").add("A pallet was moved.")
    start = time.perf_counter()
    _ = db.world("").hash
    return time.perf_counter() - start


def add_and_hash(db, children, count):
    def call(repeat):
        db.world("" if children == "nodes" else f"w{repeat * 7919 % count}").add(f"Crate {repeat} arrived.")
        return db.world("").hash

    return call


def measure(children, many):
    with (
        tempfile.TemporaryDirectory() as folder,
        worlddb.open(Path(folder, "few"), embedder=None, sync=False) as small,
        worlddb.open(Path(folder, "many"), embedder=None, sync=False) as large,
    ):
        load(small, children, FEW)
        seal_s = load(large, children, many)
        calls = add_and_hash(small, children, FEW), add_and_hash(large, children, many)
        return dict(zip(("few", "many"), take_turns(*calls, each=CALLS // 10), strict=True), seal_s=seal_s)


class WorldHash:
    """No embedder and no sync: either would add the same to both sides, and hide the hash's growth."""

    params = ("nodes", "worlds")
    param_names = ("children",)
    timeout = 3600

    def setup_cache(self):
        return {children: measure(children, MANY[children]) for children in self.params}

    @unit("ms")
    def track_add_and_hash_among_many(self, times, children):
        return float(np.median(times[children]["many"]))

    @unit("times as long as among few")
    def track_median_ratio(self, times, children):
        return median_ratio(times[children]["many"], times[children]["few"])

    @unit("times as long as among few")
    def track_mean_ratio(self, times, children):
        return float(np.mean(times[children]["many"]) / np.mean(times[children]["few"]))

    @unit("s")
    def track_first_hash(self, times, children):
        return times[children]["seal_s"]
