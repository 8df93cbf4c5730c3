"""`state` and one append on a robot's pose with 100,000 changes, beside the same on one with 100."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import worlddb

from .workloads import median_ratio, take_turns, unit

SHORT, LONG = 100, 100_000
START = datetime(2020, 1, 1, tzinfo=UTC)


def pose(step):
    return {
        "subject": "rover",
        "predicate": "pose",
        "value": f"x={step}",
        "valid_from": START + timedelta(seconds=step),
    }


def fill(db, changes):
    world = db.world("yard")
    world.define("pose", single=True)
    world.assert_facts(map(pose, range(changes)))
    return {
        "state": lambda i: world.state("rover", "pose"),
        "past state": lambda i: world.state("rover", "pose", valid_at=pose(i * 7919 % changes)["valid_from"]),
        "append": lambda i: world.assert_fact(**pose(changes + i)),
    }


class LongTimeline:
    """Each ratio must be at most 2. Each timeline has its own store, unsynced so that the disk hides nothing."""

    params = ("state", "past state", "append")
    param_names = ("call",)
    timeout = 600

    def setup_cache(self):
        with (
            tempfile.TemporaryDirectory() as folder,
            worlddb.open(Path(folder, "long"), embedder=None, sync=False) as large,
            worlddb.open(Path(folder, "short"), embedder=None, sync=False) as small,
        ):
            long, short = fill(large, LONG), fill(small, SHORT)
            return {call: take_turns(long[call], short[call]) for call in self.params}

    @unit("ms")
    def track_long_median(self, times, call):
        return float(np.median(times[call][0]))

    @unit("times the short timeline")
    def track_ratio(self, times, call):
        return median_ratio(*times[call])
