"""Says what bears on a question. A budget is a limit, not a size to reach, so the rest stays out of a pack."""

import numpy as np

from worlddb.index.arrays import Array
from worlddb.read.evidence.gate import cosine_scale
from worlddb.read.lanes.question_names import facts_about
from worlddb.read.rank.candidates import Pool
from worlddb_kernels.turns import REACH, Style, Voice

# A candidate with none of the question's words, in it or beside it, is packed only if its cosine reaches both of these.
_RELEVANT_COSINE, _SHARE_OF_BEST_COSINE = 0.2, 0.45
# NumPy is several times slower to compare with an enum's member.
_USER, _ASSISTANT, _TOOL, _ASKS = map(int, (Voice.USER, Voice.ASSISTANT, Voice.TOOL, Style.ASKS))


def on_topic(pool: Pool) -> Array:
    """Which of the pool bear on what is asked, whatever their dates."""
    layout, scale = pool.layout, cosine_scale(pool)
    bears = pool.rarity.dot(pool.counts) > 0
    if scale is not None:
        least = max(_RELEVANT_COSINE, _SHARE_OF_BEST_COSINE * scale.apply(float(pool.lanes["vectors"].max())))
        bears |= pool.lanes["vectors"] >= (least - scale.offset) / scale.slope
    elif pool.question.is_vector_given and np.isfinite(scores := pool.lanes.get("vectors", np.empty(0))).any():
        # The caller's scores have no known scale, so only the nearest is known to bear on it.
        bears |= scores == scores.max()
    if "state" in pool.lanes:
        bears |= pool.lanes["state"] > 0
    if "entities" in pool.lanes and any(named.identities for named in pool.question.named):
        # An alias shares no word with the name in the question.
        bears |= (pool.lanes["entities"] > 0) & (pool.lanes["words"] == 0)
    for named in (each for each in pool.question.named if each.namesakes):
        others = facts_about(pool.reading, named.namesakes) - facts_about(pool.reading, named.identities)
        bears &= ~layout.mask(others)
    relevant: Array = bears | layout.turns.beside(bears & (layout.traits["style"] & _ASKS > 0), -1)
    return relevant


def or_on_date(pool: Pool, is_on_topic: Array) -> Array:
    """With those of the pool that match a date in the question."""
    return is_on_topic | (pool.lanes["dates"] > 0) if "dates" in pool.lanes else is_on_topic


def askers_of(pool: Pool) -> Array:
    """For each of the pool that answers, the turn before it; else 0."""
    nodes, traits = pool.layout.nodes, pool.layout.traits
    before, voice = pool.layout.turns.neighbours[REACH - 1], traits["voice"]
    is_reply = (voice == _TOOL) | ((voice == _ASSISTANT) & (voice.take(before, mode="clip") == _USER))
    is_reply |= traits["style"].take(before, mode="clip") & _ASKS > 0
    askers: Array = nodes.take(before, mode="clip") * (is_reply & (before < len(nodes)))
    return askers
