"""Measures consolidation on labelled sets, as `worlddb eval` reads them: its cost, and what its summaries hold.

The first set is stored once and ten times over, with vectors from the cache of `worlddb eval`. It needs Linux.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.surfaces.evaluation.cached import CachedEmbedder
from worlddb.surfaces.evaluation.sets import read_set
from worlddb.text.passages import split_passages

PAUSE_S = 0.002


def messages_of(history):
    rows = map(json.loads, history.file.read_bytes().splitlines())
    return [row for row in rows if row["content"].strip()]


def with_vectors(histories, embedder):
    """A message's vector is that of its first passage."""
    for history in histories:
        rows = messages_of(history)
        openings = [row["content"][slice(*split_passages(row["content"])[0])].strip() for row in rows]
        yield history.name, rows, embedder.encode_document(openings)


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


def measure_cost(loaded, copies, path):
    total = copies * sum(len(rows) for _, rows, _ in loaded)
    with worlddb.open(path, embedder=None) as db:
        for copy in range(copies):
            for name, rows, vectors in loaded:
                db.world((f"{name} {copy}",)).add(rows, vectors=vectors)
        db.optimize()
    seconds, peak, summaries = fresh(consolidate, path)
    print(f"{total:,} messages: {seconds:.1f} s, {total / seconds:,.0f} a second, {peak >> 20} MiB, {summaries:,} made")
    for way, add in (("in new worlds", add_worlds), ("in every world", add_everywhere)):
        with worlddb.open(path) as db:
            add(db, loaded, copies)
        more_s, *_ = fresh(consolidate, path)
        print(f"  after 1% more, {way}: {more_s:.2f} s, {more_s / seconds:.1%} of that", flush=True)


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
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--copies", type=int, nargs="*", default=[1, 10], help="none measures only what summaries hold")
    options = parser.parse_args()
    for folder in options.sets:
        with tempfile.TemporaryDirectory() as path:
            measure_evidence(folder, path)
    if options.copies:
        histories = read_set(options.sets[0])
        loaded = list(with_vectors(histories, CachedEmbedder(DEFAULT_MODEL, options.cache)))
        with tempfile.TemporaryDirectory() as path:
            measure_searches(loaded, [each.question for history in histories for each in history.questions], path)
        for copies in options.copies:
            with tempfile.TemporaryDirectory() as path:
                measure_cost(loaded, copies, path)


if __name__ == "__main__":
    main()
