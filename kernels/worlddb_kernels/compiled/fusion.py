"""Checks arguments, makes room for results and calls the compiled features."""

import numpy as np

from worlddb_kernels import checks
from worlddb_kernels.arrays import Floats, Integers, Ordinals
from worlddb_kernels.compiled import features
from worlddb_kernels.fusion import Array, Fusion
from worlddb_kernels.turns import MEANING_FEATURES, Turns, Wording


class CompiledFusion(Fusion):
    def arrange(self, traits: Array, lengths: Floats, places: Integers) -> Turns:
        checks.check_turns(traits, lengths, places)
        return Turns(traits, lengths, *features.arrange(traits, lengths, places))

    def word_features(self, turns: Turns, wording: Wording) -> Floats:
        checks.check_wording(turns, wording)
        return features.of_words(turns.traits, turns.lengths, turns.conversations, turns.neighbours, *wording)

    def mean_passages(self, rows: Floats, counts: Ordinals) -> Floats:
        checks.check_passages(rows, counts)
        vectors = np.empty((len(counts), rows.shape[1]), np.float32)
        if not features.mean_passages(rows, counts, vectors):
            raise ValueError(checks.COUNTS_DIFFER)
        return vectors

    def centred_cosines(self, vectors: Floats, centre: Floats, query: Floats, turns: Turns) -> Floats:
        checks.check_centred(vectors, centre, query, turns)
        found = np.empty((2, len(vectors)), np.float32)
        features.centred_cosines(vectors, centre, query - centre, turns.neighbours, found)
        return found

    def standardise(self, cosines: Floats, sample: Floats) -> Floats:
        checks.check_floats(cosines.size, cosines)
        checks.check_floats(sample.size, sample)
        standard = np.empty(len(cosines), np.float32)
        features.standardise(cosines, sample, standard)
        return standard

    def meaning_features(self, turns: Turns, best_passage: Floats, meaning: Floats, continuity: Floats) -> Floats:
        checks.check_floats(len(turns.lengths), best_passage, meaning, continuity)
        table = np.empty((len(MEANING_FEATURES), len(meaning)), np.float32)
        features.of_meaning(turns.traits, turns.neighbours, best_passage, meaning, continuity, table)
        return table

    def among(self, nodes: Ordinals, members: Ordinals) -> Array:
        checks.check_ordinals(nodes, members)
        found = np.empty(len(nodes), np.bool_)
        features.among(nodes, members, found)
        return found

    def claims(self, turns: Turns, fused: Floats, is_named: Array, named_weight: float) -> tuple[float, float]:
        checks.check_claims(turns, fused, is_named)
        return features.claims(turns.traits, fused, is_named, named_weight)

    def weigh(self, table: Floats, weights: Floats) -> Floats:
        checks.check_table(table, weights)
        fused = np.zeros(table.shape[1], np.float32)
        features.weigh(table, weights, fused)
        return fused
