"""The few nodes that more has happened to than their own rows say, so that a read need look up only those."""

from collections.abc import Iterable
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.arrays import compact_union


class Flags(NamedTuple):
    """A flag stays when its cause is taken back, and so serves every `known_at`. Never change the bitmaps."""

    # Both ends of each edge of that type: `contradicts`, an accepted merge, and `twin`.
    disputed: BitMap = BitMap()
    merged: BitMap = BitMap()
    twinned: BitMap = BitMap()
    # The entities that have a timeline outside their own home.
    spread: BitMap = BitMap()
    # The timelines on which a fact has been retired, superseded by an edge, or erased.
    revised: BitMap = BitMap()

    @classmethod
    def load(cls, saved: Iterable[bytes]) -> "Flags":
        return cls(*map(BitMap.deserialize, saved))

    def save(self) -> list[bytes]:
        return [nodes.serialize() for nodes in self]

    def with_more(self, more: "Flags") -> "Flags":
        return Flags(*map(compact_union, self, more)) if any(more) else self

    def without(self, nodes: BitMap) -> "Flags":
        return Flags(*(flagged - nodes for flagged in self))
