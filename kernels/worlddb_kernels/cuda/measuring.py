"""Times a card on made-up rows, and estimates from that how long a job would take there."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from worlddb_kernels.arrays import Floats
from worlddb_kernels.cuda.backend import CudaKernels
from worlddb_kernels.cuda.searching import GROUP
from worlddb_kernels.scopes import FixedScope, Table
from worlddb_kernels.timing import least_s

_DIMENSIONS, _DEPTH = 128, 2
# The table grows until a scan takes this long, or until it is far larger than any card's cache.
_ROWS_MIN, _ROWS_MAX, _LONG_S = 1 << 10, 1 << 19, 1e-3


class Speeds(NamedTuple):
    """Seconds for: any batch; each query; a number gathered; a number multiplied by a group; and a byte sent."""

    batch_s: float
    query_s: float
    gathered_s: float
    multiplied_s: float
    sent_s: float

    def search_s(self, queries: int, searched_numbers: int, table_numbers: int) -> float:
        scoring_s = min(
            searched_numbers * self.gathered_s, math.ceil(queries / GROUP) * table_numbers * self.multiplied_s
        )
        return self.batch_s + queries * self.query_s + scoring_s

    def assigning_s(self, rows: int, sent_bytes: int, centre_numbers: int) -> float:
        return self.batch_s + sent_bytes * self.sent_s + math.ceil(rows / GROUP) * centre_numbers * self.multiplied_s


def measure(kernels: CudaKernels) -> Speeds:
    """It leaves the device empty."""
    random, rows = np.random.default_rng(0), _ROWS_MIN
    queries = random.standard_normal((GROUP, _DIMENSIONS), np.float32) / np.float32(_DIMENSIONS**0.5)
    while True:
        nodes = np.arange(rows, dtype=np.uint32)
        # Any bits will do, but those of an infinity or a NaN.
        halves = random.bit_generator.random_raw((rows, _DIMENSIONS // 4)).view(np.uint16) & np.uint16(0xBBFF)
        table = Table(halves.view(np.float16), np.stack([nodes, np.ones_like(nodes)], axis=1), object())
        few, whole = FixedScope(nodes[:12]), FixedScope(nodes)
        search = partial(kernels.nearest_many, table, [few], queries[:1], 10)
        if rows == _ROWS_MIN:
            # This compiles, which is no part of sending.
            search()
            kernels.release()
        first_s = least_s(search, 1)
        batch_s, scan_s = least_s(search), _scoring_s(kernels, table, whole, queries[:1])
        if scan_s - batch_s >= _LONG_S or 8 * rows > min(_ROWS_MAX, kernels.rows_that_fit(_DIMENSIONS)):
            break
        rows *= 8
    many_s = least_s(partial(kernels.nearest_many, table, [few] * GROUP, queries, 10), 2)
    multiplying_s = _scoring_s(kernels, table, whole, queries)
    kernels.release()
    # The floor keeps noise from making anything free.
    scan_s, multiplying_s, many_s = (max(each - batch_s, each / 4) for each in (scan_s, multiplying_s, many_s))
    return Speeds(batch_s, many_s / GROUP, scan_s / halves.size, multiplying_s / halves.size, first_s / halves.nbytes)


def _scoring_s(kernels: CudaKernels, table: Table, scope: FixedScope, queries: Floats) -> float:
    numbers = np.arange(len(queries))
    return least_s(
        partial(kernels.run_passes, table, [scope] * len(queries), numbers, queries, _DEPTH, lambda _: None), 2
    )
