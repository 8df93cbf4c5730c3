"""Decides whether the best candidates are evidence for a question, or only the nearest things to it."""

import math
import re
from itertools import compress
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.tags import Tag
from worlddb.models.calibration import Scale, scale_of
from worlddb.read.evidence.other_subjects import facts_of_others
from worlddb.read.lanes.question import without_names
from worlddb.read.lanes.vector_lane import Scores, score_vectors
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.ranking import weight_of
from worlddb.read.rank.weights import GATE
from worlddb.text.words import terms
from worlddb_ledger import Kind

_CONSIDERED = 10
# Chance matches improve as a world grows, so the weights pass from one set to the other between these sizes.
SMALL_NODES, LARGE_NODES = 4, 300
# How far the threshold moves, in log-odds, between a strictness of 0 and of 1.
STRICTNESS_RANGE = 6.0
_PARAPHRASE_COSINES = (0.25, 0.55)
# A shared name lifts a cosine by about half, and taking it out of only one side lowers it.
_NAME_SHARE = 0.25
_SUBJECT = re.compile(r"\b(?i:does|did|has|can|will|would) ([A-Z][a-z]+)\b|(?<=\w )([A-Z][a-z]+)['’]s\b")
_OTHER_SPEAKER_MAX = 3.0
# Where only others' facts have the question's words, a paraphrase must be closer: by about 0.2 of cosine. Not fitted.
_KNOWN_OF_OTHERS = 2.0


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
    share = math.log(pool.eligible.size / SMALL_NODES) / math.log(LARGE_NODES / SMALL_NODES)
    share, column = min(max(share, 0.0), 1.0), 0 if "cosine" in signals else 2
    score = sum(value * ((1 - share) * GATE[n][column] + share * GATE[n][column + 1]) for n, value in signals.items())
    has_grounds = "cosine" in signals or signals["coverage"] > 0 or not pool.lanes.keys() <= {"words", "entities"}
    if not signals["coverage"] and pool.counts[:, others].any():
        score, signals["known_of_others"] = score - _KNOWN_OF_OTHERS, 1.0
    if _is_about_a_stranger(pool, best):
        has_grounds, signals["unknown_subject"] = False, 1.0
    return Verdict(strictness == 0 or (has_grounds and score >= threshold), score, threshold, signals)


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
    wanted = topics.keys() - _date_terms(pool)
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
        "other_speaker": _other_speaker(pool, fused),
    }
    if (scale := cosine_scale(pool)) is not None and (nearest := (cosines := pool.lanes["vectors"]).max()) > -np.inf:
        if only_names:
            cosines = _NAME_SHARE * cosines + (1 - _NAME_SHARE) * _cosines_without(pool, names)
            nearest = cosines.max()
        if ruled_out is not None and np.count_nonzero(ruled_out) and np.isfinite(cosines[~ruled_out]).any():
            cosines = np.where(ruled_out, -np.inf, cosines)
            nearest = cosines.max()
        signals["cosine"] = scale.apply(float(nearest))
        # A close paraphrase is not doubted for using words that this world has never seen.
        far, close = _PARAPHRASE_COSINES
        signals["known_words"] = max(known, min((signals["cosine"] - far) / (close - far), 1.0))
        # The best turn may have no vector, where callers bring their own.
        signals["first_cosine"] = scale.apply(
            first if math.isfinite(first := float(cosines[top[0]])) else float(nearest)
        )
    return signals


def cosine_scale(pool: Pool) -> Scale | None:
    """None if the pool has no cosines that mean something by themselves."""
    embedding = pool.reading.snapshot.embedding
    is_embedded = "vectors" in pool.lanes and embedding.has_model and pool.question.is_in_text_space
    return scale_of(embedding) if is_embedded else None


def _is_about_a_stranger(pool: Pool, best: Ordinals) -> bool:
    """Whether the question's subject is a name that this world has never heard, and the best turn is someone's own."""
    question = pool.question
    if question.speakers or any(named.identities for named in question.named):
        return False
    facts = pool.reading.view.tagged(Tag.KIND.of(Kind.FACT))
    if not pool.layout.traits["speaker"][pool.layout.nodes.searchsorted(best[0])] and int(best[0]) not in facts:
        return False
    unheard = {term for term, count in zip(question.terms, pool.frequencies.tolist(), strict=True) if not count}
    subjects = [terms(found[1] or found[2]) for found in _SUBJECT.finditer(question.text)]
    return bool(subjects) and all(unheard.issuperset(own) for own in subjects)


def _date_terms(pool: Pool) -> set[str]:
    """The words of a date that the dates lane found are answered by it, and those of an order by the order."""
    question = pool.question
    spans = [days.span for days in question.dates] if "dates" in pool.lanes else []
    idle = question.timing.idle if spans or question.timing.order else ()
    return {*idle, *(term for start, end in spans for term in terms(question.text[start:end]))}


def _other_speaker(pool: Pool, fused: Scores) -> float:
    """The log-odds, where positive, that it is someone other than the named speaker who tells this of themselves."""
    if not pool.question.speakers or not np.count_nonzero(own := pool.by_named_speaker):
        return 0.0
    fusion = pool.reading.snapshot.kernels.fusion
    theirs, rest = fusion.claims(pool.layout.turns, fused, own, weight_of("named_speaker", pool))
    odds = (theirs + 1e-9) / (rest + 1e-9)
    return min(max(math.log(odds), 0.0), _OTHER_SPEAKER_MAX)


def _cosines_without(pool: Pool, names: set[str]) -> Scores:
    reading, question = pool.reading, pool.question
    (vector,) = reading.snapshot.embedding.queries([without_names(names | set(question.speakers), question.text)])
    return score_vectors(reading.snapshot.kernels, question.space, pool.layout.nodes, vector)
