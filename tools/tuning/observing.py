"""Reads the ranking's features and the gate's signals out of the engine itself."""

import numpy as np

from worlddb.inputs.values import as_optional_moment
from worlddb.read.evidence.gate import judge
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question import LANES, read_questions
from worlddb.read.rank.features import find_features
from worlddb.read.rank.ranking import rank
from worlddb.read.rank.weights import RANKING
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter, Order

CANDIDATES = 100
# With vectors, and as in a store that has none.
MODES = (LANES, tuple(lane for lane in LANES if lane != "vectors"))


def features(database, path, labelled, mode):
    """Return the best candidates' features, a row each, and each one's share of the evidence."""

    def observe(store, ranking):
        matrix, labels = np.zeros((CANDIDATES, len(RANKING)), np.float32), np.zeros(CANDIDATES, np.float32)
        contents = [stored.content() for stored in store.ledger.nodes(ranking.nodes.tolist())]
        places, count = ranking.pool.layout.nodes.searchsorted(ranking.nodes), len(contents)
        found = {name: values[places] for name, values in zip(*find_features(ranking.pool), strict=True)}
        for column, name in enumerate(RANKING):
            matrix[:count, column] = found.get(name, 0)
        labels[:count] = [(each.key in labelled.evidence) / len(set(labelled.evidence)) for each in contents]
        return matrix, labels, np.arange(CANDIDATES) < count

    return ranked(database, path, labelled.question, labelled.asked_at, mode, observe)


def signals(database, path, labelled, mode):
    """Return the gate's signals, which are none if nothing was found at all, and the size of the scope."""

    def observe(_, ranking):
        return judge(ranking.pool, ranking.fused, ranking.nodes, [], 0.5).signals, ranking.pool.eligible.size

    return ranked(database, path, labelled.question, labelled.asked_at, mode, observe)


def ranked(database, path, text, asked, mode, observe):
    def run(store, _):
        authority = Authority(Reading(store.snapshot(), Filter(path)))
        eligible, asked_at = (
            authority.reading.eligible(entities=False),
            as_optional_moment(asked, "asked_at"),
        )
        (question,) = read_questions(authority, eligible, [text], None, MODES[mode], asked_at)
        return observe(store, rank(authority, eligible, question, CANDIDATES, Order(), pooled=True))

    return database._executor.use(run, None)
