"""The contract of `bm25`, with bm25s as the oracle."""

from itertools import pairwise

import bm25s
import numpy as np
import pytest

from vector_sets import ordinals
from worlddb_kernels import Postings


def segment(documents, first, stop, terms):
    lists = [[node for node in range(first, stop) if term in documents[node]] for term in terms]
    counts = [documents[node].count(term) for term, nodes in zip(terms, lists, strict=True) for node in nodes]
    bounds = np.cumsum([0, *map(len, lists)])
    return Postings(ordinals([node for nodes in lists for node in nodes]), np.uint8(counts), bounds[:-1], bounds[1:])


@pytest.mark.parametrize("share", [0.02, 0.5, 0.98, 1])
@pytest.mark.parametrize(("k1", "b"), [(1.2, 0.75), (2, 0)])
def test_scores_equal_bm25s_built_on_the_scope_alone(kernels, share, k1, b):
    random = np.random.default_rng(3)
    documents = [[f"w{word}" for word in random.zipf(1.4, random.integers(1, 30))] for _ in range(600)]
    terms, weights = ["w1", "w2", "w9", "absent", "w40"], np.float32([1, 0.5, 2, 1, 1])
    parts = [segment(documents, first, stop, terms) for first, stop in pairwise([0, 400, 400, 599, 600])]
    nodes = ordinals(np.flatnonzero(random.random(600) < share))
    scope = [documents[node] for node in nodes]
    lengths = np.float32([len(document) for document in scope])

    positions, scores, frequencies = kernels.bm25(parts, nodes, lengths, lengths.mean(), weights, k1, b)

    oracle = bm25s.BM25(method="lucene", k1=k1, b=b)
    oracle.index(scope, show_progress=False)
    expected = sum(weight * oracle.get_scores([term]) for term, weight in zip(terms, weights, strict=True))
    assert (scores.dtype, frequencies.dtype) == (np.float32, np.int64)
    assert positions.tolist() == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose(scores, expected[positions], rtol=1e-5)
    counts = kernels.count_terms(parts, nodes, len(terms))
    assert counts.tolist() == [[document.count(term) for document in scope] for term in terms]
    assert frequencies.tolist() == [sum(term in document for document in scope) for term in terms]


@pytest.mark.parametrize(
    ("part_count", "nodes", "terms"), [(0, [0], ["a"]), (1, [], ["a"]), (1, [0], []), (1, [1], ["a"])]
)
def test_nothing_to_match(kernels, part_count, nodes, terms):
    parts = [segment([["a"], []], 0, 2, terms)] * part_count
    lengths, weights = np.zeros(len(nodes), np.float32), np.ones(len(terms), np.float32)
    positions, scores, frequencies = kernels.bm25(parts, ordinals(nodes), lengths, 0.0, weights)
    assert (positions.tolist(), scores.tolist(), frequencies.tolist()) == ([], [], [0] * len(terms))


def test_the_largest_node_number_and_count(kernels):
    last = 2**32 - 1
    part = Postings(ordinals([0, 5, last]), np.uint8([1, 1, 255]), np.int64([0]), np.int64([3]))
    positions, scores, _ = kernels.bm25([part], ordinals([1, last]), np.float32([300, 300]), 300.0, np.float32([1]))
    assert positions.tolist() == [1]
    np.testing.assert_allclose(scores, [np.log(2) * 255 / 256.2], rtol=1e-6)
