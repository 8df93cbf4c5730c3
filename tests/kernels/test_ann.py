"""The FAISS wrapper and its calibration, against plain matrix products."""

import numpy as np
import pytest

from worlddb_kernels.ann import Proposer, nearest_rows
from worlddb_kernels.calibration import calibrate, split_rows


def unit_noise(count, dimensions):
    rows = np.random.default_rng(0).standard_normal((count, dimensions), np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_nearest_rows_are_those_of_a_sort():
    vectors = unit_noise(40_000, 9)
    scores, rows = nearest_rows(vectors, vectors[:5], 20, lambda: None)
    exact = vectors[:5] @ vectors.T
    assert rows.tolist() == np.argsort(-exact)[:, :20].tolist()
    assert np.allclose(scores, np.take_along_axis(exact, rows, 1), atol=1e-6)


def test_an_index_read_from_bytes_proposes_the_same_owners():
    vectors, owners = unit_noise(1200, 15), np.arange(1200, dtype=np.uint32) // 2 + 7
    built = Proposer.train(vectors, np.arange(1200))
    built.add(vectors, owners, lambda: None)
    read = Proposer.from_bytes(built.to_bytes())
    for row in range(0, 1200, 100):
        found = read.propose(vectors[row], 10, 20)[0].tolist()
        assert found == built.propose(vectors[row], 10, 20)[0].tolist() and owners[row] in found
    with pytest.raises(ValueError, match="dimensions"):
        read.propose(np.ones(3, np.float32), 10, 20)


def test_copies_of_one_row_do_not_count_as_misses():
    vectors, owners = np.tile(unit_noise(60, 16), (20, 1)), np.arange(1200, dtype=np.uint32)
    queries, others = split_rows(owners)
    proposer = Proposer.train(vectors, others)
    proposer.add(vectors, owners, lambda: None)
    spans = np.stack([owners, np.ones_like(owners)], axis=1)
    shallowest = calibrate(proposer, vectors, spans, owners, queries, lambda: None)[0]
    # Twelve of a row's 19 copies are sought, so about two in five would otherwise seem to be missed.
    assert shallowest.recall >= 0.97 and shallowest.proposals == 2 * shallowest.depth
