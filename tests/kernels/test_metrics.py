"""Each metric and precision, scanned and through codes, against float64."""

import numpy as np
import pytest

from searching import search, space_of
from vector_sets import ordinals, spans_of
from worlddb_kernels import Codebook, load_kernels, unit_rows

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float16]),
    pytest.mark.parametrize("metric", ["cosine", "dot", "l2"]),
]


def clustered(count, dimensions, dtype):
    """Far from the origin, and of many lengths."""
    draw = np.random.default_rng(dimensions)
    rows = draw.normal(size=(40, dimensions))[draw.integers(0, 40, count)] + draw.normal(0, 0.5, (count, dimensions))
    return (30 * (rows + 2) * draw.uniform(0.7, 1.4, (count, 1))).astype(dtype)


def plain_scores(rows, query, metric):
    rows, query = rows.astype(np.float64), query.astype(np.float64)
    if metric == "l2":
        return -np.linalg.norm(rows - query, axis=1)
    return rows @ query / (np.maximum(np.linalg.norm(rows, axis=1), 1e-30) if metric == "cosine" else 1)


def as_query(row, metric):
    return unit_rows(row) if metric == "cosine" else row.astype(np.float32)


@pytest.mark.parametrize("dimensions", [1, 3, 43, 384])
def test_a_scan_gives_the_metric(kernels, metric, dtype, dimensions):
    rows = clustered(60, dimensions, dtype)
    rows[7], query = 0, as_query(rows[3], metric)
    scores = kernels.scan(rows, spans_of([1] * 60), ordinals(range(60)), query, metric)
    np.testing.assert_allclose(scores, plain_scores(rows, query, metric), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dimensions", [3, 100])
def test_codes_keep_recall(kernels, metric, dtype, dimensions):
    rows = clustered(4030, dimensions, dtype)
    rows, queries = rows[:4000], rows[4000:]
    codebook = Codebook.from_bytes(Codebook.train(rows, metric).to_bytes())
    arguments = space_of(rows, spans_of([1] * 4000), codebook, kernels.encode(codebook, rows)), ordinals(range(4000))
    found = read = 0
    for query in (as_query(each, metric) for each in queries):
        nodes, _, rescored = search(kernels, *arguments, query, 10)
        exact = plain_scores(rows, query, metric)
        found, read = found + np.sum(exact[nodes] >= np.sort(exact)[-10] - 1e-6), read + len(rescored)
    assert found >= 0.97 * 300 and read < 30 * 4000 / 3


@pytest.mark.parametrize("dimensions", [1, 64, 65, 384])
def test_compiled_codes_are_the_plain_ones(metric, dtype, dimensions):
    rows = clustered(200, dimensions, dtype)
    rows[7], codebook = 0, Codebook.train(rows, metric)
    fast, plain = load_kernels("numba").encode(codebook, rows), codebook.encode(rows)
    flipped = np.unpackbits((fast ^ plain)[:, :-8], axis=1, bitorder="little").astype(bool)
    assert (np.abs(codebook.split(codebook.place(rows))[1][flipped]) < 1e-5).all()
    np.testing.assert_allclose(fast[:, -8:].view("<f4"), plain[:, -8:].view("<f4"), rtol=1e-4, atol=1e-5)
