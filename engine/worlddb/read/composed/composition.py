"""The composed embeddings inside a world: finds what differs from the last read's, and pools those paths again."""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter

import numpy as np
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb.index.withdrawals import last_of_each
from worlddb.read.composed.pooling import Group, Pooler
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger import Kind

# A larger composition would drive all else out of the cache, so it is not kept.
KEPT_BYTES_MAX = 80 << 20

_ENTRY_BYTES = 256
_NOTHING = BitMap()


@dataclass(frozen=True, slots=True)
class Composition:
    """Never changed, its bitmaps and arrays included, so reads share it with no lock."""

    # The memories that count.
    leaves: BitMap = field(default_factory=BitMap)
    # The worlds and sessions.
    places: BitMap = field(default_factory=BitMap)
    # Those, and the memories that contain others. `vectors` has a row for each, zero if nothing in it has a vector.
    parents: BitMap = field(default_factory=BitMap)
    vectors: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))
    # Leaves and parents, by their home.
    by_home: dict[int, BitMap] = field(default_factory=dict)
    # What the first `placements` rows of that column put in each parent.
    placed: dict[int, BitMap] = field(default_factory=dict)
    placements: int = 0


# The second has how many placements it was made from, those in force, and their containers.
_COMPOSED, _CONTAINED = Slot[Composition](), Slot[tuple[int, Array, BitMap]]()


def compose(reading: Reading, space: Space, temperature: float | None) -> Composition:
    """Return the composition of just what the read may see. The space must have vectors."""
    view, cache = reading.view, reading.snapshot.caches
    # Any earlier composition is a sound start. The past has its own only so that it does not displace the present.
    key = (space.record, reading.filter.world, temperature, reading.filter.known_at is None)
    earlier = cache.get(_COMPOSED, key) or Composition()
    # A forgotten node no longer tells which home it has left.
    if reading.snapshot.ledger.forgotten().intersect(earlier.leaves | earlier.parents):
        earlier = Composition()
    members = reading.known_only(reading.scope.members)
    leaves = members - reading.withdrawn.hidden - view.tagged(Tag.KIND.of(Kind.ENTITY))
    structure = reading.known_only(reading.scope.structure)
    places = BitMap.union(*(structure & view.tagged(Tag.KIND.of(kind)) for kind in (Kind.WORLD, Kind.SESSION)))
    placements = view.rows_until("placements", reading.known.tx)
    placed = _placed(reading, earlier, placements, members | places)
    parents = places | BitMap(placed)

    changed = (leaves ^ earlier.leaves) | (parents ^ earlier.parents)
    if placed is not earlier.placed:
        changed |= BitMap(each for each in {*placed, *earlier.placed} if placed.get(each) != earlier.placed.get(each))
    by_home, vectors = earlier.by_home, earlier.vectors
    if changed:
        by_home = _regrouped(view, by_home, changed, leaves | parents)
        vectors = _carried_over(space, earlier, parents)
    composition = Composition(leaves, places, parents, vectors, by_home, placed, placements)
    if changed:
        _pool_again(reading, space, composition, _above(view, composition, changed), temperature)
    size = vectors.nbytes + 4 * len(leaves) + _ENTRY_BYTES * (len(by_home) + len(placed))
    if size <= KEPT_BYTES_MAX:
        cache.put(_COMPOSED, key, composition, size)
    return composition


def compose_again(snapshot: Snapshot) -> None:
    """Bring the compositions that were read lately up to date, so that the next read finds nothing to pool."""
    for record, world, temperature, is_present in snapshot.caches.keys(_COMPOSED):
        if is_present and (space := snapshot.view.spaces.by_name.get(record.name)) and len(space.vectors):
            compose(Reading(snapshot, Filter(world)), space, temperature)


def _placed(reading: Reading, earlier: Composition, rows: int, inside: BitMap) -> dict[int, BitMap]:
    if not rows:
        return {}
    known_rows, links, containers = reading.snapshot.caches.get(_CONTAINED) or (0, None, _NOTHING)
    if links is None or known_rows != rows:
        links = reading.view.columns["placements"].whole()[:rows]
        links = links[links["linked"] & last_of_each(links["container"], links["child"])]
        containers = to_bitmap(links["container"])
        reading.snapshot.caches.put(_CONTAINED, None, (rows, links, containers), links.nbytes)
    containers = containers & inside
    if rows == earlier.placements and containers == BitMap(earlier.placed):
        return earlier.placed
    links = links[np.isin(links["container"], to_ordinals(containers))]
    return _grouped(links["container"], links["child"])


def _grouped(keys: Ordinals, nodes: Ordinals) -> dict[int, BitMap]:
    order = keys.argsort(kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), map(to_bitmap, np.split(nodes[order], starts)[1:]), strict=True))


def _homes(view: View, nodes: BitMap) -> Ordinals:
    homes: Ordinals = view.columns["traits"].take(to_ordinals(nodes))["home"]
    return homes


def _regrouped(view: View, earlier: dict[int, BitMap], changed: BitMap, present: BitMap) -> dict[int, BitMap]:
    by_home = earlier.copy()
    for home, nodes in _grouped(_homes(view, changed), to_ordinals(changed)).items():
        if theirs := (by_home.pop(home, _NOTHING) | nodes) & present:
            by_home[home] = theirs
    return by_home


def _carried_over(space: Space, earlier: Composition, parents: BitMap) -> Array:
    if parents and parents == earlier.parents:
        return earlier.vectors.copy()
    vectors = np.zeros((len(parents), space.record.dimensions or 0), np.float32)
    if len(kept := to_ordinals(parents & earlier.parents)):
        rows = to_ordinals(earlier.parents).searchsorted(kept)
        vectors[to_ordinals(parents).searchsorted(kept)] = earlier.vectors[rows]
    return vectors


def _above(view: View, composition: Composition, changed: BitMap) -> BitMap:
    """Return the parents on each path from a changed node to the top."""
    dirty = changed & composition.parents
    while changed:
        holders = BitMap(parent for parent, children in composition.placed.items() if children.intersect(changed))
        changed = ((to_bitmap(_homes(view, changed)) & composition.parents) | holders) - dirty
        dirty |= changed
    return dirty


def _pool_again(
    reading: Reading, space: Space, composition: Composition, dirty: BitMap, temperature: float | None
) -> None:
    leaves, parents = composition.leaves, composition.parents
    present, summaries = leaves | parents, leaves & reading.view.tagged(Tag.KIND.of(Kind.SUMMARY))
    groups, order = {}, TopologicalSorter[int]()
    for parent in dirty:
        own = composition.by_home.get(parent, _NOTHING)
        children = own | (composition.placed.get(parent, _NOTHING) & present)
        content = parent if parent in leaves else max(own & summaries, default=None)
        if content is not None and content not in parents:
            children.discard(content)
        groups[parent] = Group(parent, content, to_ordinals(children))
        order.add(parent, *(children & dirty))
    pooler = Pooler(reading.snapshot.device, space, to_ordinals(parents), composition.vectors, temperature)
    order.prepare()
    while level := order.get_ready():
        pooler.pool([groups[parent] for parent in level])
        order.done(*level)
