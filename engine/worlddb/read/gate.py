"""Decides whether the best candidates are evidence for a question, or only the nearest things to it."""

from typing import NamedTuple

import numpy as np

from worlddb.read.question import Question
from worlddb.read.ranking import Ranking
from worlddb.results import Hit
from worlddb.text.words import terms

_CONSIDERED = 10
_COSINE_ALONE = 0.4
_COSINE_OF_A_NAME = 0.25
_COVERAGE_ALONE = 0.5
_COSINE_WITH_WORDS = 0.25


class Verdict(NamedTuple):
    supported: bool
    # The best cosine, and the largest share of the question's words, names aside, that one candidate holds.
    cosine: float | None
    coverage: float


def judge(question: Question, ranking: Ranking, hits: list[Hit]) -> Verdict:
    names = question.speakers.union(*(terms(named.key) for named in question.named if named.identities))
    topic = set(question.terms) - names or names
    held = [topic.intersection(terms(f"{hit.speaker or ''} {hit.text}")) for hit in hits[:_CONSIDERED]]
    coverage = max(map(len, held), default=0) / max(len(topic), 1)
    best = float(ranking.lanes.get("vectors", np.empty(0)).max(initial=-np.inf))
    if best == -np.inf:
        return Verdict(coverage >= 1 / 3, None, coverage)
    # An entity's name is left in the question's vector, and lifts the cosine of all that bears it.
    alone = _COSINE_ALONE + (_COSINE_OF_A_NAME if names - question.speakers else 0)
    supported = best >= alone or coverage >= _COVERAGE_ALONE or (coverage > 0 and best >= _COSINE_WITH_WORDS)
    return Verdict(supported, best, coverage)
