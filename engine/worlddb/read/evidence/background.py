"""Says how much of a question's best cosine any memory of its world would have had.

A model finds all texts alike in a language that it cannot read, and in a world that has one subject.
"""

import math

import numpy as np

from worlddb.models.calibration import DEFAULT_MEANS, Scale, foreign_chance_of
from worlddb.read.rank.candidates import Pool
from worlddb.text.words import query_language

# The gate's weights allow for a background up to here.
_USUAL_COSINE = 0.1
# Chance cosines spread as they rise, so the best of them rises faster than their mean.
_BEST_PER_MEAN = 1.3
# How many memories the probes count as. They are English, and only hint at another language's background.
_ENGLISH_PRIOR_NODES, _OTHER_PRIOR_NODES = 8, 1


def background_of(pool: Pool, scale: Scale) -> float:
    """On the default model's scale, and 0 for that model in an English world of many subjects."""
    sample = pool.vector_sample
    if not math.isfinite(total := float(sample.sum())):
        total = float((sample := sample[np.isfinite(sample)]).sum())
    others = max(len(sample) - 1, 0)
    total = scale.slope * (total - float(sample.max())) + others * scale.offset if others else 0.0
    language, prior = query_language(pool.question.text), DEFAULT_MEANS[0]
    if language not in ("english", None):
        prior = scale.apply(foreign_chance_of(pool.reading.snapshot.embedding))
    weight = _ENGLISH_PRIOR_NODES if language == "english" else _OTHER_PRIOR_NODES
    mean = (total + weight * prior) / (others + weight)
    return _BEST_PER_MEAN * max(mean - _USUAL_COSINE, 0.0) + scale.noise
