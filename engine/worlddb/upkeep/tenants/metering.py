"""How many bytes a tenant stores, as retention counts them, and how many more a commit would store."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.arrays import Array, to_ordinals
from worlddb.index.tags import Tag
from worlddb.jobs.retention.rules import stored_bytes
from worlddb_ledger import SPAN_BYTES, Draft, EraseEntry, Family, Kind, served_spaces


class Meter(NamedTuple):
    """Kept from one look to the next, so that each node is read once."""

    # The world, and the model whose vectors were counted.
    of: tuple[int, int] = (0, 0)
    nodes: BitMap = BitMap()
    # In the order of `nodes`.
    sizes: Array = np.empty(0, np.int64)
    total: int = 0
    memories: int = 0

    def growth(self, draft: Draft) -> int:
        """A retention rule is free, since it is a way to erase."""
        batch, vectors = draft.batch, draft.overlay.changes[Family.VECTORS]
        added = sum(len(each.body or b"") for each in batch.nodes if each.entry.kind is not Kind.RETENTION)
        for space in served_spaces(draft) if vectors else ():
            prefix = space.number.to_bytes(2)
            attached = sum(len(each) for key, each in vectors.items() if each and key.startswith(prefix))
            added += attached // (SPAN_BYTES + space.vector_bytes) * space.vector_bytes
        erased = self.nodes & BitMap(each.node for each in batch.changes if isinstance(each, EraseEntry))
        return added - sum(int(self.sizes[self.nodes.rank(node) - 1]) for node in erased)


_METERS = WeakKeyDictionary[Store, dict[int, Meter]]()


def measure(store: Store, tenant: str) -> Meter:
    view, meters = store.view(), _METERS.setdefault(store, {})
    if (world := store.worlds.find(store.ledger, (tenant,), view.tip.node_count)) is None:
        return Meter()
    memories = view.tagged(Tag.MEMBER.of(world.number)) - view.erased()
    nodes = memories | (view.tagged(Tag.STRUCTURE.of(world.number)) - view.erased())
    meter, of = meters.get(world.number, Meter()), (world.number, view.generation)
    if meter.of != of:
        meter = Meter(of)
    if nodes != meter.nodes:
        sizes = meter.sizes
        if gone := meter.nodes - nodes:
            sizes = np.delete(sizes, to_ordinals(meter.nodes).searchsorted(to_ordinals(gone)))
        new, kept = nodes - meter.nodes, meter.nodes - gone
        # At the end, unless another thread has measured a later commit, in which some of these were erased.
        is_after = not new or not kept or kept.max() < new.min()
        places = len(sizes) if is_after else to_ordinals(kept).searchsorted(to_ordinals(new))
        sizes = np.insert(sizes, places, stored_bytes(view, to_ordinals(new)))
        meter = meters[world.number] = Meter(of, nodes, sizes, int(sizes.sum()), len(memories))
    return meter


def forget(store: Store, world: int) -> None:
    _METERS.get(store, {}).pop(world, None)
