"""Fits the signs that a later statement updates an earlier one, on the half of the changes that is for tuning."""

import numpy as np

from worlddb.read.evidence.later import find_signs
from worlddb.read.rank.weights import FOLLOWING
from worlddb.surfaces.evaluation.changes import buried, read_changes
from worlddb.surfaces.evaluation.sets import all_nodes
from worlddb_ledger import FOREVER

from . import observing

_RIDGE = 0.01
# No update in the set asks anything or shares its statement's session, as real ones do. A fit would rule those out.
NOT_FITTED = {"asks": -1.0, "same_session": -1.5}


def observe(database, path, changes):
    """Yield for each mode and case the later statements' signs, and the update's place among them or -1.

    Each change is also told in a world of its own, so that the weights hold where there is little else.
    """
    world = database.world(path)
    turns = all_nodes(world)
    for number, change in changes:
        alone = database.world(("alone", *path, str(number)))
        for place, own in ((path, world), (alone.path, alone)):
            if own is alone:
                others = read_changes(for_tuning=True)
                others = [others[(number + 7 * n) % len(others)] for n in range(1, 5)]
                told = [(each.statement, 0) for each in others[:3]] + [(each.update, -1) for each in others[1:]]
                who = {"speaker": turns[0].speaker, "role": turns[0].role}
                alone.add([who | {"content": text, "at": turns[at].at} for text, at in told])
            for statement, update in buried(own, turns, change, number):
                for mode in range(len(observing.MODES)):
                    yield (
                        mode,
                        _signs(
                            database,
                            tuple(place.split("/")) if isinstance(place, str) else place,
                            change,
                            statement,
                            update,
                            mode,
                        ),
                    )


def _signs(database, path, change, statement, update, mode):
    def read(store, ranking):
        first, later = (each and store.ledger.number_of(bytes.fromhex(each)) for each in (statement, update))
        nodes, table = find_signs(ranking.pool, first, FOREVER)
        return table.T, nodes.tolist().index(later) if later in nodes.tolist() else -1

    return observing.ranked(database, path, change.question, None, mode, read)


def fit(cases, used=None):
    """By Newton's method on a softmax over a case's candidates and the chance that none is the update."""
    full = np.array([NOT_FITTED.get(sign, 0.0) for sign in FOLLOWING])
    used = (full == 0) & (True if used is None else used)
    weights, ridge = np.zeros(used.sum()), _RIDGE * np.eye(used.sum())
    for _ in range(30):
        slope, curvature = ridge @ weights, ridge.copy()
        for table, place in cases:
            signs = table[:, used].astype(np.float64)
            odds = np.exp(signs @ weights + table @ full)
            chances = odds / (1 + odds.sum())
            mean = chances @ signs
            slope += mean - (signs[place] if place >= 0 else 0)
            curvature += (signs.T * chances) @ signs - np.outer(mean, mean)
        step = np.linalg.solve(curvature, slope)
        weights -= step / max(1, np.abs(step).max() / 4)
    full[used] = weights
    return full
