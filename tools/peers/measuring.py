"""Times searches and writes, each for a bounded time, and finds a system's cheapest setting that keeps recall."""

import itertools
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .data import QUERIES, WHOLE, K

RECALL = 0.95
TRIAL_S, SEARCH_S, WRITE_S = 0.4, 1.5, 2.0
TRIAL_QUERIES, SEARCH_QUERIES = 6, 30


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def latencies(call, seconds=SEARCH_S, at_least=SEARCH_QUERIES, at_most=QUERIES):
    """Return the percentiles of `call(number)`, and its answers."""
    times, answers, deadline = [], [], time.perf_counter() + seconds
    while len(times) < at_least or (len(times) < at_most and time.perf_counter() < deadline):
        start = time.perf_counter()
        answers.append(call(len(times)))
        times.append(1000 * (time.perf_counter() - start))
    p50, p95 = np.percentile(times, [50, 95]).tolist()
    return {"p50_ms": p50, "p95_ms": p95, "queries": len(times)}, answers


def warm_latencies(call):
    """Time a second pass over the queries. The first also pays for mapping, checking and caching what they read."""
    call(0)
    first, _ = latencies(call)
    figures, answers = latencies(call)
    return figures | {"first_pass_p50_ms": first["p50_ms"]}, answers


def sweep(data, scope, ladders, searcher, rows_of=list):
    """Return the fastest setting that reaches RECALL or, if none does, the one that comes nearest.

    A ladder lists settings from cheap to dear. `searcher(setting)` returns a function of a query vector, the scope and
    its value, and `rows_of` turns that function's answer into row numbers, off the clock.
    """
    truth = data.array(f"truth_{scope}").tolist()
    values = [None] * QUERIES if scope == WHOLE else data.array(f"asked_{scope}").tolist()

    def run(search, *bounds):
        def call(number):
            return search(data.queries[number], scope, values[number])

        figures, answers = latencies(call, *bounds) if bounds else warm_latencies(call)
        found = sum(len(set(rows_of(answer)) & set(rows)) for answer, rows in zip(answers, truth, strict=False))
        return figures | {"recall": found / (K * len(answers))}

    best, missed = None, []
    for ladder in ladders:
        for setting in ladder:
            search = searcher(setting)
            search(data.queries[0], scope, values[0])
            figures = run(search, TRIAL_S, TRIAL_QUERIES)
            if best and figures["p50_ms"] > 1.5 * best["p50_ms"]:
                break
            # A trial has few queries, so a near miss gets the full measurement too.
            if figures["recall"] >= RECALL - 0.02:
                figures = run(search)
            figures["setting"] = setting
            if figures["recall"] >= RECALL:
                best = min(best or figures, figures, key=lambda each: each["p50_ms"])
                break
            missed.append(figures)
    if best:
        return best
    setting = max(missed, key=lambda each: each["recall"])["setting"]
    return run(searcher(setting)) | {"setting": setting}


def call_rate(write, threads=1):
    """Call `write(number)` with rising numbers, and return the rate and how many cores this process kept busy."""
    numbers = itertools.count()
    os.sync()  # Or these writes would wait behind what the load left unwritten.
    write(next(numbers))
    start, cpu_start = time.perf_counter(), time.process_time()

    def work(_):
        done = 0
        while time.perf_counter() < start + WRITE_S:
            write(next(numbers))
            done += 1
        return done

    with ThreadPoolExecutor(threads) as pool:
        done = sum(pool.map(work, range(threads)))
    seconds = time.perf_counter() - start
    return {"per_s": done / seconds, "cores_busy": (time.process_time() - cpu_start) / seconds}


def anonymous_bytes():
    """The process's memory that no file backs, or 0 where the system does not tell."""
    status = Path("/proc/self/status")
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1]) if status.exists() else 0


@contextmanager
def peak_anonymous_bytes():
    """Yield a list whose one item is the most that it rose by, sampled twenty times a second."""
    before, peak, is_done = anonymous_bytes(), [0], threading.Event()

    def watch():
        while not is_done.wait(0.05):
            peak[0] = max(peak[0], anonymous_bytes() - before)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        is_done.set()


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def steps(first, last):
    """From `first` to `last`, each about half as much again as the one before."""
    values = [first]
    while values[-1] < last:
        values.append(min(last, max(values[-1] + 1, values[-1] * 3 // 2)))
    return values
