"""What a world holds: the nodes whose home is inside it, and those that `contains` edges place there."""

from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Array, to_bitmap, to_ordinals
from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb.index.withdrawals import last_of_each
from worlddb_ledger import Kind, contents_of


class _Placed(NamedTuple):
    """What the first `rows` placements bring into a world."""

    rows: int
    worlds: list[int]
    nodes: BitMap
    # An erased node contains nothing, so this holds only for one count of erasures.
    erased: int


_NOTHING_PLACED = _Placed(0, [], BitMap(), 0)


_PLACED = Slot[_Placed]()
# Each with the bitmaps that it was made from, which stay the same objects for as long as it holds.
_GATHERED, _UNERASED = Slot[tuple[list[BitMap], BitMap]](), Slot[tuple[BitMap, int, BitMap]]()


class Scope:
    """Its bitmaps may hold nodes from after `tx`, and stay the same objects until they grow. Never change them."""

    def __init__(self, snapshot: Snapshot, world: int | None, tx: int, outside: tuple[int, ...] = ()) -> None:
        """`outside` are inner worlds to leave out."""
        self._snapshot, self._view, self._world, self._outside = snapshot, snapshot.view, world, outside
        self.key = (world, outside)
        self._placed = None if world is None else self._find_placed(world, self._view.rows_until("placements", tx))
        self.members = self._without_erased(Tag.MEMBER)

    @property
    def structure(self) -> BitMap:
        """The worlds, sessions and bookkeeping nodes inside."""
        return self._without_erased(Tag.STRUCTURE)

    def _without_erased(self, tag: Tag) -> BitMap:
        """Erasure holds at every `known_at`."""
        nodes = self._gather(tag)
        if not self._view.tip.erased or not (count := nodes.intersection_cardinality(erased := self._view.erased())):
            return nodes
        key = (tag, self.key)
        earlier, earlier_count, rest = self._snapshot.caches.get(_UNERASED, key) or (None, 0, None)
        if rest is None or earlier is not nodes or earlier_count != count:
            rest = nodes - erased
            self._snapshot.caches.put(_UNERASED, key, (nodes, count, rest), 2 * len(nodes))
        return rest

    def _gather(self, tag: Tag) -> BitMap:
        if self._world is None:
            return BitMap()
        if self._placed is None and not self._outside:
            return self._view.tagged(tag.of(self._world))
        placed = self._placed or _NOTHING_PLACED._replace(worlds=[self._world])
        inside = [self._view.tagged(tag.of(each)) for each in placed.worlds]
        # What is left out lies inside, and so cannot grow unless that does.
        key, parts = (tag, self.key), [*inside, placed.nodes]
        earlier, nodes = self._snapshot.caches.get(_GATHERED, key) or ([], None)
        if nodes is None or list(map(id, earlier)) != list(map(id, parts)):
            nodes = BitMap.union(*inside, placed.nodes if tag is Tag.MEMBER else BitMap(placed.worlds[1:]))
            nodes -= (outside := BitMap(self._outside)) | self._view.tagged_with_any(tag, outside)
            self._snapshot.caches.put(_GATHERED, key, (parts, nodes), 2 * len(nodes))
        return nodes

    def _find_placed(self, world: int, rows: int) -> _Placed | None:
        if not rows:
            return None
        column = self._view.columns["placements"]
        placed = self._snapshot.caches.get(_PLACED, world)
        if placed is not None and placed.erased != self._view.tip.erased:
            placed = None
        if placed is None or placed.rows != rows:
            if (
                placed is not None
                and placed.rows < rows
                and not self._concerns(placed, column.take(np.arange(placed.rows, rows)))
            ):
                placed = placed._replace(rows=rows)
            else:
                placed = self._follow(world, rows)
            self._snapshot.caches.put(_PLACED, world, placed, 2 * len(placed.nodes))
        return placed if placed.nodes or len(placed.worlds) > 1 else None

    def _concerns(self, placed: _Placed, placements: Array) -> bool:
        return self._inside(placed.worlds, placed.nodes).intersect(to_bitmap(placements["container"]))

    def _follow(self, world: int, rows: int) -> _Placed:
        placements = self._view.columns["placements"].whole()[:rows]
        containers = to_bitmap(placements["container"]) - self._view.erased()
        all_worlds = self._view.tagged(Tag.KIND.of(Kind.WORLD))
        worlds, nodes, followed = [world], BitMap(), BitMap()
        while fresh := (containers & self._inside(worlds, nodes)) - followed:
            followed |= fresh
            theirs = placements[np.isin(placements["container"], to_ordinals(fresh))]
            children = to_bitmap(theirs["child"][theirs["linked"] & last_of_each(theirs["container"], theirs["child"])])
            worlds += (children & all_worlds) - BitMap(worlds)
            nodes |= children - all_worlds
        return _Placed(rows, worlds, nodes, self._view.tip.erased)

    def _inside(self, worlds: list[int], nodes: BitMap) -> BitMap:
        parts = (self._view.tagged(tag.of(world)) for world in worlds for tag in (Tag.MEMBER, Tag.STRUCTURE))
        return BitMap.union(nodes, BitMap(worlds), *parts)


def inner_worlds(view: View, world: int) -> BitMap:
    """The worlds whose home it is, that are not erased."""
    worlds = view.tagged(Tag.STRUCTURE.of(world)) & view.tagged(Tag.KIND.of(Kind.WORLD))
    numbers = to_ordinals(worlds - view.erased())
    return to_bitmap(numbers[view.columns["traits"].take(numbers)["home"] == world])


def names_of_worlds(snapshot: Snapshot, worlds: BitMap) -> list[str]:
    return [each.text for each in contents_of(snapshot.ledger.standing(list(worlds), snapshot.view.tip))]
