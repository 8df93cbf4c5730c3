"""The contract of `search_codes`: exact scores, an honest list of what was read, and recall on awkward data."""

from functools import cache

import numpy as np
import pytest

from vector_sets import noise, ordinals, random_store, spans_of, unit
from worlddb_kernels import Codebook, Packed

ROWS, QUERIES = 6000, 50


def search(kernels, vectors, spans, nodes, query, k):
    codebook = Codebook.train(vectors)
    return kernels.search_codes(codebook, codebook.encode(vectors), vectors, spans, nodes, query, k)


@cache
def data_set(name):
    """Return rows, queries and a scope."""
    random = np.random.default_rng(1)
    count, scope = ROWS + QUERIES, np.arange(ROWS)
    rows, centres = noise(random, count, 384), noise(random, 100, 384)
    clusters = random.integers(0, 100, count)
    match name:
        case "clustered":
            rows += centres[clusters]
        case "positive":
            rows = random.random(rows.shape)
        case "sparse":
            rows[:] = 0
            np.put_along_axis(rows, random.integers(0, 384, (count, 3)), random.random((count, 3)), axis=1)
        case "axis-aligned":
            rows = np.eye(384)[random.integers(0, 384, count)] + 0.01 * rows
        case "few dimensions in use":
            rows[:, 8:] = 0
        case "16 dimensions":
            rows = rows[:, :16]
        case "duplicates":
            rows[:ROWS] = centres[clusters[:ROWS] % 20]
        case "scope of one cluster":
            rows += centres[clusters % 3]
            scope = np.flatnonzero(clusters[:ROWS] % 3 == 0)
        case "queries unlike the rows":
            rows[:ROWS] += 3 * centres[0] + centres[clusters[:ROWS]]
        case "isotropic":
            pass
    rows = unit(rows)
    return rows[:ROWS], rows[ROWS:], ordinals(scope)


def measure(kernels, name, sample=None):
    """Return recall at 10 and the share of the scope that was read."""
    vectors, queries, nodes = data_set(name)
    codebook = Codebook.train(vectors[:1000] if sample is None else sample)
    codes, spans = codebook.encode(vectors), spans_of([1] * ROWS)
    hits = read = 0
    for query, exact in zip(queries, queries @ vectors[nodes].T, strict=True):
        _, scores, rescored = kernels.search_codes(codebook, codes, vectors, spans, nodes, query, 10)
        hits += (scores >= np.sort(exact)[-10] - 1e-6).sum()
        read += len(rescored)
    return hits / (10 * QUERIES), read / (len(nodes) * QUERIES)


@pytest.mark.parametrize(
    ("name", "read_share_max"),
    [
        ("clustered", 0.05),
        ("isotropic", 0.25),
        ("positive", 0.25),
        ("sparse", 0.25),
        ("axis-aligned", 0.25),
        ("few dimensions in use", 0.05),
        ("16 dimensions", 0.1),
        ("duplicates", 0.7),
        ("scope of one cluster", 0.7),
        ("queries unlike the rows", 0.25),
    ],
)
def test_recall_holds_without_reading_every_row(kernels, name, read_share_max):
    recall, read_share = measure(kernels, name)
    assert recall >= 0.97
    assert read_share <= read_share_max


def test_near_duplicates_are_not_missed_together(kernels):
    random = np.random.default_rng(2)
    centres = noise(random, 200, 384)
    vectors = unit(centres.repeat(100, axis=0) + 0.02 * noise(random, 20_000, 384))
    codebook, spans, nodes = Codebook.train(vectors), spans_of([1] * 20_000), ordinals(range(20_000))
    codes = codebook.encode(vectors)
    for query in unit(centres + 2 * noise(random, 200, 384)):
        _, scores, _ = kernels.search_codes(codebook, codes, vectors, spans, nodes, query, 10)
        assert scores[-1] >= np.sort(vectors @ query)[-10] - 1e-6


def test_recall_holds_with_a_codebook_trained_on_other_data(kernels):
    recall, _ = measure(kernels, "positive", sample=data_set("sparse")[0][:1])
    assert recall >= 0.97


@pytest.mark.parametrize("dimensions", [1, 45, 384])
def test_results_are_the_exact_best_of_the_nodes_read(kernels, dimensions):
    for seed in range(15):
        random = np.random.default_rng(seed)
        vectors, spans, nodes = random_store(random, 1200, dimensions)
        (query,), k = noise(random, 1, dimensions), random.choice([1, 10, 200])
        codebook = Codebook.train(vectors)
        codes = codebook.encode(vectors)
        found, scores, rescored = kernels.search_codes(codebook, codes, vectors, spans, nodes, query, k)
        assert (found.dtype, scores.dtype, rescored.dtype) == (np.uint32, np.float32, np.uint32)
        assert rescored.tolist() == np.intersect1d(rescored, nodes).tolist()
        assert len(found) == min(k, np.count_nonzero(spans[nodes, 1]))
        exact = kernels.scan(vectors, spans, rescored, query, "cosine")
        best = kernels.top_k(exact, k)
        assert (found.tolist(), scores.tobytes()) == (rescored[best].tolist(), exact[best].tobytes())

        # Rows that it does not own up to reading are made unbeatable, and nothing may change.
        vectors[np.repeat(~np.isin(np.arange(len(spans)), rescored), spans[:, 1])] = 2 * query
        again = kernels.search_codes(codebook, codes, vectors, spans, nodes, query, k)
        assert [array.tolist() for array in again] == [found.tolist(), scores.tolist(), rescored.tolist()]


def test_a_row_finds_itself_at_the_largest_dimension(kernels):
    vectors = noise(np.random.default_rng(0), 300, 16384)
    found, _, rescored = search(kernels, vectors, spans_of([1] * 300), ordinals(range(300)), vectors[271], 1)
    assert found.tolist() == [271]
    assert len(rescored) < 300


def test_ties_go_to_the_lower_node(kernels):
    vectors = np.tile(noise(np.random.default_rng(0), 1, 45), (500, 1))
    found, _, _ = search(kernels, vectors, spans_of([1] * 500), ordinals(range(7, 500)), vectors[0], 3)
    assert found.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("nodes", "k", "expected"), [([], 5, []), ([1], 5, []), ([0, 1, 2], 0, []), ([0, 1, 2], 10**30, [2, 0])]
)
def test_small_scopes(kernels, nodes, k, expected):
    vectors = np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]])
    found, scores, _ = search(kernels, vectors, spans_of([1, 0, 3]), ordinals(nodes), vectors[2], k)
    assert (found.tolist(), len(scores)) == (expected, len(expected))


def test_packed_codes_change_no_result(kernels):
    random = np.random.default_rng(5)
    vectors, spans, nodes = random_store(random, 2000, 96)
    codebook, query = Codebook.train(vectors), noise(random, 1, 96)[0]
    codes, counts = codebook.encode(vectors), spans[nodes, 1]
    own = np.concatenate([codes[first : first + count] for first, count in spans[nodes]])
    packed = Packed(own, spans_of(counts), ordinals(range(len(nodes))))
    plain = kernels.search_codes(codebook, codes, vectors, spans, nodes, query, 10)
    found = kernels.search_codes(codebook, np.zeros_like(codes), vectors, spans, nodes, query, 10, packed)
    assert [part.tolist() for part in found] == [part.tolist() for part in plain]
