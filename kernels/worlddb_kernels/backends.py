"""Loads a back end by name, so that its dependencies are imported only when it is asked for."""

from typing import Literal

from worlddb_kernels.interface import Kernels
from worlddb_kernels.numpy_backend import NumpyKernels


def load_kernels(name: Literal["numpy", "numba", "cuda"]) -> Kernels:
    """Return the back end of that name. A kernel is compiled, or read from its cache, on first use."""
    if name == "numpy":
        return NumpyKernels()
    if name == "numba":
        from worlddb_kernels.compiled.backend import NumbaKernels

        return NumbaKernels()
    if name == "cuda":
        from worlddb_kernels.cuda.backend import CudaKernels

        return CudaKernels()
    raise ValueError(f"There are no kernels named {name!r}. Choose 'numpy', 'numba' or 'cuda'.")
