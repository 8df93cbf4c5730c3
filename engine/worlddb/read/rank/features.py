"""What a candidate's conversation says about it. The default ranking is a weighted sum of these.

Those that every question has come from the kernels: see `worlddb_kernels/fusion.py`. A new feature needs only a row
in `_of_question` and a weight.
"""

import re
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array
from worlddb.index.tags import Tag
from worlddb.read.rank.candidates import Pool
from worlddb_kernels.turns import MANNER_FEATURES, MEANING_FEATURES, WORD_FEATURES, Wording
from worlddb_ledger import DAY_US

# Things are told some days after they happen more often than before.
_DAYS_BEFORE, _DAYS_AFTER = 2, 5

# "Can you ..." asks a favour. Any other "you" speaks of what the assistant did.
_FAVOUR = re.compile(r"\b(?:can|could|would|will|do) you\b")
_YOU, _WE = re.compile(r"\byour?\b"), re.compile(r"\b(?:we|our|us)\b")
_ASKS_TIME = re.compile(r"\b(?:when|how long|date|ago|how many (?:days|weeks|months|years))\b")


class Features(NamedTuple):
    """`table` has a row for each name, and a column for each candidate."""

    names: tuple[str, ...]
    table: Array


def find_features(pool: Pool) -> Features:
    """A feature that does not apply to the question is left out."""
    own = _of_question(pool)
    names, tables = (*MANNER_FEATURES, *own), [pool.layout.turns.manner, np.array([*own.values()], np.float32)]
    if pool.question.terms:
        names += WORD_FEATURES
        tables.append(_of_words(pool))
    if "vectors" in pool.lanes:
        names += MEANING_FEATURES
        tables.append(_of_meaning(pool))
    return Features(names, np.concatenate(tables))


def _of_question(pool: Pool) -> dict[str, Array]:
    layout, text = pool.layout, pool.question.text.lower()
    features, lecture = {"named_speaker": pool.by_named_speaker}, layout.turns.manner[MANNER_FEATURES.index("lecture")]
    if "you" in text and _YOU.search(_FAVOUR.sub("", text)):
        features["lecture_if_you"] = lecture
    if _WE.search(text):
        features["lecture_if_we"] = lecture
    if _ASKS_TIME.search(text):
        features["has_date_if_when"] = layout.mask(pool.reading.mentioning([Tag.DATED.of(0)], layout.bitmap))
    return features | _of_dates(pool) if pool.question.dates else features


def _of_dates(pool: Pool) -> dict[str, Array]:
    times, nearness = pool.reading.view.columns["starts"].take(pool.layout.nodes), []
    for days in pool.question.dates:
        before, after = (days.start_us - times) / _DAYS_BEFORE, (times - days.end_us) / _DAYS_AFTER
        nearness.append(np.exp(-np.maximum(np.maximum(before, after), 0) / DAY_US))
    return {"near_date": np.maximum.reduce(nearness), "on_date": pool.lanes.get("dates", np.zeros(len(times))) > 0}


def _of_words(pool: Pool) -> Array:
    _, mean_length = pool.eligible.lengths(pool.reading.view)
    wording = Wording(pool.counts, pool.rarity, pool.is_topic, pool.frequencies, mean_length, pool.question.is_keywords)
    return pool.reading.snapshot.kernels.fusion.word_features(pool.layout.turns, wording)


def _of_meaning(pool: Pool) -> Array:
    fusion, layout, question = pool.reading.snapshot.kernels.fusion, pool.layout, pool.question
    scope, best_passage = layout.scope, pool.standard_vectors()
    if question.vector is None or not question.is_in_text_space:
        return fusion.meaning_features(layout.turns, best_passage, best_passage, np.zeros_like(best_passage))
    asked = layout.centre(question.space), question.vector
    found = fusion.centred_cosines(layout.vectors(question.space), *asked, layout.turns)
    sample = found if scope is layout else fusion.centred_cosines(scope.vectors(question.space), *asked, scope.turns)
    return fusion.meaning_features(layout.turns, best_passage, fusion.standardise(found[0], sample[0]), found[1])
