"""Candidates as their conversations place them. Nothing here depends on a question, so a scope's is kept."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals, with_rows
from worlddb.index.cache import Slot
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb.read.rank.conversations import Conversations
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb_kernels.turns import PRIOR_NODES, REACH, Turns, Voice

_SAMPLE = 256


class _Loaded(NamedTuple):
    """The vectors of the first `rows` nodes. Later layouts fill the same buffer further."""

    buffer: Array = np.empty((0, 0), np.float32)
    rows: int = 0
    # In float64, so that it does not matter in how many parts they came.
    total: Array = np.zeros(())


class NodeSet:
    """Sorted nodes, with their rows of the columns."""

    def __init__(self, reading: Reading, nodes: Ordinals, bitmap: BitMap, earlier: "NodeSet | None" = None) -> None:
        """An `earlier` set has the first of the nodes."""
        self.nodes, self.bitmap, self._fusion = nodes, bitmap, reading.snapshot.kernels.fusion
        traits = reading.view.columns["traits"].take(nodes[len(earlier.nodes) :] if earlier else nodes)
        self.traits: Array = _concatenated(earlier.traits, traits) if earlier else traits
        self._loaded: _Loaded = earlier._loaded if earlier else _Loaded()
        self._starts: Array | None = None
        self._is_summed = False

    @cached_property
    def has_repeats(self) -> bool:
        gists = np.sort(self.traits["gist"])
        return bool((gists[1:] == gists[:-1]).any())

    def starts(self, view: View) -> Array:
        """When each happened or, if it is undated, when it was recorded."""
        if self._starts is None:
            self._starts = view.columns["starts"].take(self.nodes)
        return self._starts

    def mask(self, members: BitMap) -> Array:
        """Which of the nodes are among those."""
        return self._fusion.among(self.nodes, to_ordinals(members & self.bitmap))

    def vectors(self, space: Space) -> Array:
        """Each node's mean passage, or zeros. The space is not kept, since it holds files open."""
        buffer, rows, total = self._loaded
        if rows < len(self.nodes):
            numbers, counts = space.rows_of(self.nodes[rows:])
            passages = space.vectors.take(numbers).astype(np.float32, copy=False)
            more = self._fusion.mean_passages(passages, np.ascontiguousarray(counts))
            total = total + more.sum(axis=0, dtype=np.float64) if self._is_summed else total
            self._loaded = buffer, *_ = _Loaded(with_rows(buffer, rows, more), len(self.nodes), total)
        return buffer[: len(self.nodes)]


class Layout(NodeSet):
    """Also has the place of each turn in its conversation."""

    def __init__(
        self,
        reading: Reading,
        nodes: Ordinals,
        bitmap: BitMap,
        conversations: Conversations,
        *,
        earlier: "Layout | None" = None,
        scope: "Layout | None" = None,
    ) -> None:
        """For part of a scope, give a sample of the `scope`."""
        super().__init__(reading, nodes, bitmap, earlier)
        self._scope, self._is_summed = scope, scope is None
        known = len(earlier.nodes) if earlier else 0
        lengths = reading.view.columns["lengths"].take(nodes[known:])
        places, stands_for = conversations.places(nodes[known:], self.traits[known:])
        if earlier:
            lengths, places = _concatenated(earlier.turns.lengths, lengths), _concatenated(earlier._places, places)
            stands_for |= earlier.stands_for
        self._places: Array = places
        # For each amendment, the turn whose place it takes.
        self.stands_for: dict[int, int] = stands_for
        self.turns: Turns = self._fusion.arrange(self.traits, lengths, places)

    @property
    def scope(self) -> "Layout":
        return self._scope or self

    def centre(self, space: Space) -> Array:
        """The mean-pooled embedding of the scope."""
        self.scope.vectors(space)
        return (self.scope._loaded.total / (len(self.scope.nodes) + PRIOR_NODES)).astype(np.float32)


# Each with the stride of its sample.
_LAYOUTS = Slot[tuple[int, Layout]]()


def scope_layout(reading: Reading, eligible: Eligible, whole: bool) -> Layout:
    """All of a small scope, or an even sample of a large one. That of an earlier state of the scope is extended."""
    stride = 1 if whole else max(eligible.size // _SAMPLE, 1)
    key, count = (eligible.lineage, reading.view.generation), -(-eligible.size // stride)
    kept_stride, kept = reading.snapshot.caches.get(_LAYOUTS, key) or (0, None)
    earlier = kept if kept and kept_stride == stride and len(kept.nodes) <= count else None
    if earlier and len(earlier.nodes) == count:
        return earlier
    nodes = eligible.nodes if whole else eligible.nodes[::stride].copy()
    bitmap = eligible.bitmap if whole else to_bitmap(nodes)
    layout = Layout(reading, nodes, bitmap, Conversations(reading, eligible.bitmap), earlier=earlier)
    dimensions = reading.snapshot.embedding.record.dimensions or 0
    reading.snapshot.caches.put(_LAYOUTS, key, (stride, layout), count * (5 * dimensions + 160))
    return layout


def partial_layout(
    reading: Reading, eligible: Eligible, seeds: Iterable[Ordinals], widened: Iterable[Ordinals]
) -> Layout:
    """Some nodes of a large scope, with the turns around the `widened` ones."""
    conversations = Conversations(reading, eligible.bitmap)
    wide = to_ordinals(BitMap().union(*map(to_bitmap, widened)))
    traits = reading.view.columns["traits"].take(wide)
    is_turn = traits["voice"] != int(Voice.NONE)
    turns = zip(wide[is_turn].tolist(), traits["home"][is_turn].tolist(), strict=True)
    chosen = BitMap().union(*map(to_bitmap, seeds), *(conversations.around(node, home, REACH) for node, home in turns))
    return Layout(reading, to_ordinals(chosen), chosen, conversations, scope=scope_layout(reading, eligible, False))


def _concatenated(first: Array, second: Array) -> Array:
    """As bytes, since NumPy would copy records a field at a time."""
    return np.frombuffer(first.tobytes() + second.tobytes(), first.dtype)
