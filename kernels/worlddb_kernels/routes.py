"""What `Kernels.search` is given: the vectors of a space, and for each query the route to those of its scope."""

import math
import struct
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.arrays import Bytes, Integers, Ordinals, Rows
from worlddb_kernels.codebook import Codebook
from worlddb_kernels.metrics import Metric

# For each row: one more than the number of its list, or else this, so that erased rows are zeros.
NOWHERE = 0
Lists = NDArray[np.uint16]

_FAR_NODES = 32_768
_NO_NODES, _NO_BYTES = np.empty(0, np.uint32), np.empty(0, np.uint8)


class Packed:
    """A copy of some nodes' codes, side by side. List `i` is the rows from `bounds[i]` up to `bounds[i + 1]`."""

    def __init__(self, codes: Bytes, spans: Ordinals, nodes: Ordinals, lists: Lists | None = None, count: int = 1):
        """`spans` are those of the sorted `nodes`. `lists` says which of `count` lists each row of `codes` is in."""
        firsts, counts = spans.T
        has_repeats = bool((counts > 1).any())
        if has_repeats or not counts.all():
            wide = counts.astype(np.int64)
            rows, owners = np.arange(wide.sum()) + (firsts - (wide.cumsum() - wide)).repeat(wide), nodes.repeat(wide)
        else:
            rows, owners = firsts, nodes
        self.bounds: Integers = np.array([0, len(rows)], np.int64)
        if lists is not None:
            order = (own := lists.take(rows) - np.uint16(1)).argsort(kind="stable")
            self.bounds = np.append(0, np.bincount(own, minlength=count)[:count].cumsum())
            rows, owners = (each.take(order[: self.bounds[-1]]) for each in (rows, owners))
        self.codes, self.owners = codes.take(rows, axis=0), np.ascontiguousarray(owners, np.uint32)
        # Every node lies below this.
        self.end = int(nodes[-1]) + 1 if len(nodes) else 0
        self.size_bytes = self.codes.nbytes + self.owners.nbytes + self.bounds.nbytes
        parts = (each.ctypes.data for each in (self.codes, self.owners, self.bounds))
        self.fields = np.array([*parts, len(self.bounds) - 1, self.codes.shape[1], self.end * has_repeats], np.int64)


class Centres(NamedTuple):
    """Those of the lists, as float16. A unit change of a row moves one's product against another's by `spread`."""

    rows: Rows
    spread: float

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(rows, math.sqrt(2 * float(rows.var(axis=0, dtype=np.float64).mean())))


@dataclass(slots=True)
class Searched:
    """A space. Its rows are `vectors` and then `tail`, and `spans` and then `tail_spans` say which each node has.

    `checked` flags the rows of `vectors` whose checksums have passed, and is empty if all have. `codes` has a record
    for each of the first rows, and `shared` is a copy of them that any route may search through its mask.
    """

    metric: Metric
    vectors: Rows
    tail: Rows
    spans: Ordinals
    tail_spans: Ordinals
    checked: Bytes
    codebook: Codebook | None = None
    codes: Bytes = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    centres: Centres | None = None
    shared: Packed | None = None
    # What the first search has done for the later ones: checked the shapes, and prepared a kernel's arguments.
    is_checked: bool = field(default=False, init=False)
    bound: Any = field(default=None, init=False)


class Needs(IntEnum):
    """How much of `Searched` a route uses. Each takes in those before it."""

    ROWS = 0
    CODES = 1
    CENTRES = 2
    SHARED = 3


class Route:
    """How to reach the nodes of one scope. Each is reached in one of four ways, and in no other.

    `exact` nodes are scored. `coded` ones are estimated from the space's codes first, those in `packed` from that copy,
    and those with a bit in `mask` from the space's shared copy. A route has a copy or a mask, and never both.
    """

    __slots__ = ("coded", "exact", "fields", "mask", "needs", "packed")

    def __init__(
        self, exact: Ordinals, coded: Ordinals = _NO_NODES, packed: Packed | None = None, mask: Bytes = _NO_BYTES
    ) -> None:
        for name, array, dtype in (("exact", exact, "uint32"), ("coded", coded, "uint32"), ("mask", mask, "uint8")):
            if array.dtype != dtype or array.ndim != 1 or not array.flags.c_contiguous:
                raise ValueError(f"{name} must be a C-contiguous list of {dtype}.")
        self.exact, self.coded, self.packed, self.mask = exact, coded, packed, mask
        of_codes = Needs.CENTRES if packed and len(packed.bounds) > 2 else Needs.CODES
        self.needs = Needs.SHARED if len(mask) else of_codes if packed or len(coded) else Needs.ROWS
        # Addresses and lengths, so that a batch of routes is one array. They hold for as long as this object lives.
        numbers = [n for each in (exact, coded, mask) for n in (each.ctypes.data if len(each) else 0, len(each))]
        self.fields = _FIELDS.pack(*numbers, packed.fields.ctypes.data if packed else 0)


ROUTE_FIELDS = 7
_FIELDS = struct.Struct(f"{ROUTE_FIELDS}q")


def mask_of(nodes: Ordinals) -> Bytes:
    """A bit for each node up to the last of these, which are sorted."""
    # The pages between nodes that lie far apart are never written, and so take no memory.
    mask = np.zeros(int(nodes[-1]) // 8 + 1, np.uint8)
    for near in np.split(nodes, np.flatnonzero(np.diff(nodes) > _FAR_NODES) + 1):
        first = int(near[0]) // 8
        bits = np.zeros(int(near[-1]) + 1 - 8 * first, np.bool_)
        bits[near - 8 * first] = True
        mask[first : int(near[-1]) // 8 + 1] = np.packbits(bits, bitorder="little")
    return mask
