"""Fits the gate's weights and its rule for another speaker, and counts its refusals."""

import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from worlddb.read.evidence.gate import STRICTNESS_RANGE, score_of, weigh
from worlddb.read.rank.weights import GATE

from . import cases, observing
from .fitting import FOLDS, fit_gate

SHARES = {"answerable": 1.0, "name-swapped": 0.1, "misplaced": 0.04, "adversarial": 0.01, "unrelated": 0.5}
# Among three memories the other signals only repeat these.
SMALL_SIGNALS = ("bias", "cosine", "coverage", "on_date")
# Among many, a matching date shows in the lead and the coverage, and its own weight would be noise.
LARGE_SIGNALS = GATE.keys() - {"on_date"}
# The gate is set to refuse this share of the answerable questions, in percent, in the set where it refuses most.
# A pair is for a store with vectors, and one without.
REFUSED_LARGE, REFUSED_SMALL = (4.5, 5.0), 13.0
# The part of the first that the rule for another speaker may take.
REFUSED_FOR_SPEAKER = (2.5, 1.5)
_SET_MIN = 20


class Seen(NamedTuple):
    """One question. `mode` is 0 with vectors, and 1 without."""

    name: str
    kind: str
    mode: int
    fold: int
    signals: dict
    size: int

    @property
    def has_grounds(self):
        return bool(self.signals.get("coverage") or "cosine" in self.signals) and "unknown_subject" not in self.signals

    @property
    def is_small(self):
        return self.name.startswith("three")


def observe(database, sets, stored):
    seen = []

    def ask(name, kind, path, question, fold):
        seen.extend(Seen(name, kind, mode, fold, *observing.signals(database, path, question, mode)) for mode in (0, 1))

    for name, place, path in stored:
        for question in [*sets[name][place].questions, *cases.name_swapped(sets[name], place)]:
            kind = "answerable" if question.answerable else question.category
            ask(name, kind if kind in SHARES else "unanswerable", path, question, place % FOLDS)
    small = [("labelled", cases.small_worlds(histories)) for histories in sets.values()]
    small += [("lookups", cases.small_lookups(histories)) for histories in sets.values()]
    for place, (name, worlds) in enumerate([*small, ("everyday", cases.everyday_worlds())]):
        for number, (messages, question) in enumerate(worlds):
            database.world(path := ("three", str(place), str(number))).add(messages)
            fold = zlib.crc32(question.history.encode()) % FOLDS
            ask(f"three {name}", "answerable" if question.answerable else "unrelated", path, question, fold)
    return seen


def report(seen, plot):
    fitted, by_fold = fit(seen), [fit([each for each in seen if each.fold != fold]) for fold in range(FOLDS)]
    groups = _grouped(seen, lambda each: (each.mode, each.name, each.kind))
    for (mode, *group), own in sorted(groups.items()):
        on_all = 100 * np.mean([score(each, *fitted) < 0 for each in own])
        held_out = 100 * np.mean([score(each, *by_fold[each.fold]) < 0 for each in own])
        refused = f"({len(own)}) refused: {on_all:.1f}%, cross-validated {held_out:.1f}%"
        print(("with vectors", "without")[mode], *group, refused)
    for signal, weights in fitted[0].items():
        print(f'    "{signal}": {tuple(weights)},')
    print("OTHER_SPEAKER_FROM =", tuple(fitted[1]))
    if plot:
        large = {key[1:]: own for key, own in groups.items() if key[0] == 0 and not own[0].is_small}
        draw({group: np.array([score(each, *fitted) for each in own]) for group, own in large.items()}, plot)


def score(seen, weights, limits):
    return score_of(seen.signals, weigh(seen.signals, seen.size, weights), limits) if seen.has_grounds else -np.inf


def fit(seen):
    """The sets' own unanswerable questions are few, and are left out."""
    columns, limits = [], []
    for mode in (0, 1):
        parts = _grouped((each for each in seen if each.mode == mode), lambda each: each.is_small)
        others = [[each.signals.get("other_speaker", 0.0) for each in own] for own in _answerable(parts[False])]
        limits.append(round(max(float(np.percentile(own, 100 - REFUSED_FOR_SPEAKER[mode])) for own in others), 2))
        columns += [_column([each for each in parts[True] if each.has_grounds], SMALL_SIGNALS, REFUSED_SMALL, np.inf)]
        columns += [_column(parts[False], LARGE_SIGNALS, REFUSED_LARGE[mode], limits[-1])]
    return {name: [round(float(w), 2) + 0.0 for w in row] for name, *row in zip(GATE, *columns, strict=True)}, limits


def _column(seen, used, refused, limit):
    """Fit, and then move the threshold to 0."""

    def table(own):
        return np.array([[each.signals.get(name, 0.0) * (name in used) for name in GATE] for each in own])

    def threshold(own):
        is_ruled_out = [not each.has_grounds or each.signals.get("other_speaker", 0) > limit for each in own]
        return np.percentile(np.where(is_ruled_out, -99, table(own) @ weights), refused)

    groups = _grouped((each for each in seen if each.has_grounds and each.kind in SHARES), lambda e: (e.name, e.kind))
    # A handful of questions would count as much as a whole set.
    rows = [(table(own), k == "answerable", SHARES[k]) for (_, k), own in groups.items() if len(own) >= _SET_MIN]
    weights = fit_gate(rows)
    weights[0] -= min(map(threshold, _answerable(seen)))
    return weights


def _answerable(seen):
    groups = _grouped((each for each in seen if each.kind == "answerable"), lambda each: each.name)
    return [own for own in groups.values() if len(own) >= _SET_MIN]


def _grouped(seen, key):
    groups = defaultdict(list)
    for each in seen:
        groups[key(each)].append(each)
    return groups


def draw(scores, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes, strictness = figure.subplots(), np.linspace(0.01, 1, 100)
    colours = {name: f"C{place}" for place, name in enumerate(dict.fromkeys(name for name, _ in scores))}
    for (name, kind), each in sorted(scores.items()):
        refused = [100 * np.mean(each < STRICTNESS_RANGE * (level - 0.5)) for level in strictness]
        style = {"answerable": "-", "adversarial": ":"}.get(kind, "--")
        axes.plot(strictness, refused, style, color=colours[name], label=f"{name}, {kind} ({len(each)})")
    axes.axvline(0.5, color="grey", linewidth=0.6)
    axes.set(xlabel="strictness", ylabel="questions refused, %", xlim=(0, 1), ylim=(0, 100))
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(file, dpi=110, metadata={"Software": None})
