"""Fits the weights with which a profile follows a statement, and measures profiles and changes on the other changes.

python tools/tune_profile.py HISTORY.jsonl... [--cache vectors.sqlite] [--fit]
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.read.facts.authority import Authority
from worlddb.read.overview.choosing import manner
from worlddb.read.overview.sequels import WEIGHTS, Sequels
from worlddb.read.overview.subjects import find_subject
from worlddb.read.overview.weighing import Scales
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.surfaces.evaluation.cached import CachedEmbedder
from worlddb.surfaces.evaluation.changes import buried, read_changes
from worlddb.surfaces.evaluation.sets import all_nodes

# Of each history's own statements, this many stand for those that nothing updates.
OWN_STATEMENTS = 40


def sequels_in(db, world, speaker):
    authority = Authority(Reading(db._executor._store.snapshot(), Filter((world.path,))))
    statements, scales = find_subject(authority, speaker).statements, Scales(authority.reading)
    return Sequels(authority.reading, scales, statements), scales.weigh(statements)


def examples(db, histories):
    """Yield the signs of a statement's later ones, and which of those is its update, if any is."""
    number_of = db._executor._store.ledger.number_of
    for world, turns in histories:
        sequels, weighed = sequels_in(db, world, turns[0].speaker)
        for node in weighed.nodes[(-weighed.lasting - manner(weighed)).argsort()[:OWN_STATEMENTS]].tolist():
            yield sequels.signs(node)[1], None
    for number, change in enumerate(read_changes(for_tuning=True)):
        world, turns = histories[number % len(histories)]
        for statement, update in buried(world, turns, change, number):
            nodes, table = sequels_in(db, world, turns[0].speaker)[0].signs(number_of(bytes.fromhex(statement)))
            if update is None:
                yield table, None
            else:
                yield from ((table, place) for place in np.flatnonzero(nodes == number_of(bytes.fromhex(update))))


def fit(found):
    """Newton's method, on the choice among the later statements and none."""
    weights = np.zeros(len(WEIGHTS))
    for _ in range(25):
        slope, curve = -0.01 * weights, 0.01 * np.eye(len(weights))
        for table, update in found:
            odds = np.exp(weights @ table)
            mean = table @ (chances := odds / (1 + odds.sum()))
            slope += (0 if update is None else table[:, update]) - mean
            curve += (table * chances) @ table.T - np.outer(mean, mean)
        step = np.linalg.solve(curve, slope)
        weights += step / max(1, np.abs(step).max() / 4)
    return dict(zip(WEIGHTS, weights.round(2).tolist(), strict=True))


def measure(histories):
    outcomes = defaultdict(list)
    for number, change in enumerate(read_changes()):
        world, turns = histories[number % len(histories)]
        who = turns[0].speaker
        for statement, update in buried(world, turns, change, number):
            shown = {each.id: each for each in world.profile(who).evidence}
            if update is None:
                outcomes["no change: the statement is in the profile"].append(statement in shown)
                if statement in shown:
                    outcomes["no change: it is said to be followed"].append(shown[statement].followed_by is not None)
                continue
            outcomes["the update is in the profile"].append(update in shown)
            outcomes["the outdated statement is there alone"].append(statement in shown and update not in shown)
            changes = world.changes_since(turns[len(turns) // 2].at, who)
            outcomes["the update is among the changes"].append(update in {each.id for each in changes.evidence})
    for name, each in outcomes.items():
        print(f"{sum(each):>4} of {len(each):<4} {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="+", type=Path)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--fit", action="store_true")
    given = parser.parse_args()
    embedder = CachedEmbedder(DEFAULT_MODEL, given.cache) if given.cache else DEFAULT_MODEL
    with tempfile.TemporaryDirectory() as folder, worlddb.open(Path(folder, "s"), embedder=embedder, sync=False) as db:
        worlds = [db.world(f"h{number}") for number in range(len(given.histories))]
        for world, file in zip(worlds, given.histories, strict=True):
            world.import_file(file, format="json")
        histories = [(world, all_nodes(world)) for world in worlds]
        if given.fit:
            print(fit(list(examples(db, histories))))
        else:
            measure(histories)


if __name__ == "__main__":
    main()
