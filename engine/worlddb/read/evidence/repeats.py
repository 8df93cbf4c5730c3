"""Finds the memories that say the very same as a candidate, so that each run of them takes one line."""

from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals, to_ordinals
from worlddb.index.tags import Tag
from worlddb.read.rank.candidates import Pool
from worlddb.text.timing import DAY_US
from worlddb_ledger import Kind

# Of one text. The oldest of these also counts all that came before it.
_RUNS_SHOWN = 3


class Run(NamedTuple):
    """The same words from the same speaker, with nothing else on the matter in between."""

    first: int
    last: int
    size: int
    first_us: int
    last_us: int


class Repeats(NamedTuple):
    """All that say the same as one candidate, by time."""

    nodes: Ordinals
    starts: Array

    def runs(self, rivals: Array) -> list[Run]:
        """The latest first. `rivals` has the sorted times at which something else was said on the matter."""
        nodes, starts = self
        breaks = np.flatnonzero(rivals.searchsorted(starts[1:]) > rivals.searchsorted(starts[:-1], "right")) + 1
        edges = [0, *breaks[1 - _RUNS_SHOWN :].tolist(), len(nodes)] if len(nodes) else []
        runs = []
        for start, end in zip(edges[-2::-1], edges[:0:-1], strict=True):
            # A few on different days are worth their dates.
            step = 1 if end - start <= _RUNS_SHOWN and starts[end - 1] - starts[start] >= DAY_US else end - start
            for first in reversed(range(start, end, step)):
                last = first + step - 1
                runs.append(Run(int(nodes[first]), int(nodes[last]), step, int(starts[first]), int(starts[last])))
        return runs


def repeats_of(pool: Pool, place: int, period: tuple[int, int]) -> Repeats:
    layout, view = pool.layout, pool.reading.view
    nodes = layout.nodes[layout.traits["gist"] == layout.traits["gist"][place]]
    if layout.scope is not layout:
        # The same text has the same score, which spares a look at the rest of a large scope.
        nodes = np.union1d(nodes, pool.matched[pool.word_sample == pool.lanes["words"][place]])
    nodes = _alike(pool, nodes, layout.traits[place])
    starts = view.columns["starts"].take(nodes)
    order = starts.argsort(kind="stable")
    order = order[(period[0] <= starts[order]) & (starts[order] < period[1])]
    return Repeats(nodes[order], starts[order])


def _alike(pool: Pool, nodes: Ordinals, own: Array) -> Ordinals:
    snapshot = pool.reading.snapshot
    traits = snapshot.view.columns["traits"].take(nodes)
    is_alike = np.logical_and.reduce([traits[name] == own[name] for name in ("gist", "speaker", "voice")])
    homes = np.unique(traits["home"][is_alike]).tolist()
    paths = snapshot.worlds.paths(snapshot.ledger, [*homes, int(own["home"])])
    is_alike &= np.isin(traits["home"], [home for home in homes if paths[home] == paths[int(own["home"])]])
    others = (pool.eligible.bitmap - snapshot.view.tagged(Tag.KIND.of(Kind.EVENT))) | pool.reading.withdrawn.hidden
    alike: Ordinals = nodes[is_alike]
    return alike[~np.isin(alike, to_ordinals(others))] if others else alike
