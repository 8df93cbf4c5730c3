"""The numba kernels against their NumPy twins, on seeded random input."""

import numpy as np

from vector_sets import noise, ordinals, random_store
from worlddb_kernels import Codebook, Postings, load_kernels

PLAIN, FAST = load_kernels("numpy"), load_kernels("numba")


def test_scan():
    for seed in range(100):
        random = np.random.default_rng(seed)
        dimensions = random.integers(1, 200)
        arguments = *random_store(random, random.integers(300), dimensions), noise(random, 1, dimensions)[0]
        np.testing.assert_allclose(FAST.scan(*arguments), PLAIN.scan(*arguments), atol=1e-6, err_msg=f"seed {seed}")


def test_search_codes():
    # Only one twin rounds the query, so they may miss different nodes at the edge of the top k.
    shared = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        dimensions = random.choice([45, 384])
        vectors, spans, nodes = random_store(random, 2000, dimensions)
        codebook = Codebook.train(vectors)
        arguments = codebook, codebook.encode(vectors), vectors, spans, nodes, noise(random, 1, dimensions)[0], 10
        fast, _, fast_read = FAST.search_codes(*arguments)
        plain, _, plain_read = PLAIN.search_codes(*arguments)
        assert 0.6 < len(fast_read) / len(plain_read) < 1.7, seed
        shared += len(np.intersect1d(fast, plain))
    assert shared >= 0.97 * 400


def test_bm25():
    def some_nodes(random):
        kept = random.random(20_000) < random.choice([0, 0.003, 0.1, 0.6, 0.995, 0.9999, 1])
        kept[slice(*np.sort(random.integers(0, 20_000, 2)))] = random.random() < 0.2
        return ordinals(np.flatnonzero(kept))

    for seed in range(300):
        random = np.random.default_rng(seed)
        nodes, terms, cut = some_nodes(random), [some_nodes(random) for _ in range(3)], random.integers(20_000)
        parts = []
        for lists in ([docs[docs < cut] for docs in terms], [docs[docs >= cut] for docs in terms]):
            bounds = np.cumsum([0, *map(len, lists)])
            counts = random.integers(1, 256, bounds[-1], np.uint8)
            parts.append(Postings(np.concatenate(lists), counts, bounds[:-1], bounds[1:]))
        arguments = parts, nodes, 100 * random.random(len(nodes), np.float32), 50.0, random.random(3, np.float32)
        for fast, plain in zip(FAST.bm25(*arguments), PLAIN.bm25(*arguments), strict=True):
            np.testing.assert_allclose(fast, plain, rtol=1e-5, err_msg=f"seed {seed}")
        np.testing.assert_array_equal(FAST.count_terms(parts, nodes, 3), PLAIN.count_terms(parts, nodes, 3))
