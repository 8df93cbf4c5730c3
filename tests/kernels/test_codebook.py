"""Training, storing and applying a codebook."""

import numpy as np
import pytest

from vector_sets import noise
from worlddb_kernels import Codebook


@pytest.mark.parametrize(("dimensions", "code_bytes"), [(1, 16), (64, 16), (65, 24), (384, 56)])
def test_a_stored_codebook_encodes_the_same(dimensions, code_bytes):
    rows = noise(np.random.default_rng(0), 1500, dimensions)
    codebook = Codebook.train(rows)
    codes = codebook.encode(rows)
    assert (codes.dtype, codes.shape, codebook.code_bytes) == (np.uint8, (1500, code_bytes), code_bytes)
    assert np.array_equal(Codebook.from_bytes(codebook.to_bytes()).encode(rows), codes)
    assert codebook.encode(rows[:0]).shape == (0, code_bytes)


@pytest.mark.parametrize("dimensions", [2, 100, 384, 3000])
def test_splitting_keeps_dot_products(dimensions):
    rows = noise(np.random.default_rng(0), 20, dimensions)
    along, rest = Codebook.train(rows).split(rows)
    np.testing.assert_allclose(np.outer(along, along) + rest @ rest.T, rows @ rows.T, atol=1e-5)


def test_bad_input_is_refused():
    codebook = Codebook.train(np.eye(4, dtype=np.float32))
    for data in (b"", codebook.to_bytes()[:-1], codebook.to_bytes() + b"\0"):
        with pytest.raises(ValueError, match="not a codebook"):
            Codebook.from_bytes(data)
    for shape in ((0, 4), (4,), (1, 0), (1, 16385)):
        with pytest.raises(ValueError, match="sample needs"):
            Codebook.train(np.ones(shape, np.float32))
    with pytest.raises(ValueError, match="4 dimensions"):
        codebook.encode(np.eye(5, dtype=np.float32))
