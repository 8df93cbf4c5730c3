"""Builds large stores from seeded data. WORLDDB_BENCH_MAX_NODES leaves out the sizes above it."""

import os
import time

import numpy as np

from . import workloads

MAX_NODES = int(os.environ.get("WORLDDB_BENCH_MAX_NODES", 1_000_000))
SIZES = [size for size in (10_000, 100_000, 1_000_000) if size <= max(MAX_NODES, 10_000)]
BULK = 10_000
CALLS = 200
EDGES_PER_NODE = 2.5

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aou"]
_WORDS = np.array([a + b + c for a in _SYLLABLES for b in _SYLLABLES for c in _SYLLABLES], object)
# Zipf's law, less the commonest words, which in real text are stop words.
_SHARES = 1 / (np.arange(len(_WORDS)) + 50)


def draw_texts(count, seed, words=12):
    drawn = np.random.default_rng(seed).choice(_WORDS, (count, words), p=_SHARES / _SHARES.sum())
    return [" ".join(row) for row in drawn.tolist()]


def timed(call, *arguments, **keywords):
    """Return the seconds that the call took, and its result."""
    start = time.perf_counter()
    result = call(*arguments, **keywords)
    return time.perf_counter() - start, result


def load_nodes(world, count, draw_vectors):
    """Return the seconds spent in `add`, and the ids."""
    seconds, ids = 0, []
    for first in range(0, count, BULK):
        taken, receipt = timed(world.add, draw_texts(BULK, first + 10), vectors=draw_vectors(BULK, first + 10))
        seconds += taken
        ids += receipt.ids
    return seconds, ids


def load_edges(world, ids):
    """Link each node to two or three others at random, and return the seconds spent in `link_many`."""
    sources = (np.arange(int(EDGES_PER_NODE * len(ids))) / EDGES_PER_NODE).astype(int)
    targets = (sources + np.random.default_rng(0).integers(1, len(ids), size=len(sources))) % len(ids)
    seconds = 0
    for first in range(0, len(sources), BULK):
        pairs = zip(sources[first : first + BULK].tolist(), targets[first : first + BULK].tolist(), strict=True)
        seconds += timed(world.link_many, [(ids[source], "refers_to", ids[target]) for source, target in pairs])[0]
    return seconds


def one_hop(world, ids):
    return lambda repeat: world.query(ids[repeat * 7919 % len(ids)]).traverse("refers_to").run()


def warm_times(calls):
    """Return CALLS times in milliseconds for each named call, after a first call that loads its kernels."""
    for call in calls.values():
        call(CALLS)
    return dict(zip(calls, workloads.take_turns(*calls.values(), each=CALLS // 10), strict=True))


def recall_at_10(world, queries):
    def found(query, exact):
        return {hit.id for hit in world.search(vector=query, exact=exact)}

    return float(np.mean([len(found(query, False) & found(query, True)) / 10 for query in queries]))
