"""What has happened since the last run, by world."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np
from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb_ledger import (
    INFERRED,
    LIGHT,
    EdgeEntry,
    EndEntry,
    EraseEntry,
    Graph,
    Kind,
    Link,
    RetractEntry,
    sharing_gil,
    slices,
)

_CHUNK_NODES = 65_536
_ENDINGS = (EndEntry, RetractEntry, EraseEntry)


@dataclass
class Backlog:
    # The nodes that arrived or changed, and the sources of the summaries that were taken back.
    touched: BitMap = field(default_factory=BitMap)
    # For each type that is inferred from, the sources of its edges that changed.
    linked: dict[Link, BitMap] = field(default_factory=lambda: {link: BitMap() for link in INFERRED})


def read_backlog(store: Store, view: View, after: int, passed_over: Container[int]) -> Backlog:
    ledger, backlog, changed = store.ledger, Backlog(), BitMap()
    backlog.touched.add_range(ledger.tip(after).node_count, view.tip.node_count)
    for commit in ledger.commits(after, view.tip.tx):
        if commit.tx in passed_over:
            backlog.touched.remove_range(ledger.tip(commit.tx - 1).node_count, ledger.tip(commit.tx).node_count)
            continue
        for entry in sharing_gil(commit.decode_entries(), LIGHT):
            if isinstance(entry, EdgeEntry):
                if entry.type in backlog.linked:
                    backlog.linked[Link(entry.type)].add(entry.source)
                elif entry.type == Link.MERGED:
                    changed |= view.tagged(Tag.ABOUT.of(entry.source)) | view.tagged(Tag.ABOUT.of(entry.target))
            elif isinstance(entry, _ENDINGS):
                changed.add(entry.node)
    backlog.touched |= changed
    if after:
        graph = Graph(ledger, view.tip.tx)
        # An erased node may have lost its tags.
        for node in sharing_gil(changed & (view.tagged(Tag.SUMMARY.of(0)) | view.erased())):
            if ledger.node(node).entry.kind is Kind.SUMMARY:
                backlog.touched.update(graph.targets(node, Link.DERIVED_FROM))
    return backlog


def by_home(view: View, nodes: BitMap) -> dict[int, BitMap]:
    groups: dict[int, BitMap] = defaultdict(BitMap)
    for chunk in slices(nodes, _CHUNK_NODES):
        numbers = to_ordinals(chunk)
        homes = view.columns["traits"].take(numbers)["home"]
        order = homes.argsort(kind="stable")
        distinct, starts = np.unique(homes[order], return_index=True)
        for home, theirs in sharing_gil(zip(distinct.tolist(), np.split(numbers[order], starts[1:]), strict=True)):
            groups[home] |= to_bitmap(theirs)
    return groups


def by_world(store: Store, view: View, nodes: BitMap) -> dict[int, BitMap]:
    """A session's nodes are its world's. Erased worlds are left out."""
    groups: dict[int, BitMap] = defaultdict(BitMap)
    for chunk in slices(nodes, _CHUNK_NODES):
        for home, theirs in by_home(view, chunk).items():
            groups[store.worlds.world_of(store.ledger, home).number] |= theirs
    return {world: theirs for world, theirs in sorted(groups.items()) if world not in view.erased()}
