"""An immutable map from sorted keys to the nodes that have them. Words, tags and metadata each use one."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Checked, Ordinals, expand_ranges
from worlddb_ledger import sharing_gil


class Table(NamedTuple):
    """Key `i` is in the nodes `docs[offsets[i]:offsets[i + 1]]`, which rise. `counts` is empty, except for words."""

    keys: Checked
    offsets: Checked
    docs: Checked
    counts: Checked

    @classmethod
    def of_sorted(cls, keys: Array, docs: Ordinals, counts: Array | None = None) -> "Table":
        """From rows in the order of (key, doc)."""
        is_edge = np.ones(len(keys) + 1, np.bool_)
        is_edge[1:-1] = keys[1:] != keys[:-1]
        offsets = is_edge.nonzero()[0]
        return cls(*map(Checked, (keys[offsets[:-1]], offsets, docs, _NO_COUNTS if counts is None else counts)))

    @classmethod
    def of(cls, keys: Array, docs: Ordinals) -> "Table":
        """From rows in the order of their docs."""
        order = keys.argsort(kind="stable")
        return cls.of_sorted(keys[order], docs[order])

    @property
    def size_bytes(self) -> int:
        return sum(part.data.nbytes for part in self)

    def locate(self, keys: Array) -> tuple[Array, Array]:
        """Return where each key's docs start and end, having checked them. An absent key has none."""
        known, offsets = self.keys.whole(), self.offsets.whole()
        starts, ends = offsets[known.searchsorted(keys)], offsets[known.searchsorted(keys, "right")]
        self.check(starts, ends)
        return starts, ends

    def check(self, starts: Array, ends: Array) -> None:
        if not (self.docs.is_whole and self.counts.is_whole):
            is_used = starts < ends
            for start, end in zip(starts[is_used].tolist(), ends[is_used].tolist(), strict=True):
                self.docs.check_range(start, end)
                self.counts.check_range(start, end)

    def between(self, low: np.generic, high: np.generic) -> Ordinals:
        """Return the docs of the keys from `low` to `high`, both included: sorted within each key, not across them."""
        start, end = self._rows(low, high)
        self.docs.check_range(start, end)
        return self.docs.data[start:end]

    def chosen(self, low: np.generic, high: np.generic, choose: Callable[[Array], Array]) -> Ordinals:
        """As `between`, for those of the keys that `choose` marks."""
        known = self.keys.whole()
        first, end = known.searchsorted(low), known.searchsorted(high, "right")
        sizes = np.diff(self.offsets.whole()[first : end + 1])
        return self.between(low, high)[choose(known[first:end]).repeat(sizes)]

    def count_between(self, low: np.generic, high: np.generic) -> int:
        start, end = self._rows(low, high)
        return end - start

    def without(self, gone: Ordinals, spared_keys: Array | None) -> "Table":
        """Drop the sorted docs, and a key with no other. Itself if none is dropped."""
        keys, offsets, docs, counts = (part.whole() for part in self)
        first, last = gone[0], gone[-1]
        is_gone = np.zeros(int(last - first) + 2, np.bool_)
        is_gone[gone - first] = True
        # A doc below the first wraps round, and is clipped to the end like one above the last.
        pieces = sharing_gil(range(0, len(docs), _PIECE_DOCS), 1)
        found = [at + np.flatnonzero(is_gone.take(docs[at : at + _PIECE_DOCS] - first, mode="clip")) for at in pieces]
        rows = np.concatenate([np.empty(0, np.int64), *found])
        if spared_keys is not None:
            rows = rows[~spared_keys[offsets.searchsorted(rows, "right") - 1]]
        if not len(rows):
            return self
        offsets = offsets - rows.searchsorted(offsets)
        is_used = np.diff(offsets) > 0
        parts = (np.delete(docs, rows), np.delete(counts, rows) if len(counts) else counts)
        return Table(*map(Checked, (keys[is_used], np.append(0, offsets[1:][is_used]), *parts)))

    def key_beyond(self, key: np.generic, docs: int) -> Any:
        """Return the key that lies so many docs after this one's or, for a negative number, before; or None."""
        row = self._rows(key, key)[docs > 0] + docs
        if not 0 <= row < len(self.docs.data):
            return None
        return self.keys.whole()[self.offsets.whole().searchsorted(row, "right") - 1]

    def _rows(self, low: np.generic, high: np.generic) -> tuple[int, int]:
        known, offsets = self.keys.whole(), self.offsets.whole()
        return int(offsets[known.searchsorted(low)]), int(offsets[known.searchsorted(high, "right")])


_NO_COUNTS = np.empty(0, np.uint8)
_PIECE_DOCS = 1 << 16


def merged_in_pieces(tables: Sequence[Table]) -> Iterator[Table]:
    """`merge_tables`, a range of keys at a time, since a merge takes several times its result's size to make."""
    largest = max(tables, key=lambda table: len(table.docs.data))
    firsts = np.arange(_PIECE_DOCS, len(largest.docs.data), _PIECE_DOCS)
    bounds = largest.keys.whole()[np.unique(largest.offsets.whole().searchsorted(firsts, "right") - 1)]
    cuts = (pairwise([0, *each.keys.whole().searchsorted(bounds), len(each.keys.data)]) for each in tables)
    for ranges in zip(*cuts, strict=True):
        yield merge_tables([_part(table, *keys) for table, keys in zip(tables, ranges, strict=True)])


def _part(table: Table, first: int, end: int) -> Table:
    keys, offsets, docs, counts = (part.whole() for part in table)
    rows = slice(offsets[first], offsets[end])
    return Table(*map(Checked, (keys[first:end], offsets[first : end + 1] - rows.start, docs[rows], counts[rows])))


def merge_tables(tables: Sequence[Table]) -> Table:
    """`tables` cover rising ranges of nodes, so each key's docs are simply laid end to end."""
    filled = [table for table in tables if len(table.docs.data)]
    if len(filled) < 2:
        return Table(*(Checked(part.whole()) for part in (filled or tables)[0]))
    keys = np.concatenate([table.keys.whole() for table in filled])
    sizes = np.concatenate([np.diff(table.offsets.whole()) for table in filled])
    order = keys.argsort(kind="stable")
    keys, ends = keys[order], sizes[order].cumsum()
    is_last = np.append(keys[1:] != keys[:-1], True)
    destinations = np.empty_like(ends)
    destinations[order] = ends - sizes[order]
    docs = np.empty(ends[-1], np.uint32)
    counts = np.empty(ends[-1] if len(filled[0].counts.data) else 0, np.uint8)
    first = 0
    for table in filled:
        last = first + len(table.keys.data)
        places = expand_ranges(destinations[first:last], sizes[first:last])
        docs[places] = table.docs.whole()
        if len(counts):
            counts[places] = table.counts.whole()
        first = last
    return Table(*map(Checked, (keys[is_last], np.append(0, ends[is_last]), docs, counts)))
