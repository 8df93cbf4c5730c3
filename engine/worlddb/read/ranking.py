"""Runs the lanes for one question, and fuses their scores."""

from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Ordinals
from worlddb.read.lanes import EXACT_SCAN_NODES, Scores, nearest, score_vectors, score_words
from worlddb.read.question import Question
from worlddb.read.selection import Eligible, Reading

_CANDIDATES = 100
_SAMPLE = 256


class Ranking(NamedTuple):
    """Nodes, best first. `lanes` holds each lane's own score for them."""

    nodes: Ordinals
    scores: Scores
    lanes: dict[str, Scores]


def rank(reading: Reading, eligible: Eligible, question: Question, k: int, exact: bool = False) -> Ranking:
    kernels, view, nodes = reading.store.kernels, reading.view, eligible.nodes
    if not question.terms:
        if question.vector is None:
            return Ranking(nodes[:0], np.empty(0, np.float32), {})
        found, scores = nearest(kernels, view, nodes, question.vector, k, exact)
        return Ranking(found, scores, {"vectors": scores})
    words, _ = score_words(kernels, view, eligible, question.terms)
    by_words = kernels.top_k(words, k if question.vector is None else max(k, _CANDIDATES))
    by_words = by_words[words[by_words] > 0]
    if question.vector is None:
        return Ranking(nodes[by_words], words[by_words], {"words": words[by_words]})

    word_mean, word_spread = _spread(words)
    if len(nodes) <= EXACT_SCAN_NODES:
        sample = cosines = score_vectors(kernels, view, nodes, question.vector)
    else:
        sample = score_vectors(kernels, view, nodes[:: len(nodes) // _SAMPLE].copy(), question.vector)
        by_meaning, _ = nearest(kernels, view, nodes, question.vector, max(k, _CANDIDATES), exact)
        places = np.union1d(by_words, nodes.searchsorted(by_meaning))
        nodes, words = nodes[places], words[places]
        cosines = score_vectors(kernels, view, nodes, question.vector)
    # Each lane counts by how far a node stands out from the scope in it. A node with no vector stands out by nothing.
    mean, spread = _spread(sample[np.isfinite(sample)])
    has_vector = np.isfinite(cosines)
    fused = (words - word_mean) / word_spread + np.where(has_vector, (cosines - mean) / spread, np.float32(0))
    fused[~has_vector & (words == 0)] = -np.inf
    best = kernels.top_k(fused, k)
    return Ranking(nodes[best], fused[best], {"words": words[best], "vectors": cosines[best]})


def _spread(scores: Scores) -> tuple[float, float]:
    return (float(scores.mean()), float(scores.std()) or 1.0) if len(scores) else (0.0, 1.0)
