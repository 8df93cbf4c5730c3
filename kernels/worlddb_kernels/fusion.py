"""The ranking's features and their sum in plain NumPy: the contract, and the twin of `compiled/fusion.py`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels import checks
from worlddb_kernels.arrays import Floats, Integers, Ordinals
from worlddb_kernels.metrics import unit_rows
from worlddb_kernels.turns import (
    LONG_TERMS,
    MANNER_FEATURES,
    MEANING_FEATURES,
    NEIGHBOUR_SHARES,
    PERSON_OFFSET,
    PRIOR_NODES,
    PRIOR_SPREAD,
    REACH,
    WORD_FEATURES,
    Style,
    Turns,
    Voice,
    Wording,
    inverse_frequency,
)

Array = NDArray[Any]


class Fusion:
    """A table has a row for each feature and a column for each candidate. A wrong type or shape raises `ValueError`."""

    def arrange(self, traits: Array, lengths: Floats, places: Integers) -> Turns:
        """`places` has each turn's place in its home's conversation, which no other has, and 0 for the rest."""
        checks.check_turns(traits, lengths, places)
        count, voice, style = len(traits), traits["voice"], traits["style"]
        labels = np.where(voice != Voice.NONE, traits["home"], -1 - np.arange(count))
        _, firsts, which = np.unique(labels, return_index=True, return_inverse=True)
        conversations = firsts.argsort().argsort()[which]
        keys = (conversations << 33) + places
        order = keys.argsort()
        wanted = keys + np.arange(-REACH, REACH + 1)[:, None]
        others = order.take(keys[order].searchsorted(wanted), mode="clip")
        turns = Turns(traits, lengths, conversations, np.where(keys[others] == wanted, others, count), lengths)
        is_peer, asks = voice == Voice.PEER, style & Style.ASKS > 0
        manner = {
            "has_digit": style & Style.HAS_DIGIT > 0,
            "asks": asks & is_peer,
            "opens_session": (places == 0) & (is_peer | (voice == Voice.USER)),
            # Assistants restate what they were told, at length, and would otherwise crowd out the telling.
            "lecture": (voice == Voice.ASSISTANT) * lengths / (lengths + LONG_TERMS),
            "answers": turns.beside(asks, -1) & is_peer,
            "person": traits["person"] / 100,
        }
        return turns._replace(manner=_table(manner, MANNER_FEATURES))

    def word_features(self, turns: Turns, wording: Wording) -> Floats:
        """There is at least one candidate."""
        checks.check_wording(turns, wording)
        counts, rarity, is_topic, frequencies, mean_length, is_keywords = wording
        voice, talks, held = turns.traits["voice"], turns.conversations, counts > 0
        is_peer = voice == Voice.PEER
        parts = rarity[:, None] * _saturated(counts, turns.lengths / mean_length)
        # A reply often leaves out the words of the turn that it answers.
        shared = [
            share * turns.beside(parts, way * step) for step, share in enumerate(NEIGHBOUR_SHARES, 1) for way in (-1, 1)
        ]
        coverage = rarity @ held / max(float(rarity @ (frequencies > 0)), 1e-9)
        lengths = np.bincount(talks, turns.lengths)
        totals = np.array([np.bincount(talks, row) for row in counts[is_topic]]).reshape(-1, len(lengths))
        rarities = inverse_frequency((totals > 0).sum(axis=1), len(lengths))
        by_talk = _of_best(rarities @ _saturated(totals, lengths / max(lengths.mean(), 1)))
        features = {
            "coverage": coverage,
            "every_keyword": held[is_topic].all(axis=0) & is_keywords,
            "coverage_in_chat": coverage * ~is_peer,
            "words_nearby": _of_best(np.maximum.reduce([parts, *shared]).sum(axis=0)),
            "words_before": turns.beside(coverage * (turns.traits["style"] & Style.ASKS > 0), -1),
            "session_words": by_talk[talks] * (is_peer | (voice == Voice.NONE)) * is_peer.any(),
        }
        return _table(features, WORD_FEATURES)

    def mean_passages(self, rows: Floats, counts: Ordinals) -> Floats:
        """Return for each node the unit mean of the directions of its next `counts[node]` rows, or zeros."""
        checks.check_passages(rows, counts)
        if counts.sum() != len(rows):
            raise ValueError(checks.COUNTS_DIFFER)
        vectors = np.zeros((len(counts), rows.shape[1]), np.float32)
        if len(rows):
            firsts = counts.cumsum(dtype=np.int64) - counts
            vectors[counts > 0] = unit_rows(np.add.reduceat(unit_rows(rows), firsts[counts > 0]))
        return vectors

    def centred_cosines(self, vectors: Floats, centre: Floats, query: Floats, turns: Turns) -> Floats:
        """Return two rows: how far each vector points the query's way as seen from the centre, and its cosine with
        the turn before it. A vector of zeros has 0 in both. What a whole scope shares tells no node apart."""
        checks.check_centred(vectors, centre, query, turns)
        directions = (vectors - centre) * vectors.any(axis=1, keepdims=True)
        directions /= np.maximum(np.sqrt(np.vecdot(directions, directions)), 1e-9)[:, None]
        return np.array([directions @ (query - centre), np.vecdot(vectors, turns.beside(vectors.T, -1).T)], np.float32)

    def standardise(self, cosines: Floats, sample: Floats) -> Floats:
        """Return how far each stands out from a scope's `sample`, in standard deviations, or 0 if it is not finite."""
        checks.check_floats(cosines.size, cosines)
        checks.check_floats(sample.size, sample)
        sample = sample[np.isfinite(sample)]
        count = len(sample) + PRIOR_NODES
        mean = float(sample.sum()) / count
        spread = ((float(np.square(sample - mean).sum()) + PRIOR_NODES * PRIOR_SPREAD**2) / count) ** 0.5
        return np.where(np.isfinite(cosines), (cosines - mean) / spread, np.float32(0))

    def meaning_features(self, turns: Turns, best_passage: Floats, meaning: Floats, continuity: Floats) -> Floats:
        """The first two are standardised."""
        checks.check_floats(len(turns.lengths), best_passage, meaning, continuity)
        is_peer, above = turns.traits["voice"] == Voice.PEER, np.maximum(meaning, 0)
        features = {
            "best_passage": best_passage,
            "meaning": meaning,
            "meaning_in_chat": meaning * ~is_peer,
            "meaning_before": turns.beside(above, -1) * is_peer,
            "meaning_nearby": np.append(above, 0)[turns.neighbours].max(axis=0),
            "continuity": continuity,
        }
        return _table(features, MEANING_FEATURES)

    def among(self, nodes: Ordinals, members: Ordinals) -> Array:
        """Return which of the nodes are members. Both are sorted."""
        checks.check_ordinals(nodes, members)
        return np.isin(nodes, members)

    def claims(self, turns: Turns, fused: Floats, is_named: Array, named_weight: float) -> tuple[float, float]:
        """Return how strongly other speakers than the named tell the answer of themselves, and how strongly the rest
        do. `fused` has `named_weight` in it for each turn that `is_named`, and -inf for what was not found."""
        checks.check_claims(turns, fused, is_named)
        if not np.isfinite(unnamed := fused - named_weight * is_named).any():
            return 0.0, 0.0
        claims = np.exp(unnamed - unnamed.max()) * np.square(turns.traits["person"] / 100 + PERSON_OFFSET)
        others = ~is_named & (turns.traits["speaker"] != 0)
        return float(claims[others].sum()), float(claims[~others].sum())

    def weigh(self, table: Floats, weights: Floats) -> Floats:
        """Return each candidate's weighted sum. Other candidates never change its bits."""
        checks.check_table(table, weights)
        fused: Floats = (weights[:, None] * table).sum(axis=0)
        return fused


def _table(features: dict[str, Array], names: tuple[str, ...]) -> Floats:
    return np.array([features[name] for name in names], np.float32)


def _saturated(counts: Array, relative_lengths: Array) -> Array:
    """BM25's term weight, before rarity."""
    weights: Array = counts / (counts + 1.2 * (0.25 + 0.75 * relative_lengths))
    return weights


def _of_best(scores: Array) -> Array:
    return scores / max(float(scores.max()), 1e-9)
