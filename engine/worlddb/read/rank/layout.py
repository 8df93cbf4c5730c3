"""Candidates as their conversations place them. Nothing here depends on a question, so a small scope's is kept."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.cache import Slot
from worlddb.index.traits import Voice
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb.read.rank.conversations import Conversations
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb_kernels import unit_rows

# How many turns on each side are a turn's context.
REACH = 4

_SAMPLE = 256
# A scope's own statistics count as much as the defaults once it has this many nodes.
_PRIOR_NODES = 10
_PRIOR_SPREAD = 0.1


class Layout:
    """`nodes` is sorted. A node that is not a turn is a conversation by itself."""

    def __init__(
        self, view: View, nodes: Ordinals, conversations: Conversations, scope: "Layout | None" = None
    ) -> None:
        """For part of a scope, give a sample of the `scope`."""
        self.nodes, self._scope = nodes, scope
        self.traits, self.times, self.lengths = (view.columns[n].take(nodes) for n in ("traits", "times", "lengths"))
        self.is_turn = self.traits["voice"] != Voice.NONE
        self.places, self.stands_for = conversations.places(nodes, self.traits["home"], self.is_turn)
        self._vectors: Array = np.empty((0, 0), np.float32)

    @property
    def scope(self) -> "Layout":
        return self._scope or self

    @cached_property
    def bitmap(self) -> BitMap:
        return to_bitmap(self.nodes)

    @cached_property
    def conversations(self) -> NDArray[np.int64]:
        """Each node's conversation, numbered from 0."""
        return np.unique(np.where(self.is_turn, self.traits["home"], self.nodes), return_inverse=True)[1]

    def beside(self, values: Array, step: int) -> Array:
        """Return, along the last axis, the value of the turn `step` later, or 0 where there is none."""
        others, exists = self._neighbours
        shifted: Array = values.take(others[step + REACH], axis=-1) * exists[step + REACH]
        return shifted

    def around(self, values: Array) -> Array:
        """Return the largest of some non-negative values within `REACH` turns."""
        others, exists = self._neighbours
        largest: Array = (values[others] * exists).max(axis=0)
        return largest

    @cached_property
    def directions(self) -> Array:
        """Each node's vector less the scope's mean, at length 1. What a whole scope shares tells no node apart."""
        vectors = self._vectors
        return _unit((vectors - self.scope.centre) * vectors.any(axis=1, keepdims=True))

    @cached_property
    def centre(self) -> Array:
        """The mean-pooled embedding of the scope."""
        centre: Array = self._vectors.sum(axis=0) / np.float32(len(self.nodes) + _PRIOR_NODES)
        return centre

    @cached_property
    def continuity(self) -> Array:
        """Each turn's cosine with the one before it."""
        others, exists = self._neighbours
        cosines: Array = np.vecdot(self._vectors, self._vectors[others[REACH - 1]]) * exists[REACH - 1]
        return cosines

    @cached_property
    def _neighbours(self) -> tuple[Array, Array]:
        keys = (self.conversations << 33) + self.places
        order = keys.argsort()
        wanted = keys + np.arange(-REACH, REACH + 1)[:, None]
        others = order.take(keys[order].searchsorted(wanted), mode="clip")
        return others, keys[others] == wanted

    def load_vectors(self, space: Space) -> None:
        """Comes before `directions`, `centre` and `continuity`. The space is not kept, since it holds files open."""
        for layout in (self, self.scope):
            if not len(layout._vectors):
                layout._vectors = layout._mean_passages(space)

    def _mean_passages(self, space: Space) -> Array:
        """Zeros for a node that has no vector."""
        numbers, counts = space.rows_of(self.nodes)
        rows, counts = unit_rows(space.vectors.take(numbers)), counts.astype(np.int64)
        if (counts == 1).all():
            return rows
        vectors = np.zeros((len(counts), rows.shape[1]), np.float32)
        if len(rows):
            vectors[counts > 0] = unit_rows(np.add.reduceat(rows, (counts.cumsum() - counts)[counts > 0]))
        return vectors


_LAYOUTS = Slot[tuple[Eligible, Layout]]()


def scope_layout(reading: Reading, eligible: Eligible, whole: bool) -> Layout:
    """All of a small scope, or an even sample of a large one."""
    key, view = (id(eligible), reading.view.generation), reading.view
    _, layout = reading.snapshot.caches.get(_LAYOUTS, key) or (None, None)
    if layout is None:
        nodes = eligible.nodes if whole else eligible.nodes[:: max(len(eligible.nodes) // _SAMPLE, 1)].copy()
        layout = Layout(view, nodes, Conversations(reading, eligible.bitmap))
        dimensions = reading.snapshot.embedding.record.dimensions or 0
        # The set is kept beside it, so that its id cannot pass to another.
        size_bytes = len(nodes) * (8 * dimensions + 160) + 10 * len(eligible.nodes)
        reading.snapshot.caches.put(_LAYOUTS, key, (eligible, layout), size_bytes)
    return layout


def partial_layout(
    reading: Reading, eligible: Eligible, seeds: Iterable[Ordinals], widened: Iterable[Ordinals]
) -> Layout:
    """Some nodes of a large scope, with the turns around the `widened` ones."""
    view, conversations = reading.view, Conversations(reading, eligible.bitmap)
    wide = to_ordinals(BitMap().union(*map(to_bitmap, widened)))
    traits = view.columns["traits"].take(wide)
    turns = zip(
        wide[traits["voice"] != Voice.NONE].tolist(),
        traits["home"][traits["voice"] != Voice.NONE].tolist(),
        strict=True,
    )
    chosen = BitMap().union(*map(to_bitmap, seeds), *(conversations.around(node, home, REACH) for node, home in turns))
    return Layout(view, to_ordinals(chosen), conversations, scope_layout(reading, eligible, whole=False))


def standardise(scores: Array, sample: Array, are_cosines: bool = True) -> Array:
    """Return how far each score stands out from a scope's, in standard deviations. No score stands out by nothing."""
    sample = sample[np.isfinite(sample)]
    if not are_cosines:
        # They have no usual size, so the scope is all that there is to go by.
        sample = sample.astype(np.float64) if len(sample) else np.zeros(1)
        return np.where(np.isfinite(scores), (scores - sample.mean()) / (sample.std() or 1), 0).astype(np.float32)
    count = len(sample) + _PRIOR_NODES
    mean = float(sample.sum()) / count
    spread = ((float(np.square(sample - mean).sum()) + _PRIOR_NODES * _PRIOR_SPREAD**2) / count) ** 0.5
    return np.where(np.isfinite(scores), (scores - mean) / spread, np.float32(0))


def _unit(rows: Array) -> Array:
    rows /= np.maximum(np.sqrt(np.vecdot(rows, rows)), 1e-9)[:, None]
    return rows
