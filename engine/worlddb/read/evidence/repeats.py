"""Finds the memories that say the very same as a candidate, so that each run of them takes one line."""

from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.read.rank.candidates import Pool
from worlddb_ledger import DAY_US, Kind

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

    def runs(self, matter: Array) -> list[Run]:
        """The latest first. `matter` has the sorted times of all that was said on the matter, these too; or none."""
        nodes, starts = self
        breaks = np.flatnonzero(matter.searchsorted(starts[1:]) > matter.searchsorted(starts[:-1], "right")) + 1
        edges = [0, *breaks[1 - _RUNS_SHOWN :].tolist(), len(nodes)] if len(nodes) else []
        runs = []
        for start, end in zip(edges[-2::-1], edges[:0:-1], strict=True):
            # A few on different days are worth their dates.
            step = 1 if end - start <= _RUNS_SHOWN and starts[end - 1] - starts[start] >= DAY_US else end - start
            for first in reversed(range(start, end, step)):
                last = first + step - 1
                runs.append(Run(int(nodes[first]), int(nodes[last]), step, int(starts[first]), int(starts[last])))
        return runs


def keys_of(pool: Pool, traits: Array) -> Array:
    """A number for each node, which is the same where text, speaker and world are."""
    snapshot, (homes, which) = pool.reading.snapshot, np.unique(traits["home"], return_inverse=True)
    paths = snapshot.worlds.paths(snapshot.ledger, homes.tolist()).values()
    worlds = np.array([hash(path) for path in paths], np.int64).view(np.uint64)
    keys: Array = traits["gist"] ^ (traits["speaker"] << np.uint64(1)) ^ traits["voice"] ^ worlds[which]
    return keys


def find_repeats(pool: Pool, places: Array, period: tuple[int, int]) -> dict[int, Repeats]:
    """Return those of each of these candidates within the period, in one pass."""
    layout, view = pool.layout, pool.reading.view
    if not len(places):
        return {}
    nodes, traits, own = layout.nodes, layout.traits, layout.traits[places]
    if layout.scope is not layout:
        # The same text has the same words, which mostly spares a look at the rest of a large scope.
        nodes = pool.matched if pool.lanes["words"][places].all() else pool.eligible.nodes
        traits = view.columns["traits"].take(nodes)
    gists = np.sort(own["gist"])
    is_alike = gists.take(gists.searchsorted(traits["gist"]), mode="clip") == traits["gist"]
    nodes, traits = nodes[is_alike], traits[is_alike]
    others = to_bitmap(nodes) - (view.tagged(Tag.KIND.of(Kind.EVENT)) - pool.reading.withdrawn.hidden)
    starts = view.columns["starts"].take(nodes)
    kept = (period[0] <= starts) & (starts < period[1]) & ~np.isin(nodes, to_ordinals(others))
    nodes, starts, keys = nodes[kept], starts[kept], keys_of(pool, traits[kept])
    order = np.lexsort((starts, keys))
    bounds = (keys[order].searchsorted(keys_of(pool, own), side).tolist() for side in ("left", "right"))
    rows = (order[first:end] for first, end in zip(*bounds, strict=True))
    return {place: Repeats(nodes[each], starts[each]) for place, each in zip(places.tolist(), rows, strict=True)}
