"""A store's vectors, and the sets of nodes that queries may see there."""

import array
from collections.abc import Hashable
from typing import NamedTuple, Protocol

import numpy as np
from pyroaring import BitMap

from worlddb_kernels.arrays import Integers, Ordinals, Rows

SPAN_OUTSIDE = "A node lies outside spans, or its rows lie outside vectors."


class Table(NamedTuple):
    """The spans lie end to end. Tables of one `name` differ only in their length, so a device is sent each row once."""

    vectors: Rows
    spans: Ordinals
    name: Hashable


class Scope(Protocol):
    """A set of nodes that never changes. Of two with one `lineage`, the smaller is the start of the larger."""

    @property
    def bitmap(self) -> BitMap: ...

    @property
    def size(self) -> int: ...

    @property
    def lineage(self) -> Hashable: ...


class FixedScope:
    """A scope of these nodes, with a lineage of its own unless it is given one."""

    def __init__(self, nodes: Ordinals, lineage: Hashable = None) -> None:
        self.bitmap = BitMap(array.array("I", nodes.tobytes()))
        self.size, self.lineage = len(self.bitmap), object() if lineage is None else lineage


def rows_of(spans: Ordinals, nodes: Ordinals, row_count: int) -> tuple[Integers, Integers]:
    """Return the rows of all the nodes, in order, and how many each node has."""
    if (nodes >= len(spans)).any():
        raise ValueError(SPAN_OUTSIDE)
    firsts, counts = spans[nodes].astype(np.int64).T
    if ((counts > 0) & (firsts + counts > row_count)).any():
        raise ValueError(SPAN_OUTSIDE)
    return np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts), counts
