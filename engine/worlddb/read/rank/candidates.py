"""Runs the lanes for one question, and gathers their candidates with each lane's score for every one."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_ordinals
from worlddb.read.lanes.exact_lanes import ExactMatches
from worlddb.read.lanes.question import Question
from worlddb.read.lanes.vector_lane import Scores, nearest
from worlddb.read.lanes.word_lane import find_postings, score_words
from worlddb.read.rank.layout import Layout, partial_layout, scope_layout
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb_kernels import Kernels, Postings

# Up to here every node of a scope is a candidate.
WHOLE_SCOPE_NODES = 2048
CANDIDATES = 100
# Of each lane's best, this many bring the turns around them.
_WIDENED = 24
# Of the best BM25 score.
_STRONG_SHARE = 0.5


@dataclass
class Pool:
    """All of a small scope, or each lane's best of a large one."""

    reading: Reading
    eligible: Eligible
    question: Question
    layout: Layout
    # Each lane's own score. A node with no vector has -inf in that lane.
    lanes: dict[str, Scores]
    # The scores of all the scope's nodes that have a term, and the vector lane's for a sample of the scope.
    word_sample: Scores
    vector_sample: Scores
    # How many eligible nodes hold each of the question's terms.
    frequencies: Array
    postings: Postings
    # The nodes that `word_sample` has the scores of.
    matched: Ordinals
    # What a date adds to each fused score, once they are fused.
    for_dates: Scores | None = None

    def standard_words(self) -> Scores:
        """In standard deviations above the mean of the scope, where the nodes that match nothing score 0."""
        scores, size = self.word_sample, self.eligible.size
        mean = float(scores.sum(dtype=np.float64)) / size
        variance = float(np.square(scores - mean).sum(dtype=np.float64)) + (size - len(scores)) * mean**2
        return (self.lanes["words"] - mean) / ((variance / size) ** 0.5 or 1.0)

    def standard_vectors(self) -> Scores:
        """Likewise. A node with no vector stands out by nothing."""
        scores, sample = self.lanes["vectors"], self.vector_sample
        if self.question.space.record.metric == "cosine":
            return self.reading.snapshot.kernels.fusion.standardise(scores, sample)
        # Other scores have no usual size, so the scope is all that there is to go by.
        known = sample[np.isfinite(sample)].astype(np.float64) if np.isfinite(sample).any() else np.zeros(1)
        return np.where(np.isfinite(scores), (scores - known.mean()) / (known.std() or 1), 0).astype(np.float32)

    @cached_property
    def is_topic(self) -> Array:
        """Which terms say what is asked, and not who said it."""
        topic = [term not in self.question.speakers for term in self.question.terms]
        return np.array(topic if any(topic) else [True] * len(topic), np.bool_)

    @cached_property
    def counts(self) -> Array:
        """How often each term is in each node, a row for each term."""
        return self.reading.snapshot.kernels.count_terms(self.postings, self.layout.nodes)

    @cached_property
    def rarity(self) -> Array:
        """Each term's inverse document frequency, or 0 if it only names a speaker."""
        size, terms = self.eligible.size, zip(self.frequencies.tolist(), self.is_topic.tolist(), strict=True)
        return np.array([is_topic * math.log1p((size - n + 0.5) / (n + 0.5)) for n, is_topic in terms], np.float32)

    @cached_property
    def by_named_speaker(self) -> Array:
        return self.layout.mask(
            BitMap().union(*(turns & self.layout.bitmap for turns in self.question.speakers.values()))
        )


def gather(
    reading: Reading, eligible: Eligible, question: Question, signs: dict[str, ExactMatches], k: int, plan: str
) -> Pool:
    kernels, nodes, vector = reading.snapshot.kernels, eligible.nodes, question.vector
    space = question.space
    postings = find_postings(reading.snapshot, nodes, question.terms)
    positions, scores, frequencies = score_words(reading.snapshot, eligible, postings)
    matched = nodes.take(positions)
    if len(nodes) <= WHOLE_SCOPE_NODES:
        layout = scope_layout(reading, eligible, whole=True)
        words = np.zeros(len(nodes), np.float32)
        words.put(positions, scores)
    else:
        depth = max(k, CANDIDATES)
        best: list[Ordinals] = [matched[kernels.top_k(scores, depth)]]
        if vector is not None:
            best.append(nearest(reading, eligible, question, depth, plan)[0])
        members = (members for lane in signs.values() for members, _ in lane)
        signed = [_best_signed(kernels, matched, scores, each, depth) for each in members]
        signed += _past_repeats(reading, question, matched, scores, best[0], depth)
        layout = partial_layout(reading, eligible, best + signed, [lane[:_WIDENED] for lane in best])
        words = _scores_of(layout.nodes, matched, scores)
    lanes, sample = {"words": words}, words[:0]
    for lane, found in signs.items():
        lanes[lane] = reduce(np.add, (layout.mask(bearers) * np.float32(weight) for bearers, weight in found))
    if vector is not None and len(space.vectors):
        sample = lanes["vectors"] = space.scores(kernels, layout.nodes, vector)
        if layout.scope is not layout:
            sample = space.scores(kernels, layout.scope.nodes, vector)
    return Pool(reading, eligible, question, layout, lanes, scores, sample, frequencies, postings, matched)


def _past_repeats(
    reading: Reading, question: Question, matched: Ordinals, scores: Scores, best: Ordinals, depth: int
) -> list[Ordinals]:
    """Of many equal matches, the lanes keep the oldest. Add one of each text, from the time that is asked for."""
    columns, timing = reading.view.columns, question.timing
    is_crowded = len(best) == depth and 2 * len(np.unique(columns["traits"].take(np.sort(best))["gist"])) < depth
    if len(best) < depth or not (is_crowded or timing.order or timing.period):
        return []
    is_strong = scores >= _STRONG_SHARE * scores.max()
    strong, scores = matched[is_strong], scores[is_strong]
    starts = columns["starts"].take(strong)
    order = starts.argsort(kind="stable")
    if timing.period:
        order = order[(timing.period[0] <= starts[order]) & (starts[order] < timing.period[1])]
    order = order if timing.order == "first" else order[::-1]
    distinct = order[np.sort(np.unique(columns["traits"].take(strong)["gist"][order], return_index=True)[1])]
    return [strong[distinct[:depth]], strong[distinct[reading.snapshot.kernels.top_k(scores[distinct], depth)]]]


def _best_signed(kernels: Kernels, matched: Ordinals, scores: Scores, members: BitMap, depth: int) -> Ordinals:
    """Of the nodes that bear a sign, those with most of the question's words, and of equals the newest."""
    nodes = to_ordinals(members)
    return nodes[::-1][kernels.top_k(_scores_of(nodes, matched, scores)[::-1].copy(), depth)]


def _scores_of(nodes: Ordinals, matched: Ordinals, scores: Scores) -> Scores:
    """The shorter list is looked up in the longer."""
    found = np.zeros(len(nodes), np.float32)
    if len(matched) > len(nodes):
        places = matched.searchsorted(nodes)
        found = scores.take(places, mode="clip") * (matched.take(places, mode="clip") == nodes)
    elif len(matched):
        places = nodes.searchsorted(matched)
        shared = nodes.take(places, mode="clip") == matched
        found[places[shared]] = scores[shared]
    return found
