"""Runs the lanes for one question, and fuses their scores."""

from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Ordinals
from worlddb.index.view import to_ordinals
from worlddb.read.authority import Authority
from worlddb.read.lanes import EXACT_SCAN_NODES, Scores, nearest, score_vectors, score_words
from worlddb.read.question import Question
from worlddb.read.selection import Eligible
from worlddb.read.signs import Signs, find_signs

_CANDIDATES = 100
_SAMPLE = 256
# In standard deviations of a similarity lane.
_SIGN_WEIGHTS = {"entities": 2.0, "state": 8.0, "dates": 4.0}


class Ranking(NamedTuple):
    """Nodes, best first. `lanes` holds each lane's own score for them."""

    nodes: Ordinals
    scores: Scores
    lanes: dict[str, Scores]

    def only(self, places: list[int]) -> "Ranking":
        return Ranking(self.nodes[places], self.scores[places], {k: v[places] for k, v in self.lanes.items()})


def rank(authority: Authority, eligible: Eligible, question: Question, k: int, exact: bool = False) -> Ranking:
    reading = authority.reading
    kernels, view, nodes = reading.store.kernels, reading.view, eligible.nodes
    signs = find_signs(authority, eligible, question) if question.text else {}
    if question.vector is not None and not question.terms and not signs:
        nodes, scores = nearest(kernels, view, nodes, question.vector, k, exact)
        return Ranking(nodes, scores, {"vectors": scores})
    words = score_words(kernels, view, eligible, question.terms)[0] if question.terms else np.zeros(len(nodes), "f4")
    if question.vector is None and not signs:
        best = kernels.top_k(words, k)
        best = best[words[best] > 0]
        return Ranking(nodes[best], words[best], {"words": words[best]})

    # Each similarity lane counts by how far a node stands out from the scope in it.
    word_mean, word_spread = _spread(words)
    if len(nodes) > EXACT_SCAN_NODES:
        depth = max(k, _CANDIDATES)
        found = [nodes[kernels.top_k(words, depth)]]
        found += [to_ordinals(members)[-depth:] for lane in signs.values() for members, _ in lane]
        if question.vector is not None:
            found = [*found, nearest(kernels, view, nodes, question.vector, depth, exact)[0]]
        places = nodes.searchsorted(np.unique(np.concatenate(found)))
        nodes, words = nodes[places], words[places]
    lanes = {"words": words} | {lane: _sign_scores(nodes, each) for lane, each in signs.items()}
    fused: Scores = np.zeros_like(words)
    fused += (words - word_mean) / word_spread + sum(_SIGN_WEIGHTS[lane] * lanes[lane] for lane in signs)
    is_found = sum(lanes.values(), np.zeros_like(words)) > 0
    if question.vector is not None:
        sample = lanes["vectors"] = score_vectors(kernels, view, nodes, question.vector)
        if nodes is not eligible.nodes:
            spaced = eligible.nodes[:: len(eligible.nodes) // _SAMPLE].copy()
            sample = score_vectors(kernels, view, spaced, question.vector)
        mean, spread = _spread(sample[np.isfinite(sample)])
        has_vector = np.isfinite(lanes["vectors"])
        fused += np.where(has_vector, (lanes["vectors"] - mean) / spread, np.float32(0))
        is_found |= has_vector
    fused[~is_found] = -np.inf
    best = kernels.top_k(fused, k)
    return Ranking(nodes[best], fused[best], {lane: scores[best] for lane, scores in lanes.items()})


def _sign_scores(nodes: Ordinals, signs: Signs) -> Scores:
    scores = np.zeros(len(nodes), np.float32)
    for members, weight in signs:
        scores[np.isin(nodes, to_ordinals(members))] += weight
    return scores


def _spread(scores: Scores) -> tuple[float, float]:
    return (float(scores.mean()), float(scores.std()) or 1.0) if len(scores) else (0.0, 1.0)
