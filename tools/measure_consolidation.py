"""Measures consolidation on labelled sets, as `worlddb eval` reads them: its cost, and what its summaries hold.

The first set is stored once and ten times over, with random vectors. It needs Linux.
With --ray, it measures only how much of a run on a local cluster falls to the process that commits.
"""

import argparse
import json
import multiprocessing
import os
import re
import runpy
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import worlddb
from worlddb.models.summarizers import ExtractiveSummarizer
from worlddb.surfaces.evaluation.sets import read_set
from worlddb.upkeep import consolidating

PAUSE_S = 0.002
CLUSTER = Path(__file__).parents[1] / "tests" / "ray_cluster.py"


def messages_of(history):
    rows = map(json.loads, history.file.read_bytes().splitlines())
    return [row for row in rows if row["content"].strip()]


def consolidate(path):
    """Return the seconds, and the most memory that no file backs. Run it in a fresh process."""
    done, peaks = threading.Event(), []

    def watch():
        while not done.wait(0.02):
            peaks.append(1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]))

    with worlddb.open(path) as db, ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        start = time.perf_counter()
        report = db.consolidate()
        done.set()
        return time.perf_counter() - start, max(peaks, default=0), report.summaries


def fresh(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def fill(loaded, copies, path):
    with worlddb.open(path, embedder=None) as db:
        for copy in range(copies):
            for name, rows, vectors in loaded:
                db.world((f"{name} {copy}",)).add(rows, vectors=vectors)
        db.optimize()
    return copies * sum(len(rows) for _, rows, _ in loaded)


def measure_cost(loaded, copies, path):
    total = fill(loaded, copies, path)
    seconds, peak, summaries = fresh(consolidate, path)
    print(f"{total:,} messages: {seconds:.1f} s, {total / seconds:,.0f} a second, {peak >> 20} MiB, {summaries:,} made")
    for way, add in (("in new worlds", add_worlds), ("in every world", add_everywhere)):
        with worlddb.open(path) as db:
            add(db, loaded, copies)
        more_s, *_ = fresh(consolidate, path)
        print(f"  after 1% more, {way}: {more_s:.2f} s, {more_s / seconds:.1%} of that", flush=True)


@contextmanager
def local_cluster():
    # Or on a busy machine the workers would get hardly any time.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Ray's own spelling)
    os.environ.update(
        runpy.run_path(CLUSTER)["LOOPBACK_ONLY"], RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex()
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command, pipe = [sys.executable, CLUSTER, folder], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            yield process.stdout.readline().strip()


def workers_cpu():
    """The seconds that WorldDB's actors on this machine have taken."""
    ticks = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_bytes().startswith(b"ray::_Actor"):
                ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def timed_run(path, address, is_again):
    """Return the CPU seconds of this process and of the workers, and the wall's. Ray's own start is left out."""
    marks, summarizer, passes = [], ExtractiveSummarizer(), consolidating.run_passes
    summarizer.name = "another"

    def mark():
        marks.append((time.process_time(), workers_cpu(), time.perf_counter()))

    def timed_passes(run):
        # Until every worker has started.
        before = -1
        while (now := workers_cpu()) > before + 0.05:
            before = now
            time.sleep(1)
        mark()
        report = passes(run)
        mark()
        return report

    consolidating.run_passes = timed_passes
    with worlddb.open(path) as db:
        db.consolidate(ray=address, summarizer=summarizer if is_again else None)
    return np.subtract(marks[1], marks[0]).tolist()


def measure_share(loaded, copies, folder):
    print(f"{fill(loaded, copies, folder / 'here'):,} messages", flush=True)
    shutil.copytree(folder / "here", folder / "there")
    with local_cluster() as address:
        for name, is_again in (("first run", False), ("another summariser", True)):
            alone_s, _, alone_wall_s = fresh(timed_run, folder / "here", None, is_again)
            own_s, workers_s, wall_s = fresh(timed_run, folder / "there", address, is_again)
            print(
                f"  {name}: {alone_s:.1f} s of CPU without Ray, in {alone_wall_s:.1f} s. "
                f"With it, {own_s:.2f} s here and {workers_s:.1f} s in workers, in {wall_s:.1f} s: "
                f"a share of {own_s / (own_s + workers_s):.1%}",
                flush=True,
            )


def add_worlds(db, loaded, copies):
    wanted = round(copies * sum(len(rows) for _, rows, _ in loaded) / 100)
    for name, rows, vectors in loaded:
        if rows := rows[:wanted]:
            db.world((f"{name} late",)).add(rows, vectors=vectors[: len(rows)])
            wanted -= len(rows)


def add_everywhere(db, loaded, copies):
    for copy in range(copies):
        for name, rows, vectors in loaded:
            late = [row | {"key": None, "session": "late"} for row in rows[: round(len(rows) / 100)]]
            db.world((f"{name} {copy}",)).add(late, vectors=vectors[: len(late)])


def measure_searches(loaded, questions, path):
    """Each time runs from when the search was due, so that the wait for the interpreter's lock counts."""
    with worlddb.open(path, embedder=None) as db, ThreadPoolExecutor(1) as pool:
        for name, rows, vectors in loaded:
            db.world((name,)).add(rows, vectors=vectors)
        db.optimize()
        world, vectors, times = db.world((loaded[0][0],)), loaded[1][2], []
        world.search(questions[0], vector=vectors[0])
        running = pool.submit(db.consolidate)
        while not running.done():
            due = time.perf_counter() + PAUSE_S
            time.sleep(PAUSE_S)
            world.search(questions[len(times) % len(questions)], vector=vectors[len(times) % len(vectors)])
            times.append(1000 * (time.perf_counter() - due))
            if len(times) == 2000:
                break
    print(
        f"{len(times):,} searches meanwhile: p99 {np.percentile(times, 99):.1f} ms, longest {max(times):.1f}",
        flush=True,
    )


def measure_evidence(folder, path):
    """A turn counts as held if a line of the text is part of it. The other figure is the share of its characters."""
    shares = defaultdict(list)
    with worlddb.open(path, embedder=None, sync=False) as db:
        for history in read_set(folder):
            evidence, sessions = {key for each in history.questions for key in each.evidence}, defaultdict(list)
            for row in messages_of(history):
                sessions[row["session"]].append(row)
            wanted = {name: rows for name, rows in sessions.items() if any(row["key"] in evidence for row in rows)}
            world = db.world((history.name,))
            world.add([row for rows in wanted.values() for row in rows])
            db.consolidate()
            for name, rows in wanted.items():
                summary = "\n".join(node.text for node in world.list(type="summary", session=name).nodes)
                turns = (f"{row.get('speaker') or row['role']}: {' '.join(row['content'].split())}" for row in rows)
                for kind, text in (("summary", summary), ("start", "\n".join(turns)[: len(summary)])):
                    lines = [" ".join(line.partition(": ")[2].split()) for line in text.splitlines()]
                    for turn in (" ".join(row["content"].split()) for row in rows if row["key"] in evidence):
                        shares[kind].append(
                            min(1, sum(len(line) for line in lines if len(line) > 20 and line in turn) / len(turn))
                        )
    for kind, held in shares.items():
        print(f"{folder.name} {kind}: {np.mean(np.array(held) > 0):.1%} of {len(held)}, {np.mean(held):.1%} of text")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--ray", action="store_true")
    parser.add_argument("--copies", type=int, nargs="*", default=[1, 10], help="none measures only what summaries hold")
    options = parser.parse_args()
    histories, draw = read_set(options.sets[0]), np.random.default_rng(0)
    messages = [(each.name, messages_of(each)) for each in histories]
    loaded = [(name, rows, draw.standard_normal((len(rows), 384), np.float32)) for name, rows in messages]
    if options.ray:
        for copies in options.copies:
            with tempfile.TemporaryDirectory() as path:
                measure_share(loaded, copies, Path(path))
        return
    for folder in options.sets:
        with tempfile.TemporaryDirectory() as path:
            measure_evidence(folder, path)
    if options.copies:
        with tempfile.TemporaryDirectory() as path:
            measure_searches(loaded, [each.question for history in histories for each in history.questions], path)
        for copies in options.copies:
            with tempfile.TemporaryDirectory() as path:
                measure_cost(loaded, copies, path)


if __name__ == "__main__":
    main()
