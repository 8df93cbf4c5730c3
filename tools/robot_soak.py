"""Runs a robot on the small profile at a simulated 10 Hz, and says whether its store levels off. Linux only.

Retention, the purge and the pruning of the log run in a thread, at simulated intervals. While they work, the robot
keeps to a real 10 Hz. Otherwise it skips its rests. The store's other jobs run as they always do. The store stays open,
so the time to open is that of a copy.
"""

import argparse
import logging
import multiprocessing
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

import worlddb
from worlddb.jobs.pruning import prune
from worlddb.jobs.purging import purge
from worlddb.jobs.retention.run import expire
from worlddb_ledger import folder_bytes

TICK = timedelta(seconds=0.1)
ROOMS = ["dock", "ramp", "aisle", "lift", "cold store", "charger"]
THINGS = 200
# Of 100 operations, besides the erasures.
MIX = {"see": 72, "locate": 20, "retire": 3, "state": 2, "words": 1, "vector": 1, "place": 1}
SPREAD_MAX, MEMORY_MAX_MB, WAIT_MAX_MS = 0.2, 200, 100


class Sample(NamedTuple):
    """Disk and memory are means since the last sample. Memory is what no file backs, and `resident_mb` is all."""

    operations: int
    disk_mb: float
    memory_mb: float
    peak_mb: float
    resident_mb: float
    p99_ms: float
    longest_ms: float
    longest: str
    upkeep_s: float
    open_ms: float = 0.0


class Robot:
    def __init__(self, dimensions, erasures):
        self.now, self._mix = datetime(2026, 1, 1, tzinfo=UTC), MIX | {"erase": erasures}
        self._random, self._noise, self._recent = random.Random(0), np.random.default_rng(0), deque(maxlen=500)
        self._looks = self._noise.standard_normal((THINGS, 2, dimensions), np.float32)
        self._rooms, self._pose = [self._random.choice(ROOMS) for _ in range(THINGS)], np.zeros(3)

    def plan(self, world):
        """Return the name of the next operation, and the call that makes it."""
        self.now += TICK
        (name,) = self._random.choices(list(self._mix), self._mix.values()) if self._recent else ["see"]
        number = self._random.randrange(THINGS)
        if self._random.random() < 0.01:
            self._rooms[number] = self._random.choice(ROOMS)
        thing, room = f"pallet {number}", self._rooms[number]
        image, sound = self._looks[number] + 0.5 * self._noise.standard_normal(self._looks.shape[1:], np.float32)
        self._pose[:2] = (self._pose[:2] + self._noise.normal(0, 0.1, 2)).clip(0, 50)
        pose, vectors = self._pose.round(2).tolist(), {"image": image[None], "sound": sound[None]}
        near = {"pose": {"$within": {"center": pose, "radius": 2.0}}}
        text, recent = f"Saw {thing} near the {room}.", self._recent
        return name, {
            "see": lambda: recent.extend(world.add(text, at=self.now, metadata={"pose": pose}, vectors=vectors).ids),
            "locate": lambda: world.assert_fact(thing, "is_in", room, valid_from=self.now, sources=[recent[-1]]),
            "retire": lambda: world.retire(recent.popleft()),
            "erase": lambda: world.erase(recent.popleft()),
            "state": lambda: world.state(thing, "is_in"),
            "words": lambda: world.search(thing),
            "vector": lambda: world.search(vector=image, space="image"),
            "place": lambda: world.search(vector=sound, space="sound", where=near),
        }[name]


