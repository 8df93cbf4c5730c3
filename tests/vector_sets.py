"""Seeded rows and spans for the kernel tests."""

import numpy as np


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def noise(random, count, dimensions):
    return unit(random.standard_normal((count, dimensions), np.float32))


def spans_of(counts):
    counts = np.asarray(counts, np.int64)
    return np.stack([counts.cumsum() - counts, counts], axis=1).astype(np.uint32)


def ordinals(values):
    return np.array(values, np.uint32)


def random_store(random, node_count, dimensions):
    """Return vectors, spans and a scope, with long plain runs broken by holes and by nodes of no rows or several."""
    counts = np.where(random.random(node_count) < random.choice([0, 0.01, 0.7]), random.integers(0, 5, node_count), 1)
    nodes = np.flatnonzero(random.random(node_count) < random.choice([0.1, 0.99, 1]))
    return noise(random, counts.sum(), dimensions), spans_of(counts), ordinals(nodes)
