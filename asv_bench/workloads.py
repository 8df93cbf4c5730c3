"""Seeded data, and a way to time two things so that a noisy machine slows both alike."""

import time

import numpy as np

DIMENSIONS = 384
CLUSTERS = 1000


def draw_vectors(count, seed, shape="clustered"):
    """Unit rows: pure noise, or overlapping clusters whose spread equals the distance of their centres."""
    random = np.random.default_rng(seed)
    rows = random.standard_normal((count, DIMENSIONS), np.float32)
    if shape == "clustered":
        centres = np.random.default_rng(0).standard_normal((CLUSTERS, DIMENSIONS), np.float32)
        rows += centres[random.integers(CLUSTERS, size=count)]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def take_turns(*calls, rounds=10, each=20):
    """Return each call's times in milliseconds. A call is given the number of its repeat."""
    times = [[] for _ in calls]
    for first in range(0, rounds * each, each):
        for call, taken in zip(calls, times, strict=True):
            for repeat in range(first, first + each):
                start = time.perf_counter()
                call(repeat)
                taken.append(1000 * (time.perf_counter() - start))
    return times


def median_ratio(slower, faster):
    return float(np.median(slower) / np.median(faster))


def unit(name):
    def label(benchmark):
        benchmark.unit = name
        return benchmark

    return label
