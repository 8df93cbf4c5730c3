"""What every back end accepts and refuses, and what loading one costs."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from searching import search, space_of
from vector_sets import noise, ordinals, spans_of
from word_sets import dense_scope, lexicon_of
from worlddb_kernels import Codebook, Route, load_kernels
from worlddb_kernels.lexicon import Lexicon, Postings

VECTORS = noise(np.random.default_rng(0), 64, 6)
CODEBOOK = Codebook.train(VECTORS)
CODES = CODEBOOK.encode(VECTORS)
SCOPE = {"vectors": VECTORS, "spans": spans_of([1] * 64), "nodes": ordinals(range(64)), "query": VECTORS[3]}
(TABLE,) = lexicon_of(np.array([[1, 1]]), []).tables
POSTINGS = Postings(Lexicon([TABLE]), np.int64([[[0], [2]]]))
WORDS = {"postings": POSTINGS, "nodes": ordinals([1]), "lengths": np.float32([1]), "mean_length": 1.0}


def by_codes(kernels, vectors, spans, nodes, query, codebook=CODEBOOK, codes=CODES):
    return search(kernels, space_of(vectors, spans, codebook, codes), nodes, query, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": VECTORS[0, :5]}, "vectors must be"),
        ({"query": VECTORS[:1]}, "query must be"),
        ({"vectors": VECTORS.astype(np.float64)}, "float32"),
        ({"vectors": np.asfortranarray(VECTORS)}, "contiguous"),
        ({"spans": np.ones((64, 3), np.uint32)}, "spans must be"),
        ({"nodes": np.int64([0])}, "nodes must be"),
        ({"nodes": ordinals([0, 64])}, "outside"),
        ({"nodes": ordinals(range(1, 65))}, "outside"),
        ({"spans": spans_of([1] * 63 + [2])}, "outside"),
        ({"spans": spans_of([1] * 64) + ordinals([1, 0])}, "outside"),
        ({"spans": np.full((64, 2), 2**32 - 1, np.uint32)}, "outside"),
    ],
)
def test_an_inconsistent_scope_is_refused(kernels, change, message):
    with pytest.raises(ValueError, match=message):
        kernels.scan(**SCOPE | change)
    scope = SCOPE | change
    with pytest.raises(ValueError, match=r"must be|outside"):
        by_codes(kernels, **scope)
    with pytest.raises(ValueError, match=r"must be|outside"):
        search(kernels, space_of(scope["vectors"], scope["spans"]), Route(scope["nodes"]), scope["query"], 1)


def test_inconsistent_codes_and_a_negative_k_are_refused(kernels):
    with pytest.raises(ValueError, match="codes must be"):
        by_codes(kernels, **SCOPE, codes=CODES[:, 1:])
    with pytest.raises(ValueError, match="codebook has 5 dimensions"):
        by_codes(kernels, **SCOPE, codebook=Codebook.train(VECTORS[:, :5]))
    with pytest.raises(ValueError, match="does not fit"):
        by_codes(kernels, **SCOPE, codebook=None)
    with pytest.raises(ValueError, match="k must be"):
        kernels.top_k(VECTORS[0], -1)


@pytest.mark.parametrize(
    ("ranges", "message"), [([[[0], [2]]] * 2, "ranges must be"), ([[[0], [3]]], "outside"), ([[[-1], [2]]], "outside")]
)
def test_inconsistent_postings_are_refused(kernels, ranges, message):
    postings = POSTINGS._replace(ranges=np.int64(ranges))
    with pytest.raises(ValueError, match=message):
        kernels.bm25(**WORDS | {"postings": postings})
    with pytest.raises(ValueError, match=message):
        kernels.best_words(postings, dense_scope(ordinals([1]), np.array([1, 1])), 1)


def test_inconsistent_tables_and_lengths_are_refused(kernels):
    with pytest.raises(ValueError, match="lengths must be"):
        kernels.bm25(**WORDS | {"lengths": np.float32([1, 1])})
    for name, array in (("counts", np.uint8([1])), ("offsets", np.int32([0, 2])), ("docs_passed", np.ones(2, bool))):
        with pytest.raises(ValueError, match=f"{name} must be"):
            Lexicon([replace(TABLE, **{name: array})])
    with pytest.raises(ValueError, match="outside"):
        kernels.locate(Lexicon([replace(TABLE, offsets=np.int64([0, 3]))]), np.uint64([0]), ordinals([1]))


def test_read_only_memory_maps_give_the_same_results(kernels, tmp_path):
    def mapped(name, array):
        np.save(tmp_path / name, array)
        return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

    scope = {name: mapped(name, array) for name, array in SCOPE.items()}
    np.testing.assert_equal(kernels.scan(**scope), kernels.scan(**SCOPE))
    np.testing.assert_equal(
        by_codes(kernels, **scope, codes=mapped("codes", CODES)),
        by_codes(kernels, **SCOPE),
    )
    table = replace(
        TABLE, **{name: mapped(name, getattr(TABLE, name)) for name in ("keys", "offsets", "docs", "counts")}
    )
    postings = kernels.locate(Lexicon([table]), np.uint64([0]), WORDS["nodes"])
    np.testing.assert_equal(kernels.bm25(**WORDS | {"postings": postings}), kernels.bm25(**WORDS))


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="Choose 'numpy', 'numba' or 'cuda'"):
        load_kernels("fortran")


def test_the_numpy_back_end_does_not_import_numba():
    script = "import sys, worlddb_kernels; worlddb_kernels.load_kernels('numpy'); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
