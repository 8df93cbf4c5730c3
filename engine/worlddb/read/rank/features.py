"""What a candidate's conversation says about it. The default ranking is a weighted sum of these."""

import re

import numpy as np

from worlddb.index.arrays import Array, to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.traits import Style, Voice
from worlddb.read.rank.candidates import Pool, inverse_frequency
from worlddb.read.rank.layout import standardise

_DAY_US = 86_400_000_000
# Things are told some days after they happen more often than before.
_DAYS_BEFORE, _DAYS_AFTER = 2, 5
# A turn of this many terms is halfway to being a lecture.
_LONG_TERMS = 20
_NEIGHBOUR_SHARES = ((-1, 0.7), (1, 0.7), (-2, 0.5), (2, 0.5))

# "Can you ..." asks a favour. Any other "you" speaks of what the assistant did.
_FAVOUR = re.compile(r"\b(?:can|could|would|will|do) you\b")
_YOU, _WE = re.compile(r"\byour?\b"), re.compile(r"\b(?:we|our|us)\b")
_ASKS_TIME = re.compile(r"\b(?:when|how long|date|ago|how many (?:days|weeks|months|years))\b")


def find_features(pool: Pool) -> dict[str, Array]:
    """A feature that does not apply to the question is left out."""
    voice = pool.layout.traits["voice"]
    is_peer = voice == Voice.PEER
    features = _of_turns(pool, is_peer) | _of_dates(pool)
    if pool.question.terms:
        features |= _of_words(pool, is_peer)
    if "vectors" in pool.lanes:
        features |= _of_meaning(pool, is_peer)
    return features


def _of_words(pool: Pool, is_peer: Array) -> dict[str, Array]:
    layout, counts, rarity = pool.layout, pool.counts, pool.rarity
    held = counts > 0
    parts = rarity[:, None] * _saturated(counts, layout.lengths / pool.eligible.lengths(pool.reading.view)[1])
    # A reply often leaves out the words of the turn that it answers.
    nearby = np.maximum.reduce([parts, *(share * layout.beside(parts, step) for step, share in _NEIGHBOUR_SHARES)])
    coverage = rarity @ held / max(float(rarity @ (pool.frequencies > 0)), 1e-9)
    features = {
        "coverage": coverage,
        "every_keyword": held[pool.is_topic].all(axis=0) & pool.question.is_keywords,
        "coverage_in_chat": coverage * ~is_peer,
        "words_nearby": _of_best(nearby.sum(axis=0)),
        "words_before": layout.beside(coverage * (layout.traits["style"] & Style.ASKS > 0), -1),
    }
    if is_peer.any():
        talks = layout.conversations
        totals = np.stack([np.bincount(talks, row) for row in counts[pool.is_topic]])
        lengths = np.bincount(talks, layout.lengths)
        rarities = inverse_frequency((totals > 0).sum(axis=1), len(lengths))
        scores = rarities @ _saturated(totals, lengths / max(lengths.mean(), 1))
        features["session_words"] = _of_best(scores)[talks] * (is_peer | ~layout.is_turn)
    return features


def _of_meaning(pool: Pool, is_peer: Array) -> dict[str, Array]:
    layout, scope = pool.layout, pool.layout.scope
    meaning = pool.standard["vectors"]
    continuity = np.zeros_like(meaning)
    if pool.question.is_in_text_space:
        layout.load_vectors(pool.question.space)
        query = pool.question.vector - scope.centre
        scores, continuity = layout.directions @ query, layout.continuity
        meaning = standardise(scores, scores if scope is layout else scope.directions @ query)
    above = np.maximum(meaning, 0)
    return {
        "best_passage": pool.standard["vectors"],
        "meaning": meaning,
        "meaning_in_chat": meaning * ~is_peer,
        "meaning_before": layout.beside(above, -1) * is_peer,
        "meaning_nearby": layout.around(above),
        "continuity": continuity,
    }


def _of_turns(pool: Pool, is_peer: Array) -> dict[str, Array]:
    layout, text = pool.layout, pool.question.text.lower()
    voice, style = layout.traits["voice"], layout.traits["style"]
    # Assistants restate what they were told, at length, and would otherwise crowd out the telling.
    lecture = (voice == Voice.ASSISTANT) * layout.lengths / (layout.lengths + _LONG_TERMS)
    features = {
        "named_speaker": pool.by_named_speaker,
        "has_digit": style & Style.HAS_DIGIT > 0,
        "asks": (style & Style.ASKS > 0) & is_peer,
        "opens_session": (layout.places == 0) & (is_peer | (voice == Voice.USER)),
        "lecture": lecture,
        "answers": layout.beside(style & Style.ASKS > 0, -1) & is_peer,
        "person": layout.traits["person"] / 100,
    }
    if _YOU.search(_FAVOUR.sub("", text)):
        features["lecture_if_you"] = lecture
    if _WE.search(text):
        features["lecture_if_we"] = lecture
    if _ASKS_TIME.search(text):
        dated = pool.reading.mentioning([Tag.DATED.of(0)], to_bitmap(layout.nodes))
        features["has_date_if_when"] = np.isin(layout.nodes, to_ordinals(dated))
    return features


def _of_dates(pool: Pool) -> dict[str, Array]:
    if not pool.question.dates:
        return {}
    times, nearness = pool.layout.times, []
    for days in pool.question.dates:
        before, after = (days.start_us - times) / _DAYS_BEFORE, (times - days.end_us) / _DAYS_AFTER
        nearness.append(np.exp(-np.maximum(np.maximum(before, after), 0) / _DAY_US))
    return {"near_date": np.maximum.reduce(nearness), "on_date": pool.lanes.get("dates", np.zeros(len(times))) > 0}


def _saturated(counts: Array, relative_lengths: Array) -> Array:
    """BM25's term weight, before rarity."""
    weights: Array = counts / (counts + 1.2 * (0.25 + 0.75 * relative_lengths))
    return weights


def _of_best(scores: Array) -> Array:
    return scores / max(float(scores.max()), 1e-9)
