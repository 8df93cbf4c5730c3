"""The numba kernels against their NumPy twins, on seeded random input."""

import numpy as np

from searching import search, space_of
from vector_sets import noise, ordinals, random_store
from word_sets import dense_scope, postings_of
from worlddb_kernels import Codebook, load_kernels

PLAIN, FAST = load_kernels("numpy"), load_kernels("numba")


def test_scan():
    for seed in range(100):
        random = np.random.default_rng(seed)
        dimensions = random.integers(1, 200)
        arguments = *random_store(random, random.integers(300), dimensions), noise(random, 1, dimensions)[0]
        np.testing.assert_allclose(FAST.scan(*arguments), PLAIN.scan(*arguments), atol=1e-6, err_msg=f"seed {seed}")


def test_search():
    # Only one twin rounds the query, so they may miss different nodes at the edge of the top k.
    shared = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        dimensions = random.choice([45, 384])
        vectors, spans, nodes = random_store(random, 2000, dimensions)
        arguments = space_of(vectors, spans, Codebook.train(vectors)), nodes, noise(random, 1, dimensions)[0], 10
        fast, _, fast_read = search(FAST, *arguments)
        plain, _, plain_read = search(PLAIN, *arguments)
        assert 0.6 < len(fast_read) / len(plain_read) < 1.7, seed
        shared += len(np.intersect1d(fast, plain))
    assert shared >= 0.97 * 400


def test_bm25():
    def some_nodes(random):
        kept = random.random(20_000) < random.choice([0, 0.003, 0.1, 0.6, 0.995, 0.9999, 1])
        kept[slice(*np.sort(random.integers(0, 20_000, 2)))] = random.random() < 0.2
        return ordinals(np.flatnonzero(kept))

    for seed in range(120):
        random = np.random.default_rng(seed)
        nodes, counts = some_nodes(random), np.zeros((3, 20_000), np.uint8)
        for row in counts:
            docs = some_nodes(random)
            row[docs] = random.integers(1, 256, len(docs))
        cuts = np.sort(random.integers(20_000, size=seed % 3))
        postings = postings_of(FAST, counts, cuts, nodes)
        np.testing.assert_array_equal(postings.ranges, postings_of(PLAIN, counts, cuts, nodes).ranges)
        arguments = postings, nodes, 100 * random.random(len(nodes), np.float32), 50.0
        for fast, plain in zip(FAST.bm25(*arguments), PLAIN.bm25(*arguments), strict=True):
            np.testing.assert_allclose(fast, plain, rtol=1e-5, err_msg=f"seed {seed}")
        np.testing.assert_array_equal(FAST.count_terms(postings, nodes), counts[:, nodes])


def test_best_words_prunes_nothing_that_scoring_every_match_would_find():
    for seed in range(60):
        random = np.random.default_rng(seed)
        shares = random.choice([0, 0.0003, 0.01, 0.1, 0.7], (random.integers(1, 12), 1))
        counts = (random.random((len(shares), 15_000)) < shares) * random.choice([1, 1, 1, 2, 40], 15_000)
        # Few lengths, so that many scores are equal.
        lengths = counts.sum(axis=0) + random.choice([0, 3, 30], 15_000)
        is_inside = random.random(15_000) < random.choice([0.3, 0.995, 1])
        is_inside[: random.choice([0, 5000])] = is_inside[random.choice([12_000, 15_000]) :] = False
        nodes, k = ordinals(np.flatnonzero(is_inside)), random.choice([1, 10, 300, 20_000])
        postings = postings_of(FAST, counts, np.sort(random.integers(15_000, size=seed % 4)), nodes)
        scope = dense_scope(nodes, lengths, seed % 3 > 0)
        positions, scores, _ = FAST.bm25(postings, nodes, np.float32(lengths[nodes]), scope.mean_length)
        best, found = FAST.top_k(scores, k), FAST.best_words(postings, scope, k)
        np.testing.assert_equal(found, (nodes[positions[best]], scores[best]), f"seed {seed}")
        np.testing.assert_allclose(found[1], PLAIN.best_words(postings, scope, k)[1], 1e-5, err_msg=f"seed {seed}")
