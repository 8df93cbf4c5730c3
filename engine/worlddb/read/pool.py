"""Runs the lanes for one question, and gathers their candidates with each lane's score for every one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.view import to_ordinals
from worlddb.read.lanes import Scores, count_in, nearest, score_vectors, score_words
from worlddb.read.layout import Layout, partial_layout, scope_layout, standardise
from worlddb.read.planner import EXACT_SCAN_NODES
from worlddb.read.question import Question
from worlddb.read.selection import Eligible, Reading
from worlddb.read.signs import Signs
from worlddb_kernels import Kernels

_CANDIDATES = 100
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

    @cached_property
    def is_topic(self) -> Array:
        """Which terms say what is asked, and not who said it."""
        topic = np.array([term not in self.question.speakers for term in self.question.terms], np.bool_)
        return topic if topic.any() else ~topic

    @cached_property
    def counts(self) -> Array:
        """How often each term is in each node, a row for each term."""
        return count_in(self.reading.view, self.question.terms, self.layout.nodes)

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
    reading: Reading, eligible: Eligible, question: Question, signs: dict[str, Signs], k: int, plan: str
) -> Pool:
    kernels, view, nodes, vector = reading.store.kernels, reading.view, eligible.nodes, question.vector
    words, frequencies = np.zeros(len(nodes), np.float32), np.zeros(0, np.int64)
    if question.terms:
        words, frequencies = score_words(kernels, view, eligible, question.terms)
    mean, spread = float(words.mean()), float(words.std()) or 1.0
    if len(nodes) <= EXACT_SCAN_NODES:
        layout = scope_layout(reading, eligible, whole=True)
    else:
        depth = max(k, _CANDIDATES)
        by_words = kernels.top_k(words, depth)
        best: list[Ordinals] = [nodes[by_words[words[by_words] > 0]]]
        if vector is not None:
            best.append(nearest(reading, nodes, vector, depth, plan)[0])
        signed = [_best_signed(kernels, nodes, words, members, depth) for lane in signs.values() for members, _ in lane]
        layout = partial_layout(reading, eligible, best + signed, [lane[:_WIDENED] for lane in best])
        words = words[nodes.searchsorted(layout.nodes)]
    lanes, standard = {"words": words}, {"words": (words - mean) / spread}
    for lane, found in signs.items():
        lanes[lane] = np.zeros_like(words)
        for members, weight in found:
            lanes[lane][np.isin(layout.nodes, to_ordinals(members & layout.bitmap))] += weight
    if vector is not None and len(view.columns["vectors"]):
        sample = lanes["vectors"] = score_vectors(kernels, view, layout.nodes, vector)
        if layout.scope is not layout:
            sample = score_vectors(kernels, view, layout.scope.nodes, vector)
        standard["vectors"] = standardise(lanes["vectors"], sample)
    return Pool(reading, eligible, question, layout, lanes, standard, frequencies)


def inverse_frequency(frequencies: Array, total: int) -> Array:
    rarity: Array = np.log1p((total - frequencies + 0.5) / (frequencies + 0.5))
    return rarity


def _best_signed(kernels: Kernels, nodes: Ordinals, words: Scores, members: BitMap, depth: int) -> Ordinals:
    """Of the nodes that bear a sign, those with most of the question's words, and of equals the newest."""
    newest_first = to_ordinals(members)[::-1]
    return newest_first[kernels.top_k(words[nodes.searchsorted(newest_first)], depth)]
