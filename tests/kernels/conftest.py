"""Runs each contract test on every back end."""

import pytest

from worlddb_kernels import load_kernels


@pytest.fixture(params=["numpy", "numba"])
def kernels(request):
    return load_kernels(request.param)
