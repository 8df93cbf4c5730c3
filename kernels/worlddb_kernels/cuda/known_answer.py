"""Checks a device against the CPU before it is trusted, with a small job that runs every kernel."""

import numpy as np

from worlddb_kernels.cuda.backend import CudaKernels
from worlddb_kernels.numpy_backend import NumpyKernels
from worlddb_kernels.scopes import FixedScope, Table

_ROWS, _DIMENSIONS, _DEPTH = 700, 45, 2


def check_known_answer(kernels: CudaKernels) -> None:
    """Raises `RuntimeError`. It reads the device's own scores, since rescoring would hide a fault in them."""
    vectors = np.random.default_rng(0).standard_normal((_ROWS, _DIMENSIONS), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = np.arange(_ROWS, dtype=np.uint32)
    for count, dtype in ((3, np.float32), (20, np.float16)):
        table = Table((3 * vectors).astype(dtype), np.stack([rows, np.ones_like(rows)], axis=1), dtype)
        scopes = [rows[::50], *(rows[query % 2 :: 2] for query in range(1, count))]
        found, scores, counts = kernels.propose(table, list(map(FixedScope, scopes)), vectors[:count], _DEPTH)
        for scope, query, own_rows, own_scores in zip(scopes, vectors, found, scores, strict=False):
            expected = np.sort(vectors[scope] @ query)[: -_DEPTH - 1 : -1]
            is_inside = (counts == _DEPTH).all() and np.isin(own_rows, scope).all()
            if not is_inside or not np.allclose([own_scores, vectors[own_rows] @ query], expected, atol=1e-3):
                raise RuntimeError("its search of a known case differs from the CPU's")
    nearest = kernels.nearest_centres(vectors[250:320], vectors[:320])
    if nearest is None or (nearest != rows[250:320]).any():
        raise RuntimeError("its choice of centres in a known case differs from the CPU's")
    pooling = vectors, rows[:100], np.array([0, 1, 100], np.int64), vectors[:2] * np.array([[1], [0]], np.float32), 0.1
    if not np.allclose(kernels.pool(*pooling), NumpyKernels().pool(*pooling), atol=1e-3):
        raise RuntimeError("its pooling of a known case differs from the CPU's")
    kernels.release()
