"""Fits the weights in read/rank/weights.py on labelled sets, the same for them all, cross-validated by history.

`ranking` prints the ranking's weights and an ablation. `gate` then prints the gate's, and plots its trade-off.
`following` prints those of the signs that a later statement updates an earlier one.
"""

import argparse
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from tuning import cases, following, observing
from tuning.fitting import FOLDS, Ranked, cross_validate, fit_gate, fit_ranking

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.read.evidence.gate import STRICTNESS_RANGE
from worlddb.read.rank.weights import FOLLOWING, GATE, RANKING
from worlddb.surfaces.evaluation.cached import CachedEmbedder
from worlddb.surfaces.evaluation.changes import read_changes
from worlddb.surfaces.evaluation.sets import read_set

INGREDIENTS = {
    "the question's words": "coverage coverage_in_chat every_keyword words_nearby words_before session_words",
    "meaning": "best_passage meaning meaning_in_chat meaning_before meaning_nearby continuity",
    "the world's composed embedding": "meaning meaning_in_chat",
    "neighbouring turns": "words_nearby words_before meaning_before meaning_nearby",
    "the session's words": "session_words",
    "the named speaker": "named_speaker",
    "the assistant's long turns": "lecture lecture_if_you lecture_if_we",
    "the turn's manner": "person has_digit asks answers",
    "a change of subject": "opens_session continuity",
    "dates": "near_date on_date has_date_if_when",
}
LOOKUPS_SHARE = 0.5
GATE_SHARES = {"answerable": 1.0, "name-swapped": 0.1, "adversarial": 0.01, "unrelated": 0.5}
# Among three memories the other signals only repeat these.
SMALL_SIGNALS = ("bias", "cosine", "coverage", "on_date")
# The gate is set to refuse this share of the answerable questions, in percent, in the set where it refuses most.
REFUSED_LARGE, REFUSED_SMALL = 3.8, 15.0


def stored(database, sets):
    """Yield (set, the history's place in it, its world's path) once it is stored."""
    for name, histories in sets.items():
        for place, history in enumerate(histories):
            history.store_in(database.world((name, history.name)))
            yield name, place, (name, history.name)


