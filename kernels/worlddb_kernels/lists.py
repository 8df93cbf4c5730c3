"""Divides a space's rows among lists, each of the rows that are nearest one centre by cosine."""

import math
from collections.abc import Callable

import numpy as np

from worlddb_kernels.arrays import Floats, Integers, Ordinals, Rows
from worlddb_kernels.metrics import unit_rows

# Called between the steps of a build, which it may end by raising.
Pause = Callable[[], None]
# Gives each row's nearest centre, or None to leave that to the CPU.
Elsewhere = Callable[[Rows, Floats], Ordinals | None]

LISTS_MAX = 4096

_TRAINING_ROWS_A_LIST = 48
_TRAINING_ROUNDS = 8
# A centre outlives the erasure of a row, so it is never the mean of fewer than this.
_CENTRE_ROWS_MIN = 4
_STEP_ROWS, _PRODUCT_ROWS = 65_536, 2048


def train_centres(vectors: Rows, rows: Integers, pause: Pause, elsewhere: Elsewhere) -> Floats:
    """Return unit centres for a sample of these rows, by k-means."""
    count = min(math.isqrt(len(rows)), LISTS_MAX)
    rows = np.random.default_rng(0).choice(rows, min(len(rows), count * _TRAINING_ROWS_A_LIST), replace=False)
    sample = unit_rows(vectors.take(rows, axis=0))
    centres = sample[:count]
    for left in reversed(range(_TRAINING_ROUNDS)):
        nearest = assign(sample, centres, pause, elsewhere)
        members = np.bincount(nearest, minlength=count)
        groups = np.split(nearest.argsort(kind="stable"), members.cumsum()[:-1])
        centres = unit_rows(np.stack([sample[group].sum(axis=0) for group in groups]))
        is_thin = members < min(_CENTRE_ROWS_MIN, members.max())
        if left:
            # A centre that attracts next to nothing starts again, inside one of the largest lists.
            centres[is_thin] = sample[[groups[each][-1] for each in _largest(members, int(is_thin.sum()))]]
    kept: Floats = centres[~is_thin]
    return kept


def assign(rows: Rows, centres: Floats, pause: Pause, elsewhere: Elsewhere) -> Ordinals:
    """Return each row's list. A row's length does not change which centre is nearest."""
    nearest = np.empty(len(rows), np.uint32)
    for start in range(0, len(rows), _STEP_ROWS):
        pause()
        some, own = rows[start : start + _STEP_ROWS], nearest[start : start + _STEP_ROWS]
        if (found := elsewhere(some, centres)) is not None:
            own[:] = found
            continue
        for first in range(0, len(some), _PRODUCT_ROWS):
            pause()
            block = some[first : first + _PRODUCT_ROWS].astype(np.float32, copy=False)
            own[first : first + _PRODUCT_ROWS] = (block @ centres.T).argmax(axis=1)
    return nearest


def _largest(members: Integers, count: int) -> Integers:
    return np.resize(members.argsort()[::-1][: np.count_nonzero(members)], count)
