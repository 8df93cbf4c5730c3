"""Runs a robot's mixed writes, retirements and erasures on the small profile with retention on, and plots its health.

The clock is simulated: a second passes with each operation, and `optimize` runs at a fixed interval.
"""

import argparse
import random
import re
import tempfile
import time
from collections import deque
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import worlddb

DIMENSIONS = 64
KEPT = timedelta(hours=6)
PLACES = ["dock", "ramp", "aisle", "lift", "cold store", "charger"]


class Robot:
    def __init__(self):
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self._random, self._recent = random.Random(0), deque(maxlen=500)
        self._vectors = np.random.default_rng(0).standard_normal((4096, DIMENSIONS), np.float32)

    def step(self, world):
        """Of 100 operations: 70 events, 15 poses, 6 retirements, 5 erasures, 2 searches and 2 reads of the pose."""
        self.now += timedelta(seconds=1)
        roll, place, number = self._random.random(), self._random.choice(PLACES), self._random.randrange(4096)
        if roll < 0.70 or not self._recent:
            text = f"Saw pallet {number} near the {place}."
            self._recent += world.add(text, at=self.now, vectors=self._vectors[number : number + 1]).ids
        elif roll < 0.85:
            world.assert_fact("rover", "pose", f"{place} {number}", valid_from=self.now)
        elif roll < 0.91:
            world.retire(self._recent.popleft())
        elif roll < 0.96:
            world.erase(self._recent.popleft())
        elif roll < 0.98:
            world.search(f"pallet {number}", vector=self._vectors[number])
        else:
            world.state("rover", "pose")


def anonymous_mb():
    """Memory that no file backs. Linux only."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def run(operations, interval):
    robot, samples = Robot(), []
    settings = {"embedder": None, "profile": "small", "sync": False, "clock": lambda: robot.now}
    with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, **settings) as db:
        world = db.world("rover")
        world.define("pose", single=True)
        world.retain(KEPT, events=True)
        for done in range(interval, operations + 1, interval):
            times = []
            for _ in range(interval):
                start = time.perf_counter()
                robot.step(world)
                times.append(time.perf_counter() - start)
            start = time.perf_counter()
            db.optimize()
            optimize_s, stats = time.perf_counter() - start, db.stats()
            disk_mb = (stats.ledger_bytes + stats.index_bytes) / 2**20
            samples.append((done, anonymous_mb(), disk_mb, 1000 * np.percentile(times, 95), optimize_s))
            print(
                "{:,} operations: {:.0f} MB of memory, {:.0f} MB of disk, p95 {:.2f} ms, optimize {:.1f} s".format(
                    *samples[-1]
                ),
                flush=True,
            )
    return samples


def draw(samples, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.6), layout="constrained")
    done, *series = zip(*samples, strict=True)
    titles = ["memory not file-backed, MB", "disk, MB", "p95 of an operation, ms", "optimize, s"]
    for axes, title, values in zip(figure.subplots(1, 4), titles, series, strict=True):
        axes.plot(np.array(done) / 1000, values, marker=".")
        axes.set(xlabel="thousand operations", ylim=(0, 1.15 * max(values)))
        axes.set_title(title, fontsize=10)
    figure.savefig(file, dpi=100, metadata={"Software": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--interval", type=int, default=100_000, help="operations between calls of optimize")
    parser.add_argument("--plot", type=Path, metavar="PNG")
    arguments = parser.parse_args()
    samples = run(arguments.operations, arguments.interval)
    if arguments.plot:
        draw(samples, arguments.plot)


if __name__ == "__main__":
    main()