def tune_ranking(database, sets):
    rows = [defaultdict(list), defaultdict(list)]
    for name, place, path in stored(database, sets):
        history = sets[name][place]
        asked = [(name, each) for each in history.questions if each.answerable]
        asked += [("lookups", each) for each in cases.lookups(history, -(-cases.LOOKUPS_PER_SET // len(sets[name])))]
        for mode, found in enumerate(rows):
            for group, question in asked:
                found[group].append((*observing.features(database, path, question, mode), place % FOLDS))
    names, shares = [*sets, "lookups"], [1.0] * len(sets) + [LOOKUPS_SHARE]
    modes = [[Ranked(*map(np.array, zip(*found[name], strict=True))) for name in names] for found in rows]
    report_ranking(names, shares, modes)


def report_ranking(names, shares, modes):
    everything = np.ones(len(RANKING), bool)
    fitted = [fit_ranking(ranked, shares, everything) for ranked in modes]
    for feature, *weights in zip(RANKING, *fitted, strict=True):
        print(f'    "{feature}": {_rounded(weights)},')
    print("\nCross-validated Hit@10 / Recall@10 / Recall@5 / Recall@1")
    scores = [cross_validate(ranked, shares, everything, start) for ranked, start in zip(modes, fitted, strict=True)]
    for title, by_set in zip(("with vectors", "without"), scores, strict=True):
        print(
            title,
            *(f"| {name} {' / '.join(f'{x:.1f}' for x in each)}" for name, each in zip(names, by_set, strict=True)),
        )
    print("\nChange in cross-validated Recall@10 (for lookups, Recall@1), fitted again without:", *names)
    for ingredient, features in INGREDIENTS.items():
        used = np.array([feature not in features.split() for feature in RANKING])
        without = cross_validate(modes[0], shares, used, fit_ranking(modes[0], shares, used))
        changes = [(a - b)[3 if name == "lookups" else 1] for name, a, b in zip(names, without, scores[0], strict=True)]
        print(f"| {ingredient} |", *(f"{change:+.1f} |" for change in changes))


def tune_gate(database, sets, plot):
    rows = [defaultdict(list), defaultdict(list)]

    def observe(group, path, question, fold):
        for mode, found in enumerate(rows):
            signals = observing.signals(database, path, question, mode)
            is_groundless = signals is None or (mode == 1 and not signals["coverage"])
            found[group].append([fold, is_groundless, *((signals or {}).get(name, 0.0) for name in GATE)])

    for name, place, path in stored(database, sets):
        for question in [*sets[name][place].questions, *cases.name_swapped(sets[name], place)]:
            kind = "answerable" if question.answerable else question.category
            kind = kind if kind in ("answerable", "name-swapped", "adversarial") else "unanswerable"
            observe((name, kind), path, question, place % FOLDS)
    small = [("labelled", cases.small_worlds(histories)) for histories in sets.values()]
    small += [("lookups", cases.small_lookups(histories)) for histories in sets.values()]
    for place, (name, worlds) in enumerate([*small, ("everyday", cases.everyday_worlds())]):
        for number, (messages, question) in enumerate(worlds):
            path, group = ("three", str(place), str(number)), f"three {name}"
            database.world(path).add(messages)
            fold = zlib.crc32(question.history.encode()) % FOLDS
            observe((group, "answerable" if question.answerable else "unrelated"), path, question, fold)
    report_gate([{group: np.array(found[group]) for group in found} for found in rows], plot)


def report_gate(modes, plot):
    columns = []
    for mode, groups in enumerate(modes):
        for is_small in (True, False):
            own = {group: rows for group, rows in groups.items() if group[0].startswith("three") == is_small}
            columns.append(calibrated(own))
            scores = {group: gate_scores(rows, columns[-1]) for group, rows in own.items()}
            held_out = defaultdict(list)
            for fold in range(FOLDS):
                weights = calibrated({group: rows[rows[:, 0] != fold] for group, rows in own.items()})
                for group, rows in own.items():
                    held_out[group].extend(gate_scores(rows[rows[:, 0] == fold], weights) < 0)
            for group, each in scores.items():
                refused = f"{100 * np.mean(each < 0):.1f}%, cross-validated {100 * np.mean(held_out[group]):.1f}%"
                print(("with vectors", "without")[mode], *group, f"({len(each)}) refused:", refused)
            if plot and mode == 0 and not is_small:
                draw(scores, plot)
    for signal, *weights in zip(GATE, *columns, strict=True):
        print(f'    "{signal}": {_rounded(weights)},')


def calibrated(groups):
    """Fit on all but the sets' own unanswerable questions, which are few, and then move the threshold to 0."""
    is_small = any(name.startswith("three") for name, _ in groups)
    used = np.array([signal in SMALL_SIGNALS or not is_small for signal in GATE])
    grounded = {group: rows[rows[:, 1] == 0, 2:] * used for group, rows in groups.items()}
    weights = fit_gate(
        [
            (rows, k == "answerable", GATE_SHARES[k])
            for (_, k), rows in grounded.items()
            if k in GATE_SHARES and len(rows)
        ]
    )
    weights[0] -= min(
        np.percentile(rows @ weights, REFUSED_SMALL if is_small else REFUSED_LARGE)
        for (_, kind), rows in grounded.items()
        if kind == "answerable" and len(rows) >= 20
    )
    return weights


def gate_scores(rows, weights):
    return np.where(rows[:, 1] == 0, rows[:, 2:] @ weights, -np.inf)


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


def tune_following(database, sets):
    changes, found = list(enumerate(read_changes(for_tuning=True))), [[], []]
    sets = {name: histories[:FOLDS] for name, histories in sets.items()}
    for name, place, path in stored(database, sets):
        for mode, case in following.observe(database, path, changes[place :: len(sets[name])]):
            found[mode].append(case)
    for sign, *weights in zip(FOLLOWING, *map(following.fit, found), strict=True):
        print(f'    "{sign}": {_rounded(weights)},')
    return found


def _rounded(weights):
    return tuple(round(float(weight), 2) + 0.0 for weight in weights)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["ranking", "gate", "following"])
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET", help="folders, as `worlddb eval` takes them")
    parser.add_argument("--cache", type=Path, required=True, metavar="FILE", help="as for `worlddb eval`")
    parser.add_argument("--embedder", default=DEFAULT_MODEL)
    parser.add_argument("--plot", type=Path, metavar="PNG", help="where to draw the gate's trade-off")
    arguments = parser.parse_args()
    sets = {folder.resolve().name: read_set(folder) for folder in arguments.sets}
    embedder = CachedEmbedder(arguments.embedder, arguments.cache)
    with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, embedder=embedder, sync=False) as database:
        if arguments.part == "ranking":
            tune_ranking(database, sets)
        elif arguments.part == "following":
            tune_following(database, sets)
        else:
            tune_gate(database, sets, arguments.plot)


if __name__ == "__main__":
    main()
