"""Runs each contract test on every back end."""

import pytest

from worlddb_kernels import load_kernels


@pytest.fixture(params=["numpy", "numba"])
def kernels(request):
    return load_kernels(request.param)


@pytest.fixture(params=["numpy", "numba", "cuda"])
def any_kernels(request):
    """For the calls that CUDA has kernels of its own for."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return load_kernels(request.param)
