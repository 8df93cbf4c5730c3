"""The word index as the kernels take it: every segment in one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.arrays import Bytes, Integers, Ordinals

# One flag vouches for this much of a table's docs, or of its counts.
BLOCK_BYTES = 8192
# The columns of `Lexicon.addresses`.
FIRST, END, KEY_COUNT, DOC_COUNT, KEYS, OFFSETS, DOCS, COUNTS, DOCS_PASSED, COUNTS_PASSED = range(10)

_DTYPES = {"keys": "uint64", "offsets": "int64", "docs": "uint32", "counts": "uint8"} | dict.fromkeys(
    ("docs_passed", "counts_passed"), "bool"
)


@dataclass(frozen=True, eq=False)
class WordTable:
    """Of the nodes from `first` up to `end`, the sorted `docs[offsets[i]:offsets[i + 1]]` have the term `keys[i]`."""

    first: int
    end: int
    keys: NDArray[np.uint64]
    offsets: Integers
    docs: Ordinals
    counts: Bytes
    # Which blocks have passed their checksums. The caller sets the flags in place, or gives none if all have.
    docs_passed: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))
    counts_passed: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))

    @cached_property
    def addresses(self) -> list[int]:
        """Its row in a lexicon's. Raises `ValueError` unless the arrays fit one another."""
        keys, docs, row = self.keys.size, self.docs.size, list[int]()
        flags = (-(-4 * docs // BLOCK_BYTES), -(-docs // BLOCK_BYTES))
        for (name, dtype), size in zip(_DTYPES.items(), (keys, keys + 1, docs, docs, *flags), strict=True):
            array = getattr(self, name)
            if name.endswith("_passed") and not array.size:
                row.append(0)
            elif array.dtype == dtype and array.shape == (size,) and array.flags.c_contiguous:
                row.append(array.ctypes.data)
            else:
                raise ValueError(
                    f"{name} must be contiguous {dtype} of length {size}, not {array.dtype} {array.shape}."
                )
        return [self.first, self.end, keys, docs, *row]


class Lexicon:
    """Tables that cover rising ranges of nodes. It keeps their arrays alive, since kernels reach them by address."""

    def __init__(self, tables: Sequence[WordTable]) -> None:
        self.tables = tuple(tables)
        self.addresses: Integers = np.array([table.addresses for table in tables], np.int64).reshape(
            -1, COUNTS_PASSED + 1
        )


class Postings(NamedTuple):
    """A query's. In table `i`, those of term `t` run from `ranges[i, 0, t]` up to `ranges[i, 1, t]`."""

    lexicon: Lexicon
    ranges: Integers
    # Whether all the blocks that they lie in have passed.
    have_passed: bool = True

    @property
    def terms(self) -> int:
        return int(self.ranges.shape[2])


class DenseScope(NamedTuple):
    """A scope that has most of the nodes from `first` on. `lengths[node - first]` is 0 for the others."""

    first: int
    lengths: NDArray[np.uint16]
    # Those of the others that have any term, sorted; or None if they are too many to list.
    outsiders: Ordinals | None
    size: int
    mean_length: float
