"""The one contract, on NumPy, numba and CUDA."""

import pytest

from kernel_contract import CASES

pytestmark = pytest.mark.long


@pytest.mark.parametrize("check", CASES)
def test_contract(any_kernels, check):
    check(any_kernels)
