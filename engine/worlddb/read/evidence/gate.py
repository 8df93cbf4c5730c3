"""Decides whether the best candidates are evidence for a question, or only the nearest things to it."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.tags import Tag
from worlddb.models.calibration import Scale, scale_of
from worlddb.read.evidence.background import background_of
from worlddb.read.evidence.other_subjects import facts_of_others
from worlddb.read.evidence.speakers import other_speaker
from worlddb.read.evidence.strangers import is_about_a_stranger, unsaid_by_user
from worlddb.read.evidence.unmatched import timing_terms
from worlddb.read.lanes.question import without_names
from worlddb.read.lanes.vector_lane import Scores
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.weights import GATE, OTHER_SPEAKER_FROM
from worlddb.text.words import query_language, terms
from worlddb_ledger import Kind

_CONSIDERED = 10
# Chance matches improve as a world grows, so the weights pass from one set to the other between these sizes.
SMALL_NODES, LARGE_NODES = 4, 300
# How far the threshold moves, in log-odds, between a strictness of 0 and of 1.
STRICTNESS_RANGE = 6.0
_PARAPHRASE_COSINES = (0.25, 0.55)
# A shared name lifts a cosine by about half, and taking it out of only one side lowers it.
_NAME_SHARE = 0.25
# What the score falls by, for each unit of log-odds that it is another speaker who tells it.
_OTHER_SPEAKER_SLOPE = 1.4
# In log-odds: how far the best turn usually stands above the middle one, and how far from that is counted.
_USUAL_LEAD, _LEAD_RANGE = 8.0, 5.0
# With this much background the model may not read the language, so the words alone may pass a question.
_UNREAD_BACKGROUND = 0.25
# Where only others' facts have the question's words, a paraphrase must be closer: by about 0.2 of cosine. Not fitted.
_KNOWN_OF_OTHERS = 2.0
# The most that a question scores if it has a name that the user never said. A low strictness lets it pass.
_UNSAID_NAME = -1.0


class Verdict(NamedTuple):
    supported: bool
    # Log-odds, as calibrated: the default threshold is 0.
    score: float
    threshold: float
    signals: dict[str, float]


def judge(pool: Pool, fused: Scores, best: Ordinals, ended: list[int], strictness: float) -> Verdict:
    """Fused scores are only relative, since some node always stands out, so the gate reads the raw signals."""
    threshold = STRICTNESS_RANGE * (strictness - 0.5)
    others = facts_of_others(pool)
    if strictness and np.count_nonzero(others):
        best = best[~others[pool.layout.nodes.searchsorted(best)]]
    if not len(best):
        return Verdict(False, threshold - STRICTNESS_RANGE, threshold, {})
    signals = find_signals(pool, fused, best, others | np.isin(pool.layout.nodes, ended) if ended else others)
    has_grounds = "cosine" in signals or signals["coverage"] > 0 or not pool.lanes.keys() <= {"words", "entities"}
    if not signals["coverage"] and pool.counts[:, others].any():
        signals["known_of_others"] = 1.0
    if is_about_a_stranger(pool, best):
        has_grounds, signals["unknown_subject"] = False, 1.0
    if unsaid_by_user(pool):
        signals["unsaid_name"] = 1.0
    score = score_of(signals, weigh(signals, pool.eligible.size))
    return Verdict(strictness == 0 or (has_grounds and score >= threshold), score, threshold, signals)


def score_of(signals: Mapping[str, float], weighed: float, limits: Sequence[float] = OTHER_SPEAKER_FROM) -> float:
    """A rule caps the score, since a close match is no better for being about somebody else."""
    score = weighed - _KNOWN_OF_OTHERS * signals.get("known_of_others", 0.0)
    if (other := signals.get("other_speaker", 0.0)) > 0:
        score = min(score, _OTHER_SPEAKER_SLOPE * (limits["cosine" not in signals] - other))
    return min(score, _UNSAID_NAME) if "unsaid_name" in signals else score


def weigh(signals: Mapping[str, float], size: int, weights: Mapping[str, Sequence[float]] = GATE) -> float:
    """The score in a scope of that size, before the rules."""
    share = min(max(math.log(size / SMALL_NODES) / math.log(LARGE_NODES / SMALL_NODES), 0.0), 1.0)

    def by(column: int) -> float:
        return sum(signals.get(n, 0.0) * ((1 - share) * w[column] + share * w[column + 1]) for n, w in weights.items())

    if "cosine" not in signals:
        return by(2)
    return max(by(0), by(2)) if signals["background"] > _UNREAD_BACKGROUND and signals["coverage"] else by(0)


def find_signals(pool: Pool, fused: Scores, best: Ordinals, ruled_out: Array | None = None) -> dict[str, float]:
    """The cosines of the nodes that are `ruled_out` do not vouch for the rest."""
    question, considered = pool.question, best[:_CONSIDERED]
    top = pool.layout.nodes.searchsorted(considered)
    if any(own := pool.by_named_speaker.take(top).tolist()):
        facts = pool.reading.view.tagged(Tag.KIND.of(Kind.FACT))
        top = top[[is_own or node in facts for is_own, node in zip(own, considered.tolist(), strict=True)]]
    held = pool.counts.take(top, axis=1) > 0
    topics = dict(compress(zip(question.terms, map(any, held.tolist()), strict=True), pool.is_topic.tolist()))
    names = {term for named in question.named for term in terms(named.key)}
    found = {term for term, is_held in topics.items() if is_held}
    # "What is Nia's blood type?" is not answered by whatever says "Nia".
    only_names = bool(found) and found <= names and not topics.keys() <= names
    # German gives every noun a capital.
    if only_names and query_language(question.text) == "german":
        only_names = any(named.identities for named in question.named)
    wanted = topics.keys() - timing_terms(pool)
    if not wanted and "dates" in pool.lanes:
        coverage = known = 1.0
    else:
        asked = [term in wanted for term in question.terms]
        rarity = pool.rarity * np.array(asked, np.bool_)
        coverage = max(rarity.dot(held).tolist()) / max(sum(rarity.tolist()), 1e-9)
        known = sum(map(bool, compress(pool.frequencies.tolist(), asked))) / max(len(wanted), 1)
    signals = {
        "bias": 1.0,
        "coverage": 0.0 if only_names else coverage,
        "known_words": known,
        "on_date": float("dates" in pool.lanes and pool.lanes["dates"][top].any()),
    }
    if (other := other_speaker(pool, fused)) is not None:
        signals["other_speaker"] = other
        # A large scope's pool has only its best, and so no middle.
        if pool.layout.scope is pool.layout:
            scores = np.sort(fused[np.isfinite(fused)])
            lead = float(scores[-1] - scores[len(scores) // 2]) - _USUAL_LEAD
            signals["lead"] = min(max(lead, -_LEAD_RANGE), _LEAD_RANGE)
    if (scale := cosine_scale(pool)) is not None and (nearest := (cosines := pool.lanes["vectors"]).max()) > -np.inf:
        if only_names:
            cosines = _NAME_SHARE * cosines + (1 - _NAME_SHARE) * _cosines_without(pool, names)
            nearest = cosines.max()
        if ruled_out is not None and np.count_nonzero(ruled_out) and np.isfinite(cosines[~ruled_out]).any():
            cosines = np.where(ruled_out, -np.inf, cosines)
            nearest = cosines.max()
        signals["background"] = background = background_of(pool, scale)
        signals["cosine"] = scale.apply(float(nearest)) - background
        # A close paraphrase is not doubted for using words that this world has never seen.
        far, close = _PARAPHRASE_COSINES
        signals["known_words"] = max(known, min((signals["cosine"] - far) / (close - far), 1.0))
        # The best turn may have no vector, where callers bring their own.
        first = float(cosines[top[0]])
        signals["first_cosine"] = scale.apply(first if math.isfinite(first) else float(nearest)) - background
    return signals


def cosine_scale(pool: Pool) -> Scale | None:
    """None if the pool has no cosines that mean something by themselves."""
    embedding = pool.reading.snapshot.embedding
    is_embedded = "vectors" in pool.lanes and embedding.has_model and pool.question.is_in_text_space
    return scale_of(embedding) if is_embedded else None


def _cosines_without(pool: Pool, names: set[str]) -> Scores:
    reading, question = pool.reading, pool.question
    (vector,) = reading.snapshot.embedding.queries([without_names(names | set(question.speakers), question.text)])
    return question.space.scores(reading.snapshot.kernels, pool.layout.nodes, vector)
