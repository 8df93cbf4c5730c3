"""`Eligible`: the nodes that a read may return, in the forms that the lanes need."""

import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_ordinals, with_rows
from worlddb.index.view import View


class _Growing:
    """An array that is filled on demand, and of which each user sees only the start."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._buffer, self._filled, self._filling = np.empty(0, dtype), 0, threading.Lock()

    @property
    def is_made(self) -> bool:
        return bool(self._filled)

    def first(self, count: int, after: Callable[[int], Array]) -> Array:
        """`after(n)` gives the items from `n` up to `count`."""
        if self._filled < count:
            with self._filling:
                if (filled := self._filled) < count:
                    self._buffer = with_rows(self._buffer, filled, after(filled))
                    self._filled = count
        return self._buffer[:count]


class _Shared:
    def __init__(self) -> None:
        self.lineage, self.nodes, self.lengths = object(), _Growing(np.uint32), _Growing(np.float32)
        # How many nodes have been measured, and the sum of their lengths.
        self.measured = 0, 0.0


class Eligible:
    """Never changes. Sets of one `lineage` differ only at their ends: the smaller is the start of the larger.

    So what a lane derives from a set can be cached under its lineage, and extended by the later nodes.
    """

    def __init__(self, bitmap: BitMap, shared: _Shared | None = None) -> None:
        self.bitmap, self.size, self._shared = bitmap, len(bitmap), shared or _Shared()
        self.lineage = self._shared.lineage
        self._unclaimed = threading.Lock()
        self._lengths: tuple[NDArray[np.float32], float] | None = None

    def with_added(self, added: BitMap) -> "Eligible":
        if not added:
            return self
        # Only one set may carry the lineage on, since two could go on with different nodes.
        is_heir = (not self.size or added.min() > self.bitmap.max()) and self._unclaimed.acquire(blocking=False)
        return Eligible(self.bitmap | added, self._shared if is_heir else None)

    def weight_bytes(self, is_listed: bool) -> int:
        """`is_listed` if its arrays will be made. A GPU needs only the bitmap."""
        return 10 * self.size if is_listed or self._shared.nodes.is_made else 2 * self.bitmap.__sizeof__()

    @cached_property
    def nodes(self) -> Ordinals:
        return self._shared.nodes.first(self.size, self.after)

    def after(self, count: int) -> Ordinals:
        """The nodes after the first so many."""
        return to_ordinals(self.bitmap[count:] if count else self.bitmap)

    def lengths(self, view: View) -> tuple[NDArray[np.float32], float]:
        """Each node's length in terms, and their mean."""
        if self._lengths is None:
            shared, nodes = self._shared, self.nodes
            lengths = shared.lengths.first(self.size, lambda count: view.columns["lengths"].take(nodes[count:]))
            count, total = measured if (measured := shared.measured)[0] <= self.size else (0, 0.0)
            shared.measured = _, total = self.size, total + float(lengths[count:].sum(dtype=np.float64))
            self._lengths = lengths, total / max(self.size, 1) or 1.0
        return self._lengths
