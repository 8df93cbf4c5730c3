"""The numbers behind the code search and BM25, which the back ends must agree on."""

import math

# The query is rounded to 2**PLANES evenly spaced levels. This step, in standard deviations, loses least of a Gaussian.
PLANES = 3
LEVEL_STEP = 0.586
# The share of a Gaussian's variance that its sign does not carry.
SIGN_LOSS = 1 - 2 / math.pi
# A node's ceiling is its estimate plus this many standard errors. One that only just belongs in the top k is then
# missed 2.3% of the time, and one that belongs by a margin far less often.
STANDARD_ERRORS = 2.0
# Near-duplicates share their error, so all are missed at once. A search that shows it is run again with this.
STANDARD_ERRORS_IF_SHARED = 4.0
# Covers float32 rounding, which is all the error there is when rows lie along the mean.
ROUNDING_SLACK = 1e-5
# Covers the rounding of a distance, which is squared to be compared with estimates.
FLOOR_SLACK = 1e-6
# A search is judged by at least this many hits, since fewer could look well by chance.
JUDGED_MIN = 10

# Lists are probed until they hold this many times as many rows as came up to the farthest hit's list.
PATIENCE = 3
PROBED_ROWS_MIN = 2048
# While more than this share of a query's neighbours may be expected in the other lists, the search is widened.
MISSED_SHARE, WIDENING = 0.02, 1.5
# In standard deviations. Even thousands of lists so far away hold next to nothing.
_FAR = 5


def first_round_size(k: int) -> int:
    """Return how many nodes to rescore before trusting the kth best score as a floor for the others."""
    return 2 * k + 32


def shared_error_from(hits: int) -> float:
    """Return how many standard errors the hits must beat their estimates by, on average, for that to be no chance."""
    return max(1.25, 3 / math.sqrt(hits))


def stray_chance(gap: float, spread: float, floor: float) -> float:
    """Return the chance that a row whose cosine is `floor` is in a list that is `gap` less close than the closest.

    Such a row differs from the query by a rest that may point anywhere, and so may carry it to another centre.
    """
    gap /= max(spread * math.sqrt(max(1 - floor * floor, 1e-6)), 1e-9)
    # Close to the normal distribution's tail, and never below it.
    return math.exp(-0.5 * gap * gap) / max(2.0, 2.5 * gap) if gap < _FAR else 0.0


def length_terms(mean_length: float, k1: float, b: float) -> tuple[float, float]:
    """Return `base` and `slope` such that BM25 saturates a count as `count / (count + base + slope * length)`."""
    return k1 * (1 - b), k1 * b / mean_length if mean_length > 0 else 0.0
