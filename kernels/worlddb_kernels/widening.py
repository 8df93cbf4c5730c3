"""Judges from one query's own proposals whether an index has been searched widely enough for it.

Calibration holds on average. It says little of a cluster that the codes cannot tell apart, or that lies between lists.
"""

import math

import numpy as np

from worlddb_kernels.arrays import Floats

# Fewer best nodes than this could lie in the first half by chance.
JUDGED_MIN = 10

# The share of a query's neighbours that may be expected in the lists that are not probed.
_MISSED_SHARE = 0.02
# In standard deviations. Even thousands of lists so far away hold next to nothing.
_FAR = 5


def is_deep_enough(scores: Floats, estimates: Floats, last_estimate: float, floor: float) -> bool:
    """Whether what was not proposed is unlikely to reach `floor`. The two arrays are in the order of the estimates."""
    # The first test fails where the codes do not order the nodes, and the second where they are far off.
    is_ordered = scores[len(scores) // 2 :].max() < floor
    return bool(is_ordered and last_estimate + (scores - estimates).max() < floor)


def lists_needed(closeness: Floats, spread: float, floor: float) -> int:
    """How many lists to probe for the rows whose cosine with the query is `floor` or more.

    `closeness` has the query's product with each centre. Such a row differs from the query by a rest that may
    point anywhere, and so may carry it to another centre. `spread` is how far a unit rest moves one centre's product
    against another's, as a standard deviation.
    """
    noise = spread * math.sqrt(max(1 - floor * floor, 1e-6))
    gaps = (closeness.max() - closeness) / np.float32(max(noise, 1e-9))
    gaps = np.sort(gaps[gaps < _FAR])
    # Close to the normal distribution's tail, and never below it.
    chances = np.exp(-0.5 * gaps * gaps) / np.maximum(2, 2.5 * gaps)
    return max(1, int(np.count_nonzero(chances[::-1].cumsum() > _MISSED_SHARE)))
