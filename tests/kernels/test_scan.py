"""The contract of `scan` and `top_k`."""

import numpy as np
import pytest

from stores import run_python
from vector_sets import noise, ordinals, random_store, spans_of
from worlddb_kernels import unit_rows


@pytest.mark.parametrize("dimensions", [1, 3, 8, 31, 32, 41, 384, 1001, 16384])
def test_scan_gives_the_best_row_of_each_node(kernels, dimensions):
    random = np.random.default_rng(dimensions)
    spans = spans_of([0, 1, 3, 0, 0, 40, 1, 0])
    vectors, (query,) = noise(random, 45, dimensions), noise(random, 1, dimensions)
    exact = vectors.astype(np.float64) @ query
    scores = kernels.scan(vectors, spans, ordinals(range(8)), query)
    assert scores.dtype == np.float32
    expected = [exact[first : first + count].max(initial=-np.inf) for first, count in spans]
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("dimensions", [7, 45, 384])
def test_a_score_has_the_same_bits_in_any_scope(kernels, dimensions):
    random = np.random.default_rng(dimensions)
    vectors, spans, nodes = random_store(random, 900, dimensions)
    whole = kernels.scan(vectors, spans, ordinals(range(900)), vectors[0])
    for scope in (nodes, nodes[1::3].copy(), nodes[-1:]):
        assert kernels.scan(vectors, spans, scope, vectors[0]).tobytes() == whole[scope].tobytes()


def test_scan_of_an_empty_scope_or_a_store_without_rows(kernels):
    vectors, query = np.empty((0, 4), np.float32), np.float32([1, 0, 0, 0])
    assert kernels.scan(vectors, spans_of([]), ordinals([]), query).tolist() == []
    assert kernels.scan(vectors, spans_of([0, 0]), ordinals([1]), query).tolist() == [-np.inf]


def test_one_node_with_a_million_rows(kernels):
    vectors = np.tile(np.float32([0, 1]), (1_000_000, 1))
    vectors[-1] = [1, 0]
    assert kernels.scan(vectors, spans_of([1_000_000]), ordinals([0]), vectors[-1]).tolist() == [1]


@pytest.mark.parametrize(
    ("scores", "k", "expected"),
    [
        ([], 3, []),
        ([1, 2], 0, []),
        ([1, 3, 2], 10**30, [1, 2, 0]),
        ([1, 2, 2, 1, 2], 2, [1, 2]),
        ([-0.0, 0.0, -1], 3, [0, 1, 2]),
        ([-np.inf, -5, np.nan, np.inf], 4, [3, 1]),
        ([-np.inf] * 70, 4, []),
        ([7] * 100, 3, [0, 1, 2]),
    ],
)
def test_top_k_cases(kernels, scores, k, expected):
    positions = kernels.top_k(np.float32(scores), k)
    assert positions.dtype == np.int64
    assert positions.tolist() == expected


def test_top_k_agrees_with_sorting(kernels):
    for seed in range(200):
        random = np.random.default_rng(seed)
        scores = random.integers(0, random.choice([3, 1000]), random.integers(400)).astype(np.float32)
        scores[random.random(len(scores)) < 0.2] = -np.inf
        k = random.choice([1, 2, 10, 100, 500])
        expected = sorted(np.flatnonzero(scores > -np.inf), key=lambda position: -scores[position])[:k]
        assert kernels.top_k(scores, k).tolist() == expected, seed


def test_every_finite_half_is_read_exactly_even_by_a_processor_with_no_instruction_for_it(tmp_path):
    script = """
        import os, sys
        os.environ |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": sys.argv[1]}
        import numpy as np
        from worlddb_kernels import load_kernels
        halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
        halves = halves[np.isfinite(halves)]
        nodes = np.arange(len(halves), dtype=np.uint32)
        spans = np.stack([nodes, np.ones_like(nodes)], axis=1)
        print((load_kernels("numba").scan(halves[:, None].copy(), spans, nodes, np.float32([1])) == halves).all())
    """
    assert run_python(script, tmp_path) == "True\n"


@pytest.mark.parametrize("dimensions", [1, 7, 384, 1500])
def test_a_row_is_scaled_to_the_same_bits_alone_and_in_a_batch(dimensions):
    rows = np.random.default_rng(0).standard_normal((200, dimensions), np.float32)
    rows[3] = 0
    assert np.concatenate([unit_rows(row[None]) for row in rows]).tobytes() == unit_rows(rows).tobytes()
