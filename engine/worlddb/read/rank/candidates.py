"""Runs the lanes for one question, and gathers their candidates with each lane's score for every one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_ordinals
from worlddb.read.lanes.exact_lanes import Matches
from worlddb.read.lanes.question import Question
from worlddb.read.lanes.vector_lane import Scores, nearest, score_vectors
from worlddb.read.lanes.word_lane import find_postings, score_words
from worlddb.read.rank.layout import Layout, partial_layout, scope_layout, standardise
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb_kernels import Kernels, Postings

# Up to here every node of a scope is a candidate.
WHOLE_SCOPE_NODES = 2048
CANDIDATES = 100
# Of each lane's best, this many bring the turns around them.
_WIDENED = 24


@dataclass
class Pool:
    """All of a small scope, or each lane's best of a large one."""

    reading: Reading
    eligible: Eligible
    question: Question
    layout: Layout
    # Each lane's own score. A node with no vector has -inf in that lane.
    lanes: dict[str, Scores]
    # The similarity lanes again, in standard deviations above the scope's mean.
    standard: dict[str, Scores]
    # How many eligible nodes hold each of the question's terms.
    frequencies: Array
    postings: list[Postings]

    @cached_property
    def is_topic(self) -> Array:
        """Which terms say what is asked, and not who said it."""
        topic = np.array([term not in self.question.speakers for term in self.question.terms], np.bool_)
        return topic if topic.any() else ~topic

    @cached_property
    def counts(self) -> Array:
        """How often each term is in each node, a row for each term."""
        return self.reading.snapshot.kernels.count_terms(self.postings, self.layout.nodes, len(self.question.terms))

    @cached_property
    def rarity(self) -> Array:
        """Each term's inverse document frequency, or 0 if it only names a speaker."""
        return (inverse_frequency(self.frequencies, len(self.eligible.nodes)) * self.is_topic).astype(np.float32)

    @cached_property
    def by_named_speaker(self) -> Array:
        found = np.zeros(len(self.layout.nodes), np.bool_)
        for turns in self.question.speakers.values():
            found |= np.isin(self.layout.nodes, to_ordinals(turns & self.layout.bitmap))
        return found


def gather(
    reading: Reading, eligible: Eligible, question: Question, signs: dict[str, Matches], k: int, plan: str
) -> Pool:
    kernels, view, nodes, vector = reading.snapshot.kernels, reading.view, eligible.nodes, question.vector
    space = question.space
    postings = find_postings(view, eligible, question.terms) if question.terms else []
    positions, scores, frequencies = score_words(reading, eligible, postings, len(question.terms))
    matched = nodes[positions]
    # Over the whole scope, where the nodes that match nothing score 0.
    mean = float(scores.sum(dtype=np.float64)) / len(nodes)
    variance = float(np.square(scores - mean).sum(dtype=np.float64)) + (len(nodes) - len(scores)) * mean**2
    spread = (variance / len(nodes)) ** 0.5 or 1.0
    if len(nodes) <= WHOLE_SCOPE_NODES:
        layout = scope_layout(reading, eligible, whole=True)
        words = np.zeros(len(nodes), np.float32)
        words[positions] = scores
    else:
        depth = max(k, CANDIDATES)
        best: list[Ordinals] = [matched[kernels.top_k(scores, depth)]]
        if vector is not None:
            best.append(nearest(reading, eligible, question, depth, plan)[0])
        members = (members for lane in signs.values() for members, _ in lane)
        signed = [_best_signed(kernels, matched, scores, each, depth) for each in members]
        layout = partial_layout(reading, eligible, best + signed, [lane[:_WIDENED] for lane in best])
        words = _scores_of(layout.nodes, matched, scores)
    lanes, standard = {"words": words}, {"words": (words - mean) / spread}
    for lane, found in signs.items():
        lanes[lane] = np.zeros_like(words)
        for bearers, weight in found:
            lanes[lane][np.isin(layout.nodes, to_ordinals(bearers & layout.bitmap))] += weight
    if vector is not None and len(space.vectors):
        sample = lanes["vectors"] = score_vectors(kernels, space, layout.nodes, vector)
        if layout.scope is not layout:
            sample = score_vectors(kernels, space, layout.scope.nodes, vector)
        standard["vectors"] = standardise(lanes["vectors"], sample, space.record.metric == "cosine")
    return Pool(reading, eligible, question, layout, lanes, standard, frequencies, postings)


def inverse_frequency(frequencies: Array, total: int) -> Array:
    rarity: Array = np.log1p((total - frequencies + 0.5) / (frequencies + 0.5))
    return rarity


def _best_signed(kernels: Kernels, matched: Ordinals, scores: Scores, members: BitMap, depth: int) -> Ordinals:
    """Of the nodes that bear a sign, those with most of the question's words, and of equals the newest."""
    newest_first = to_ordinals(members)[::-1]
    return newest_first[kernels.top_k(_scores_of(newest_first, matched, scores), depth)]


def _scores_of(nodes: Ordinals, matched: Ordinals, scores: Scores) -> Scores:
    if not len(matched):
        return np.zeros(len(nodes), np.float32)
    places = matched.searchsorted(nodes)
    found: Scores = scores.take(places, mode="clip") * (matched.take(places, mode="clip") == nodes)
    return found
