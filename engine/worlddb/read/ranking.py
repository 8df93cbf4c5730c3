"""Fuses the lanes' scores for one question into one order."""

import math
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.tags import Tag
from worlddb.read.authority import Authority
from worlddb.read.features import find_features, shared_phrases
from worlddb.read.lanes import Scores, nearest, score_words
from worlddb.read.pool import Pool, gather
from worlddb.read.question import Question
from worlddb.read.quotes import best_passage
from worlddb.read.selection import Eligible
from worlddb.read.signs import find_signs
from worlddb.read.weights import RANKING
from worlddb.requests import Order

# In standard deviations of a similarity lane.
_SIGN_WEIGHTS = {"entities": 2.0, "state": 8.0, "dates": 4.0}
_RANK_FUSION_K = 60
# The best this many are read, for what only their text or their record can tell.
_READ = 40
_READ_FOR_RECENCY = 200
RERANKER_WEIGHT = 0.3


class Ranking(NamedTuple):
    """Nodes, best first. Where lanes were fused, `pool` has all that was weighed, and `fused` its scores."""

    nodes: Ordinals
    scores: Scores
    pool: Pool | None = None
    fused: Scores | None = None

    def only(self, places: list[int]) -> "Ranking":
        return self._replace(nodes=self.nodes[places], scores=self.scores[places])


def rank(
    authority: Authority, eligible: Eligible, question: Question, k: int, order: Order, *, pooled: bool = False
) -> Ranking:
    """A single lane keeps its own scores, unless the caller needs the `pooled` candidates."""
    reading = authority.reading
    kernels, view = reading.store.kernels, reading.view
    signs = find_signs(authority, eligible, question) if question.text else {}
    in_context = (
        order.fusion == "context" and question.is_fused and view.tagged(Tag.TURN.of(0)).intersect(eligible.bitmap)
    )
    reranks = reading.store.reranker is not None and order.rerank and bool(question.text)
    if not (pooled or signs or in_context or reranks or order.half_life_us):
        if not question.terms and question.vector is not None:
            return Ranking(*nearest(kernels, view, eligible.nodes, question.vector, k, order.exact))
        if question.terms and question.vector is None:
            words, _ = score_words(kernels, view, eligible, question.terms)
            best = kernels.top_k(words, k)
            best = best[words[best] > 0]
            return Ranking(eligible.nodes[best], words[best])
    pool = gather(reading, eligible, question, signs, k, order.exact)
    is_found = np.logical_or.reduce([np.isfinite(s) if lane == "vectors" else s > 0 for lane, s in pool.lanes.items()])
    if in_context:
        features = find_features(pool)
        fused = _weighed(pool, features)
        # A question may be answered beside its words. Bare keywords ask for the nodes that have them.
        if "words_nearby" in features and not question.is_keywords:
            is_found |= features["words_nearby"] > 0
    else:
        fused = _by_rank(pool) if order.fusion == "rank" else _by_score(pool)
    fused[~is_found] = -np.inf
    if in_context or reranks or order.half_life_us:
        _read_best(pool, fused, order, in_context, reranks, k)
    best = kernels.top_k(fused, k)
    return Ranking(pool.layout.nodes[best], fused[best], pool, fused)


def weight_of(feature: str, pool: Pool) -> float:
    return RANKING[feature]["vectors" not in pool.lanes]


def _weighed(pool: Pool, features: dict[str, Array]) -> Scores:
    weights = np.array([weight_of(name, pool) for name in features], np.float32)
    fused: Scores = weights @ np.array(list(features.values()), np.float32)
    if "state" in pool.lanes:
        fused += _SIGN_WEIGHTS["state"] * pool.lanes["state"]
    # A name that is only mentioned is a word like any other. An entity also brings its aliases and its facts.
    if "entities" in pool.lanes and any(named.identities for named in pool.question.named):
        fused += _SIGN_WEIGHTS["entities"] * pool.lanes["entities"]
    return fused


def _by_score(pool: Pool) -> Scores:
    """Each similarity lane counts by how far a node stands out from the scope in it."""
    signs = [weight * pool.lanes[lane] for lane, weight in _SIGN_WEIGHTS.items() if lane in pool.lanes]
    fused: Scores = np.sum([*pool.standard.values(), *signs], axis=0, dtype=np.float32)
    return fused


def _by_rank(pool: Pool) -> Scores:
    fused = np.zeros(len(pool.layout.nodes), np.float32)
    for lane, scores in pool.lanes.items():
        # Equal scores share a rank.
        ranks = 1 + np.sort(-scores).searchsorted(-scores)
        fused += (np.isfinite(scores) if lane == "vectors" else scores > 0) / (_RANK_FUSION_K + ranks)
    return fused


def _read_best(pool: Pool, fused: Scores, order: Order, in_context: bool, reranks: bool, k: int) -> None:
    """Adjust the best scores in place. They stay above all that was not read."""
    reading, question = pool.reading, pool.question
    best = reading.store.kernels.top_k(fused, max(k, _READ_FOR_RECENCY) if order.half_life_us else _READ)
    if not len(best):
        return
    numbers = pool.layout.nodes[best].tolist()
    stored = reading.store.ledger.nodes(numbers)
    contents = [each.content() for each in stored[:_READ]]
    change = np.zeros(len(best), np.float32)
    if in_context:
        change[:_READ] += weight_of("phrases", pool) * shared_phrases(question.text, [each.text for each in contents])
    if reranks and reading.store.reranker is not None:
        quotes = [best_passage(reading, question, n, each.text) for n, each in zip(numbers, contents, strict=False)]
        said = [
            f"{each.speaker}: {quote}" if each.speaker else quote for each, quote in zip(contents, quotes, strict=True)
        ]
        logits = reading.store.reranker.score(question.text, said)
        change[:_READ] += RERANKER_WEIGHT * (logits - logits.min())
    if order.half_life_us:
        ages = np.maximum(question.asked_at - np.array([each.start for each in stored]), 0) / order.half_life_us
        change += math.log(2) * (ages.min() - ages)
        # Whatever was not read has no age to be weighed by.
        scores = fused[best]
        fused[:] = -np.inf
        fused[best] = scores
    fused[best] += change / (_RANK_FUSION_K**2 if order.fusion == "rank" else 1)
