"""Fits the weights in read/rank/weights.py on labelled sets, the same for them all, cross-validated by history.

`ranking` prints the ranking's weights and an ablation. `gate` then prints the gate's, and plots its trade-off.
`following` prints those of the signs that a later statement updates an earlier one.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from tuning import cases, following, gate, observing
from tuning.fitting import FOLDS, Ranked, cross_validate, fit_ranking

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.read.rank.weights import FOLLOWING, RANKING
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
            gate.report(gate.observe(database, sets, stored(database, sets)), arguments.plot)


if __name__ == "__main__":
    main()