def status_mb(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def open_store(folder, **options):
    return worlddb.open(folder, embedder=None, profile="small", **options)


def drive(folder, arguments, pipe):
    """Sends each sample, and goes on once it is answered. Last it sends what `verify` has found."""
    # The store sees the simulated clock as one that jumps, and says so.
    logging.getLogger("worlddb").addFilter(lambda record: "clock jumped" not in record.getMessage())
    robot, kept = Robot(arguments.dimensions, arguments.erasures), timedelta(hours=arguments.hours)
    every, interval = int(kept / TICK / arguments.rounds), arguments.operations // arguments.samples
    with open_store(folder, sync=arguments.sync, clock=lambda: robot.now) as db, ThreadPoolExecutor(1) as thread:
        world, store = db.world("rover"), db._executor._store
        world.define("is_in", single=True)
        world.retain(kept, events=True)
        db.retain_log(kept)

        def upkeep():
            began = time.perf_counter()
            for job in (expire, purge, prune):
                job(store)
                store.jobs.after_work()
            return folder_bytes(folder) / 2**20, time.perf_counter() - began

        under_way = thread.submit(upkeep)
        for end in range(interval, arguments.operations + 1, interval):
            times, memory, rounds, longest = np.empty(interval, np.float32), [], [], (0.0, "")
            memory_peak = 0.0
            for place, done in enumerate(range(end - interval, end)):
                if done % every == 0:
                    rounds.append(under_way.result())
                    under_way = thread.submit(upkeep)
                if place % 100 == 0:
                    memory.append(status_mb("RssAnon"))
                if not under_way.done():
                    wait([under_way], TICK.total_seconds())
                    memory_peak = max(memory_peak, status_mb("RssAnon"))
                name, call = robot.plan(world)
                began = time.perf_counter()
                call()
                times[place] = took = 1000 * (time.perf_counter() - began)
                longest = max(longest, (took, name))
            disk, upkeep_s = np.mean([*rounds[1:], under_way.result()], axis=0)
            if failures := {name: job.error for name, job in db.stats().jobs.items() if job.error}:
                raise RuntimeError(f"Jobs have failed: {failures}")
            sizes = disk, np.mean(memory), max(memory_peak, *memory), status_mb("VmRSS")
            pipe.send(Sample(end, *sizes, np.percentile(times, 99), *longest, upkeep_s))
            pipe.recv()
        pipe.send(db.verify().problems)


def time_to_open(robot, folder):
    """The least of several opens, each with a first read, of a copy that was closed."""
    copy = folder.with_name("copy.wdb")
    # So that the copy is of one instant, as after a crash.
    os.kill(robot.pid, signal.SIGSTOP)
    try:
        os.waitpid(robot.pid, os.WUNTRACED)
        subprocess.run(["cp", "--archive", "--sparse=always", folder, copy], check=True)
        times = []
        for _ in range(6):
            began = time.perf_counter()
            with open_store(copy) as db:
                db.world("rover").state("pallet 0", "is_in")
                times.append(1000 * (time.perf_counter() - began))
    finally:
        os.kill(robot.pid, signal.SIGCONT)
    shutil.rmtree(copy)
    return min(times)


def run(arguments):
    samples, processes = [], multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        folder, (pipe, theirs) = Path(scratch, "robot.wdb"), processes.Pipe()
        (robot := processes.Process(target=drive, args=(folder, arguments, theirs), daemon=True)).start()
        theirs.close()
        while isinstance(message := pipe.recv(), Sample):
            samples.append(sample := message._replace(open_ms=time_to_open(robot, folder)))
            print(
                "{operations:>9,}: disk {disk_mb:.1f} MB, memory {memory_mb:.0f} MB (peak {peak_mb:.0f}, with files "
                "{resident_mb:.0f}), p99 {p99_ms:.2f} ms, longest {longest_ms:.0f} ms ({longest}), "
                "open {open_ms:.0f} ms, upkeep {upkeep_s:.2f} s a round".format(**sample._asdict()),
                flush=True,
            )
            pipe.send(None)
        robot.join()
    return samples, message


def verdicts(samples, problems):
    """Whether each target is met in the last four fifths of the run, and by what figure."""
    steady = samples[len(samples) // 5 :]
    for field in ("disk_mb", "memory_mb", "p99_ms", "open_ms"):
        values = [getattr(each, field) for each in steady]
        low, high, median = min(values), max(values), statistics.median(values)
        figure = f"{low:.1f} to {high:.1f}, median {median:.1f}, a spread of {high / low - 1:.0%}"
        yield high <= (1 + SPREAD_MAX) * low, f"{field} stays within {SPREAD_MAX:.0%}: {figure}"
    peak, longest = max(each.peak_mb for each in samples), max(each.longest_ms for each in steady)
    yield peak < MEMORY_MAX_MB, f"memory stays under {MEMORY_MAX_MB} MB: at most {peak:.0f}"
    yield longest <= WAIT_MAX_MS, f"no call takes over {WAIT_MAX_MS} ms, its own work included: at most {longest:.0f}"
    yield not problems, f"the store verifies: {problems[:3] or 'no problems'}"


def draw(samples, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.6), layout="constrained")
    titles = {"disk_mb": "disk, MB", "memory_mb": "memory, MB", "p99_ms": "p99, ms", "open_ms": "open, ms"}
    for axes, (field, title) in zip(figure.subplots(1, 4), titles.items(), strict=True):
        values = [getattr(each, field) for each in samples]
        axes.plot([each.operations / 1000 for each in samples], values, marker=".")
        axes.set(xlabel="thousand operations", ylim=(0, 1.15 * max(values)))
        axes.set_title(title, fontsize=10)
    figure.savefig(file, dpi=100, metadata={"Software": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--operations", type=int, default=5_000_000)
    parser.add_argument("--hours", type=float, default=6, help="how long events and the log are retained")
    parser.add_argument("--dimensions", type=int, default=64, help="of each of the two spaces")
    parser.add_argument("--rounds", type=int, default=24, help="of upkeep in that time; 360 is one a minute")
    parser.add_argument("--erasures", type=float, default=0.01, help="for 100 operations; each leaves a stub for good")
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--sync", action="store_true", help="sync each commit")
    parser.add_argument("--plot", type=Path, metavar="PNG")
    arguments = parser.parse_args()
    samples, problems = run(arguments)
    if arguments.plot:
        draw(samples, arguments.plot)
    found = list(verdicts(samples, problems))
    for is_met, target in found:
        print("met   " if is_met else "MISSED", target)
    raise SystemExit(not all(is_met for is_met, _ in found))


if __name__ == "__main__":
    main()
