"""The first step of every read: which nodes it may return. Every lane then ranks inside that set."""

from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap

from worlddb.index.arrays import Ordinals
from worlddb.index.tags import Tag
from worlddb.index.view import View, to_bitmap, to_ordinals
from worlddb.read.where import parse_where
from worlddb.requests import Filter
from worlddb.store import Store
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.moments import Moment
from worlddb_ledger.records import Tip
from worlddb_ledger.worlds import Place


class Eligible:
    """A set of nodes, with what lanes derive from it. It is cached for as long as its scope gains no member."""

    def __init__(self, bitmap: BitMap, scope: BitMap) -> None:
        self.bitmap, self.scope = bitmap, scope
        self._lengths: tuple[NDArray[np.float32], float] | None = None

    @cached_property
    def nodes(self) -> Ordinals:
        return to_ordinals(self.bitmap)

    def lengths(self, view: View) -> tuple[NDArray[np.float32], float]:
        """Each node's length in terms, and their mean."""
        if self._lengths is None:
            lengths = view.columns["lengths"].take(self.nodes)
            self._lengths = lengths, float(lengths.mean(dtype=np.float64)) or 1.0
        return self._lengths


class Reading:
    """One read's fixed point of view: a world, a view of the projections, and a moment on each time axis."""

    def __init__(self, store: Store, wanted: Filter) -> None:
        self.store, self.filter = store, wanted
        self._condition = None if wanted.where is None else parse_where(wanted.where)
        self.view = store.view()
        self.known = _known_tip(store, self.view.tip, wanted.known_at)
        self.world: Place | None = store.worlds.find(store.ledger, wanted.world, self.known.node_count)

    @cached_property
    def scope(self) -> BitMap:
        """All that is inside the world, whenever it was learnt. Never change it."""
        return BitMap() if self.world is None else self.view.tagged(Tag.MEMBER.of(self.world.number))

    def sees(self, number: int) -> bool:
        return number < self.known.node_count and number in self.scope

    def eligible(self) -> Eligible:
        wanted = self.filter
        cutoff = self.known.node_count if wanted.known_at is not None else None
        where = None if wanted.where is None else msgspec.json.encode(wanted.where)
        key = (wanted.world, cutoff, where, wanted.valid_at, wanted.type, wanted.session)
        eligible: Eligible | None = self.store.selections.get(key)
        if eligible is None or eligible.scope is not self.scope:
            eligible = Eligible(self._narrowed(), self.scope)
            self.store.selections.put(key, eligible, 10 * len(eligible.bitmap) + len(where or b""))
        return eligible

    def _narrowed(self) -> BitMap:
        wanted, view, nodes = self.filter, self.view, self.scope
        if self.known.node_count < view.tip.node_count:
            nodes = nodes & BitMap(range(self.known.node_count))
        if wanted.type is not None:
            nodes = nodes & view.tagged(Tag.TYPE.named(wanted.type))
        if wanted.session is not None:
            nodes = nodes & view.tagged(Tag.SESSION.named(wanted.session))
        if self._condition is not None:
            nodes = self._condition(view, nodes)
        if wanted.valid_at is not None:
            numbers = to_ordinals(nodes)
            nodes = to_bitmap(numbers[view.columns["times"].take(numbers) <= wanted.valid_at.us])
        return nodes


def _known_tip(store: Store, latest: Tip, known_at: int | Moment | None) -> Tip:
    if known_at is None:
        return latest
    if isinstance(known_at, Moment):
        return store.ledger.tip_at(known_at.us, latest.tx)
    if known_at > latest.tx:
        raise InvalidInput(f"known_at is tx {known_at}, and the last commit is {latest.tx}. Use a past tx, or a time.")
    return store.ledger.tip(known_at)
