"""Fuses the lanes' scores for one question into one order."""

import math
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Ordinals
from worlddb.index.tags import Tag
from worlddb.models.rerankers import Reranker
from worlddb.read.evidence.quotes import best_passage
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.exact_lanes import find_exact_matches
from worlddb.read.lanes.question import Question
from worlddb.read.lanes.vector_lane import Scores, nearest, plan_of
from worlddb.read.lanes.word_lane import best_by_words
from worlddb.read.rank.candidates import Pool, gather
from worlddb.read.rank.features import Features, find_features
from worlddb.read.rank.weights import RANKING
from worlddb.read.select.eligible import Eligible
from worlddb.requests import Order

# In standard deviations of a similarity lane.
_SIGN_WEIGHTS = {"entities": 2.0, "state": 8.0, "dates": 4.0}
_RANK_FUSION_K = 60
_RERANKED = 40
_AGED = 200
_RERANKER_WEIGHT = 0.2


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
    kernels, view, plan = reading.snapshot.kernels, reading.view, plan_of(order, question.space)
    signs = (
        find_exact_matches(authority, eligible, question)
        if question.named or question.timelines or question.dates
        else {}
    )
    in_context = (
        order.fusion == "context" and question.is_fused and view.tagged(Tag.TURN.of(0)).intersect(eligible.bitmap)
    )
    reranker = reading.snapshot.reranker if order.rerank and question.text else None
    half_life_us = order.half_life_us or reading.snapshot.half_life_us
    if not (pooled or signs or in_context or reranker or half_life_us):
        if not question.terms and question.vector is not None:
            return Ranking(*nearest(reading, eligible, question, k, plan))
        if question.terms and question.vector is None:
            return Ranking(*best_by_words(reading.snapshot, eligible, question.terms, k))
    pool = gather(reading, eligible, question, signs, k, plan)
    if not len(pool.layout.nodes):
        return Ranking(pool.layout.nodes, pool.lanes["words"], pool, pool.lanes["words"])
    is_found = np.isfinite(pool.lanes["vectors"]) if "vectors" in pool.lanes else np.zeros(len(pool.layout.nodes), bool)
    for lane in pool.lanes.keys() - {"vectors"}:
        is_found |= pool.lanes[lane] > 0
    if in_context:
        features = find_features(pool)
        fused = _weighed(pool, features)
        # A question may be answered beside its words. Bare keywords ask for the nodes that have them.
        if question.terms and not question.is_keywords:
            is_found |= features.table[features.names.index("words_nearby")] > 0
    else:
        fused = _by_rank(pool) if order.fusion == "rank" else _by_score(pool)
    fused[~is_found] = -np.inf
    # Reciprocal ranks differ by about this much where log-odds differ by 1.
    unit = _RANK_FUSION_K**-2 if order.fusion == "rank" else 1.0
    if reranker is not None:
        _rerank(pool, fused, reranker, unit)
    if half_life_us:
        _prefer_recent(pool, fused, half_life_us, k, unit)
    best = kernels.top_k(fused, k)
    return Ranking(pool.layout.nodes[best], fused[best], pool, fused)


def weight_of(feature: str, pool: Pool) -> float:
    return RANKING[feature]["vectors" not in pool.lanes]


def _weighed(pool: Pool, features: Features) -> Scores:
    column = "vectors" not in pool.lanes
    weights = np.array([RANKING[name][column] for name in features.names], np.float32)
    fused = pool.reading.snapshot.kernels.fusion.weigh(features.table, weights)
    if dated := [row for row, name in enumerate(features.names) if name in ("near_date", "on_date")]:
        pool.for_dates = weights[dated] @ features.table[dated]
    if "state" in pool.lanes:
        fused += _SIGN_WEIGHTS["state"] * pool.lanes["state"]
    # A name that is only mentioned is a word like any other. An entity also brings its aliases and its facts.
    if "entities" in pool.lanes and any(named.identities for named in pool.question.named):
        fused += _SIGN_WEIGHTS["entities"] * pool.lanes["entities"]
    return fused


def _by_score(pool: Pool) -> Scores:
    """Each similarity lane counts by how far a node stands out from the scope in it."""
    signs = [weight * pool.lanes[lane] for lane, weight in _SIGN_WEIGHTS.items() if lane in pool.lanes]
    similar = [pool.standard_words(), *([pool.standard_vectors()] if "vectors" in pool.lanes else [])]
    pool.for_dates = _SIGN_WEIGHTS["dates"] * pool.lanes["dates"] if "dates" in pool.lanes else None
    fused: Scores = np.sum([*similar, *signs], axis=0, dtype=np.float32)
    return fused


def _by_rank(pool: Pool) -> Scores:
    fused = np.zeros(len(pool.layout.nodes), np.float32)
    for lane, scores in pool.lanes.items():
        # Equal scores share a rank.
        ranks = 1 + np.sort(-scores).searchsorted(-scores)
        fused += (np.isfinite(scores) if lane == "vectors" else scores > 0) / (_RANK_FUSION_K + ranks)
    return fused


def _rerank(pool: Pool, fused: Scores, reranker: Reranker, unit: float) -> None:
    """Raise the best scores in place, so that they stay above all that the reranker did not read."""
    reading, question = pool.reading, pool.question
    if not len(best := reading.snapshot.kernels.top_k(fused, _RERANKED)):
        return
    numbers, passages = pool.layout.nodes[best].tolist(), []
    for number, stored in zip(numbers, reading.snapshot.ledger.nodes(numbers), strict=True):
        content = stored.content()
        quote = best_passage(reading, question, number, content.text)
        passages.append(f"{content.speaker}: {quote}" if content.speaker else quote)
    logits = reranker.score(question.text, passages)
    fused[best] += unit * _RERANKER_WEIGHT * (logits - logits.min())


def _prefer_recent(pool: Pool, fused: Scores, half_life_us: int, k: int, unit: float) -> None:
    """Halve the odds of the best candidates for each half-life of their age, in place, and drop the rest."""
    snapshot = pool.reading.snapshot
    if not len(best := snapshot.kernels.top_k(fused, max(k, _AGED))):
        return
    numbers = pool.layout.nodes[best].tolist()
    uses, last_used = np.array(snapshot.uses.of(numbers)).T
    starts = np.maximum([stored.start for stored in snapshot.ledger.nodes(numbers)], last_used)
    # A use makes a memory young again, and each doubling of its uses adds to its half-life.
    ages = np.maximum(pool.question.asked_at - starts, 0) / (half_life_us * (1 + np.log2(1 + uses)))
    scores = fused[best] + unit * math.log(2) * (ages.min() - ages)
    fused[:] = -np.inf
    fused[best] = scores
