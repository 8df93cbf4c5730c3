"""The contract of `bm25`, with bm25s as the oracle."""

from dataclasses import replace

import bm25s
import numpy as np
import pytest

from vector_sets import ordinals
from word_sets import dense_scope, lexicon_of, postings_of
from worlddb_kernels.lexicon import BLOCK_BYTES, DenseScope, Lexicon, WordTable


@pytest.mark.parametrize("share", [0.02, 0.5, 0.98, 1])
@pytest.mark.parametrize(("k1", "b"), [(1.2, 0.75), (2, 0)])
def test_scores_equal_bm25s_built_on_the_scope_alone(kernels, share, k1, b):
    random = np.random.default_rng(3)
    documents = [[f"w{word}" for word in random.zipf(1.4, random.integers(1, 30))] for _ in range(600)]
    terms = ["w1", "w2", "w9", "absent", "w40"]
    table = np.array([[document.count(term) for document in documents] for term in terms])
    nodes = ordinals(np.flatnonzero(random.random(600) < share))
    scope = [documents[node] for node in nodes]
    lengths = np.float32([len(document) for document in scope])

    postings = postings_of(kernels, table, [400, 400, 599], nodes)
    positions, scores, frequencies = kernels.bm25(postings, nodes, lengths, lengths.mean(), k1, b)

    oracle = bm25s.BM25(method="lucene", k1=k1, b=b)
    oracle.index(scope, show_progress=False)
    expected = sum(oracle.get_scores([term]) for term in terms)
    assert (scores.dtype, frequencies.dtype) == (np.float32, np.int64)
    assert positions.tolist() == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose(scores, expected[positions], rtol=1e-5)
    counts = kernels.count_terms(postings, nodes)
    assert counts.tolist() == [[document.count(term) for document in scope] for term in terms]
    assert frequencies.tolist() == [sum(term in document for document in scope) for term in terms]
    dense = dense_scope(nodes, np.array(list(map(len, documents))))
    found, best = kernels.best_words(postings, dense, 10, k1, b)
    np.testing.assert_allclose(
        [best, expected[nodes.searchsorted(found)]], [np.sort(expected)[::-1][: len(best)]] * 2, 1e-5
    )
    assert len(best) == min(10, len(positions))


@pytest.mark.parametrize(("tables", "nodes", "terms"), [(0, [0], [0]), (1, [], [0]), (1, [0], []), (1, [1], [0])])
def test_nothing_to_match(kernels, tables, nodes, terms):
    lexicon, nodes = Lexicon(lexicon_of(np.array([[1, 0]]), []).tables * tables), ordinals(nodes)
    postings = kernels.locate(lexicon, np.uint64(terms), nodes)
    positions, scores, frequencies = kernels.bm25(postings, nodes, np.zeros(len(nodes), np.float32), 0.0)
    assert (positions.tolist(), scores.tolist(), frequencies.tolist()) == ([], [], [0] * len(terms))
    if len(nodes):
        assert kernels.best_words(postings, dense_scope(nodes, np.array([1, 1])), 3)[0].tolist() == []


def test_the_largest_node_number_hash_and_count(kernels):
    last, key = 2**32 - 1, np.uint64([2**64 - 1])
    table = WordTable(0, last + 1, key, np.int64([0, 3]), ordinals([0, 5, last]), np.uint8([1, 1, 255]))
    postings = kernels.locate(Lexicon([table]), key, nodes := ordinals([1, last]))
    positions, scores, _ = kernels.bm25(postings, nodes, np.float32([300, 300]), 300.0)
    assert positions.tolist() == [1]
    np.testing.assert_allclose(scores, [np.log(2) * 255 / 256.2], rtol=1e-6)
    dense = DenseScope(last - 1, np.uint16([300, 300]), None, 2, 300.0)
    np.testing.assert_equal(kernels.best_words(postings, dense, 5), ([last], scores))


@pytest.mark.parametrize(("flags", "block", "terms"), [("docs_passed", 3, [1]), ("counts_passed", 1, [1, 2])])
def test_postings_have_passed_unless_they_touch_a_block_that_has_not(kernels, flags, block, terms):
    (table,) = lexicon_of(np.ones((3, BLOCK_BYTES * 3 // 4), int), []).tables
    table = replace(table, docs_passed=np.ones(9, bool), counts_passed=np.ones(3, bool))
    lexicon = Lexicon([table])
    getattr(table, flags)[block] = False
    assert [n for n in range(4) if not kernels.locate(lexicon, np.uint64([n]), ordinals([0])).have_passed] == terms
