"""The projections as of one commit. A view never changes, so reads take no lock."""

import array
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import DTypeLike
from pyroaring import BitMap

from worlddb.cache import Cache
from worlddb.index.arrays import Ordinals
from worlddb.index.columns import Column
from worlddb.index.segments import Segment
from worlddb_kernels import Codebook
from worlddb_ledger.records import Tip


class Role(IntEnum):
    OTHER = 0
    USER = 1
    ASSISTANT = 2
    TOOL = 3


TRAITS = np.dtype([("speaker", "<u8"), ("home", "<u4"), ("kind", "u1"), ("role", "u1")], align=True)

COLUMNS: dict[str, DTypeLike] = {
    # A row for each node.
    "traits": TRAITS,
    "times": np.int64,
    "lengths": np.float32,
    "spans": np.uint32,
    # A row for each passage. Only saved vectors have codes.
    "passages": np.uint32,
    "vectors": np.float32,
    "codes": np.uint8,
}


@dataclass(frozen=True, slots=True)
class View:
    tip: Tip = field(default_factory=Tip)
    columns: dict[str, Column] = field(default_factory=lambda: {k: Column.empty(v) for k, v in COLUMNS.items()})
    segments: tuple[Segment, ...] = ()
    codebook: Codebook | None = None
    trained_rows: int = 0
    # Each tag's nodes, and the node count that they reach. Later views share it, since a tag's nodes only grow.
    bitmaps: Cache[tuple[BitMap, int]] = field(default_factory=lambda: Cache(32 << 20))

    def tagged(self, tag: int) -> BitMap:
        """Return the nodes with this tag: the same object until there are more. Never change it."""
        count = self.tip.node_count
        nodes, reached = self.bitmaps.get(tag) or (_NOTHING, 0)
        if reached == count:
            return nodes
        if reached > count:
            return nodes & BitMap(range(count))
        key = np.uint64(tag)
        for segment in self.segments:
            if segment.end > reached and len(docs := segment.tags.between(key, key)) and docs[-1] >= reached:
                nodes = nodes | to_bitmap(docs[docs.searchsorted(np.uint32(reached)) :])
        self.bitmaps.put(tag, (nodes, count), min(2 * len(nodes), count // 8))
        return nodes


_NOTHING = BitMap()


def to_bitmap(nodes: Ordinals) -> BitMap:
    # pyroaring reads an ndarray item by item, and an array.array at once.
    return BitMap(array.array("I", nodes.tobytes()))


def to_ordinals(nodes: BitMap) -> Ordinals:
    return np.frombuffer(nodes.to_array(), np.uint32)
