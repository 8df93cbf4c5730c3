"""How a stored row is compared with a query. Rows are kept as they came, in float32 or float16."""

import math
from typing import Literal, get_args

import numpy as np

from worlddb_kernels.arrays import Floats, Rows

# Higher is nearer: "l2" is minus the Euclidean distance. "cosine" takes a unit query, and gives a row of zeros 0.
Metric = Literal["dot", "cosine", "l2"]
METRICS: tuple[Metric, ...] = get_args(Metric)


def unit_rows(rows: Rows) -> Floats:
    """A row of zeros stays so."""
    wide = rows.astype(np.float32, copy=False)
    if wide.size == wide.shape[-1]:
        # The same bits, in a third of the time.
        return wide / (math.sqrt(np.vdot(wide, wide)) or 1.0)
    lengths = np.sqrt(np.vecdot(wide, wide))[..., None]
    unit: Floats = wide / (lengths + (lengths == 0))
    return unit


def compare(rows: Rows, query: Floats, metric: Metric) -> Floats:
    # Not a matrix product: BLAS rounds a row differently according to the rows around it.
    wide = rows.astype(np.float32, copy=False)
    scores: Floats = (np.square(wide - query) if metric == "l2" else wide * query).sum(axis=1)
    if metric == "cosine":
        lengths = np.sqrt(np.square(wide).sum(axis=1))
        scores /= np.where(lengths, lengths, 1)
    return 0 - np.sqrt(scores) if metric == "l2" else scores
