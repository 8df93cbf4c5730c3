"""A store's vectors, and a set of nodes as the rows that they own there."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from worlddb_kernels.arrays import Integers, Ordinals, Rows

SPAN_OUTSIDE = "A node lies outside spans, or its rows lie outside vectors."


class Table(NamedTuple):
    """Tables of one `name` differ only in how many rows and spans they have, so a device is sent each row once."""

    vectors: Rows
    spans: Ordinals
    name: Hashable


class Scope:
    """Sorted, unique nodes, whose rows rise with them. Keep one for as long as it holds: a device then keeps it too."""

    def __init__(self, nodes: Ordinals) -> None:
        self.nodes = nodes
        self._known: tuple[object, Ordinals, Ordinals] | None = None

    def rows(self, table: Table) -> Ordinals:
        """The same array each time, for a table of one name."""
        return self._rows_and_owners(table)[0]

    def owners(self, table: Table, rows: Ordinals) -> Ordinals:
        """Return the nodes that own some of the scope's sorted rows. No other row can bring a node in."""
        own, owners = self._rows_and_owners(table)
        nodes = owners.take(own.searchsorted(rows), mode="clip")
        distinct: Ordinals = nodes[np.append(True, nodes[1:] != nodes[:-1])[: len(nodes)]]
        return distinct

    def _rows_and_owners(self, table: Table) -> tuple[Ordinals, Ordinals]:
        if (known := self._known) is None or known[0] != table.name:
            rows, counts = rows_of(table.spans, self.nodes, len(table.vectors))
            owners = self.nodes if (counts == 1).all() else self.nodes.repeat(counts)
            known = self._known = table.name, rows.astype(np.uint32), owners
        return known[1:]


def rows_of(spans: Ordinals, nodes: Ordinals, row_count: int) -> tuple[Integers, Integers]:
    """Return the rows of all the nodes, in order, and how many each node has."""
    if (nodes >= len(spans)).any():
        raise ValueError(SPAN_OUTSIDE)
    firsts, counts = spans[nodes].astype(np.int64).T
    if ((counts > 0) & (firsts + counts > row_count)).any():
        raise ValueError(SPAN_OUTSIDE)
    return np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts), counts
