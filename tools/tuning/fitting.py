"""Fits the ranking's weights and the gate's, by Newton's method on logistic losses."""

from typing import NamedTuple

import numpy as np

FOLDS = 5
# Evidence should beat a third of the other candidates' weight, not all of it: the first ten matter, not the first.
_RIVALS_SHARE = 1 / 3
_RIDGE = 2e-3


class Ranked(NamedTuple):
    """One set's questions: candidates' features, their shares of the evidence, which exist, and each one's fold."""

    features: np.ndarray
    labels: np.ndarray
    exists: np.ndarray
    folds: np.ndarray

    def where(self, chosen):
        return Ranked(*(part[chosen] for part in self))

    def measures(self, weights):
        """Hit@10, Recall@10, Recall@5 and Recall@1 for each question."""
        found = np.take_along_axis(self.labels, np.where(self.exists, -self.features @ weights, np.inf).argsort(1), 1)
        return np.stack([found[:, :10].any(1), found[:, :10].sum(1), found[:, :5].sum(1), found[:, 0]], 1)


def fit_ranking(sets, shares, used, start=None):
    """`shares` weighs the sets, whatever their sizes. `used` masks the features."""
    features, labels, exists, _ = map(np.concatenate, zip(*sets, strict=True))
    worth = np.concatenate(
        [np.full(len(each.labels), s / len(each.labels)) for each, s in zip(sets, shares, strict=True)]
    )
    rivals = exists & (labels == 0)
    questions, places = np.nonzero(labels * rivals.any(1)[:, None])
    worth = (worth / sum(shares))[questions] * labels[questions, places]
    features = features[:, :, used]
    flat = features.reshape(-1, features.shape[2])
    ridge = 2 * _RIDGE * np.diag(flat[exists.ravel()].var(0) + 1e-3)
    weights = np.zeros(flat.shape[1]) if start is None else start[used]
    for _ in range(12 if start is None else 4):
        scores = (flat @ weights.astype(np.float32)).reshape(labels.shape)
        odds = np.exp(scores - scores.max(1, keepdims=True)) * exists
        total = (odds * rivals).sum(1) + 1e-30
        softmax = odds * rivals / total[:, None]
        mean = np.einsum("qc,qcf->qf", softmax, features)
        miss = 1 / (1 + odds[questions, places] / (_RIVALS_SHARE * total[questions]))
        gaps = features[questions, places] - mean[questions]
        pull = np.bincount(questions, worth * miss, len(labels)).astype(np.float32)
        curvature = (flat.T * (softmax * pull[:, None]).ravel()) @ flat - (mean.T * pull) @ mean
        curvature = curvature + (gaps.T * (worth * miss * (1 - miss))) @ gaps + ridge
        step = np.linalg.solve(curvature, (worth * miss) @ gaps - ridge @ weights)
        weights = weights + step / max(1, np.abs(step).max() / 3)
    full = np.zeros(len(used))
    full[used] = weights
    return full


def cross_validate(sets, shares, used, start):
    """Each set's mean measures, every history scored by weights that were fitted without it."""
    held_out = [[] for _ in sets]
    for fold in range(FOLDS):
        weights = fit_ranking([each.where(each.folds != fold) for each in sets], shares, used, start)
        for measures, each in zip(held_out, sets, strict=True):
            measures.append(each.where(each.folds == fold).measures(weights))
    return [100 * np.concatenate(measures).mean(0) for measures in held_out]


def fit_gate(groups):
    """Each group is (signals, whether they are answerable, the group's share)."""
    signals = np.concatenate([rows for rows, _, _ in groups])
    labels = np.concatenate([np.full(len(rows), float(label)) for rows, label, _ in groups])
    worth = np.concatenate([np.full(len(rows), share / len(rows)) for rows, _, share in groups])
    worth, weights, ridge = worth / worth.sum(), np.zeros(signals.shape[1]), 2e-4 * np.eye(signals.shape[1])
    for _ in range(25):
        chance = 1 / (1 + np.exp(-signals @ weights))
        curvature = (signals.T * (worth * chance * (1 - chance))) @ signals + ridge
        weights -= np.linalg.solve(curvature, signals.T @ (worth * (chance - labels)) + ridge @ weights)
    return weights
