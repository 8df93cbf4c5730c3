"""Weighs whether it is the speaker whom a question names, or another, who tells its answer of themselves."""

import math
import re

import numpy as np

from worlddb.read.lanes.vector_lane import Scores
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.ranking import weight_of
from worlddb.text.words import terms
from worlddb_kernels.turns import Style

_LEAST, _MOST = -3.0, 4.0
# In log-odds. A turn that ends by asking is less likely to be telling.
_ASKING = np.float32(1.0)
_ASKS = int(Style.ASKS)
# A name that owns something, or leads on to a verb. One that is only addressed has a comma, a stop or a greeting.
_SPOKEN_OF = re.compile(r"(?<!, )(?i:(?<!hey )(?<!hi )(?<!thanks ))\b([A-Z]\w+)(?=['’]s\b| (?!you)[a-z])")


def other_speaker(pool: Pool, fused: Scores) -> float | None:
    """The log-odds that it is another. None unless the question names a speaker."""
    if not pool.question.speakers or not np.count_nonzero(own := pool.by_named_speaker):
        return None
    telling = fused - _ASKING * (pool.layout.traits["style"] & _ASKS > 0)
    odds = _log_odds(pool, telling, own)
    if odds > 0 and _speaks_of_the_named(pool, int(np.where(own, -np.inf, telling).argmax())):
        return 0.0
    return odds


def _log_odds(pool: Pool, fused: Scores, own: Scores) -> float:
    fusion = pool.reading.snapshot.kernels.fusion
    theirs, rest = fusion.claims(pool.layout.turns, fused, own, weight_of("named_speaker", pool))
    return min(max(math.log((theirs + 1e-9) / (rest + 1e-9)), _LEAST), _MOST)


def _speaks_of_the_named(pool: Pool, place: int) -> bool:
    """As Teo does in "My sister Nia lives in Oslo"."""
    if not pool.counts[~pool.is_topic, place].any():
        return False
    snapshot = pool.reading.snapshot
    (stored,) = snapshot.ledger.standing([int(pool.layout.nodes[place])], snapshot.view.tip)
    names = _SPOKEN_OF.findall(stored.content().text)
    return any(term in pool.question.speakers for name in names for term in terms(name))
