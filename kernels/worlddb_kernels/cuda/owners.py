"""Says which node each row of a table belongs to, on the host, and grows with the table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.scopes import Table

_SPANS_APART = "The spans must lie end to end from row 0, and inside vectors."


class Owners:
    def __init__(self) -> None:
        # Both have room to spare at their ends.
        self.nodes = np.empty(0, np.uint32)
        # For every 32 nodes: their first row if each has just one, or else -1.
        self.plain = np.empty(0, np.int64)
        self._counts = 0, 0

    def extend_to(self, table: Table) -> None:
        """Raises `ValueError`. Compiled code relies on what is checked here."""
        spans, (node_count, row_count) = table.spans, self._counts
        if len(spans) and int(spans[-1, 0]) + int(spans[-1, 1]) > len(table.vectors):
            raise ValueError(_SPANS_APART)
        if len(spans) <= node_count:
            return
        firsts, counts = spans[node_count:].T
        if (firsts != row_count + counts.cumsum(dtype=np.int64) - counts).any():
            raise ValueError(_SPANS_APART)
        owners = np.arange(node_count, len(spans), dtype=np.uint32).repeat(counts)
        words = spans[node_count // 32 * 32 : len(spans) // 32 * 32].reshape(-1, 32, 2)
        plain = np.where((words[:, :, 1] == 1).all(axis=1), words[:, 0, 0].astype(np.int64), -1)
        self.nodes = _written(self.nodes, row_count, owners)
        self.plain = _written(self.plain, node_count // 32, np.append(plain, -1))
        self._counts = len(spans), row_count + len(owners)


def _written(array: NDArray[Any], start: int, items: NDArray[Any]) -> NDArray[Any]:
    if (end := start + len(items)) > len(array):
        earlier, array = array, np.empty(end + end // 4, array.dtype)
        array[:start] = earlier[:start]
    array[start:end] = items
    return array
