"""Times the CPU at its best, on rows that fit in its cache, to weigh it against a GPU."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from worlddb_kernels.interface import Kernels

_ROWS, _DIMENSIONS = 1024, 256


class CpuSpeeds(NamedTuple):
    """Seconds for a number of an exact scan on one core, and for one multiplication of a matrix product."""

    scanned_s: float
    product_s: float


def least_s(job: Callable[[], object], runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_cpu(kernels: Kernels) -> CpuSpeeds:
    rows, nodes = np.ones((_ROWS, _DIMENSIONS), np.float32), np.arange(_ROWS, dtype=np.uint32)
    halves, spans, centres = rows.astype(np.float16), np.stack([nodes, np.ones_like(nodes)], axis=1), rows[:256].copy()
    scan_s = least_s(lambda: kernels.scan(halves, spans, nodes, rows[0], "cosine"))
    return CpuSpeeds(scan_s / rows.size, least_s(lambda: rows @ centres.T) / rows.size / len(centres))
