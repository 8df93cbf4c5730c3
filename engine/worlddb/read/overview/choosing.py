"""Orders statements so that each is worth showing and adds to those before it."""

from collections.abc import Iterator

import numpy as np

from worlddb.index.arrays import Array
from worlddb.read.overview.probes import MATTERS
from worlddb.read.overview.weighing import Weighed
from worlddb_kernels.turns import Style, Voice

# All in the units of `lasting`, which is a difference of cosines.
_PERSON, _NOTE, _ASKS, _LONG, _LATEST = 0.1, 0.1, -0.05, -0.05, 0.04
_LONG_TERMS = 30
_LIKE_ANOTHER, _SAME_MATTER = 0.5, 0.1
# Any two statements are about this alike.
_CHANCE_COSINE = 0.2
_FEW = 8
# Plain chatter is this near its probes, or shorter than this.
_CHATTER_COSINE, _STATEMENT_TERMS = 0.4, 3


def manner(weighed: Weighed) -> Array:
    """What counts whatever the topic: speaking of oneself, or being a note; being brief and recent; not asking."""
    traits, starts = weighed.traits, weighed.starts
    worth: Array = np.where(traits["voice"] == int(Voice.NONE), _NOTE, _PERSON * traits["person"] / 50).clip(
        -_NOTE, _NOTE
    )
    worth += _ASKS * (traits["style"] & int(Style.ASKS) > 0)
    worth += _LONG * np.log2(np.maximum(weighed.lengths / _LONG_TERMS, 1))
    return worth + _LATEST * starts.argsort(kind="stable").argsort() / max(len(starts), 1)


def wanted(weighed: Weighed, is_worthy: Array) -> Array:
    """Notes always are. Where few turns are worthy, as in another language, so is all but plain chatter."""
    traits = weighed.traits
    is_wanted: Array = is_worthy | (traits["voice"] == int(Voice.NONE))
    if np.count_nonzero(is_worthy) < _FEW:
        is_chatter = (weighed.chatter >= _CHATTER_COSINE) | (weighed.lengths < _STATEMENT_TERMS)
        is_wanted |= ~is_chatter & (traits["style"] & int(Style.ASKS) == 0)
    return is_wanted


def varied(weighed: Weighed, worth: Array, is_wanted: Array) -> Iterator[tuple[int, float]]:
    """Yield each wanted statement and its gain, by maximal marginal relevance."""
    places = np.flatnonzero(is_wanted)
    rows, matter, worth = weighed.rows[places], weighed.matter[places], worth[places].copy()
    likeness, told = np.full(len(places), _CHANCE_COSINE), np.zeros(len(MATTERS))
    for _ in places:
        gains = worth - _LIKE_ANOTHER * (likeness - _CHANCE_COSINE) - _SAME_MATTER * told[matter]
        best = int(gains.argmax())
        yield int(weighed.nodes[places[best]]), float(gains[best])
        worth[best], likeness = -np.inf, np.maximum(likeness, rows @ rows[best])
        told[matter[best]] += 1
