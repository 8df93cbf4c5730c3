"""Checks a view against its checksums, and against the ledger projected afresh, a chunk at a time."""

import secrets
from collections.abc import Iterable, Iterator

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Checked, Damaged, to_bitmap, to_ordinals
from worlddb.index.mentions import read_mentions
from worlddb.index.node_rows import project_nodes
from worlddb.index.postings import Table
from worlddb.index.project import Changes
from worlddb.index.segments import Segment
from worlddb.index.tags import Tag
from worlddb.index.view import OF_NODES, View
from worlddb.upkeep.checks.spaces import check_spaces
from worlddb_ledger import Kind, OnProgress, Reader, Tip, Worlds, read_batches, read_columns

_CHUNK_NODES = 4096
_CHUNK_POSTINGS = 1 << 19
_TABLES = ("words", "tags", "fields")
# Each with its field that names a node.
_CHANGES = {"endings": "node", "placements": "child"}


def check_checksums(view: View) -> Iterator[str]:
    """Reads every block again, even those that have passed since the store was opened."""
    columns = [*view.columns.values(), *view.spaces.columns()]
    files = [(each.saved.file, [each.sealed], [each.saved.extent]) for each in columns if each.saved]
    files += [
        (s.saved.file, [*s.words, *s.tags, *s.fields], s.saved.extents)
        for s in (*view.segments, *view.mentions.segments)
        if s.saved
    ]
    for name, parts, extents in files:
        try:
            for part, extent in zip(parts, extents, strict=True):
                Checked(part.data, extent.checksums).whole()
        except Damaged:
            yield f"The file index/{name} does not match its checksums."


class ProjectionCheck:
    """`reader` is at the view's commit or later. What it has erased may linger in the view, which hides it."""

    def __init__(self, view: View, reader: Reader, erased: BitMap) -> None:
        self._view, self._reader, self._erased = view, reader, erased | reader.forgotten()
        worlds = Worlds()
        worlds.settled = view.tip.node_count
        self._worlds = worlds
        # New for each run, so that no wrong postings can be chosen to give the right sums.
        self._salt = np.uint64(secrets.randbits(64))

    def run(self, progress: OnProgress, *, with_vectors: bool) -> Iterator[str]:
        view, count = self._view, self._view.tip.node_count
        if fault := self._fault_of_shape():
            yield f"The projections' {fault}."
            return
        read = view.mentions.read & BitMap(range(count))
        sums = self._sum_postings(view.segments)
        mention_sums = self._sum_postings(view.mentions.segments, read)
        for first in range(0, count, _CHUNK_NODES):
            progress("projections", first, count)
            end, chunk = min(first + _CHUNK_NODES, count), first // _CHUNK_NODES
            if not (standing := BitMap(range(first, end)) - self._erased):
                continue
            nodes, contents = zip(*zip(*read_columns(self._reader, range(first, end)), strict=True), strict=True)
            segment, rows = project_nodes(self._reader, self._worlds, first, nodes, contents)
            is_same = sums[:, chunk] == self._sum_postings([segment])[:, chunk]
            wrong = [name for name, same in zip(_TABLES, is_same, strict=True) if not same]
            own = read & BitMap(range(first, end))
            if own and (mention_sums != self._sum_postings([read_mentions(self._reader, own)]))[:, chunk].any():
                wrong.append("mentions")
            numbers = to_ordinals(standing)
            for name in OF_NODES:
                if not np.array_equal(view.columns[name].take(numbers), rows[name][numbers - first]):
                    wrong.append(name)
            if wrong:
                yield f"The projections' {', '.join(wrong)} differ from the ledger in nodes {first} to {end - 1}."
        yield from self._check_changes()
        if with_vectors:
            yield from check_spaces(view, self._reader, self._erased)
        progress("projections", count, count)

    def _fault_of_shape(self) -> str | None:
        view, count = self._view, self._view.tip.node_count
        if any(len(view.columns[name]) != count for name in OF_NODES):
            return "columns do not have a row for each node"
        if [0, *(each.end for each in view.segments)] != [*(each.first for each in view.segments), count]:
            return "segments do not cover the nodes"
        for segment in view.segments:
            if not all(_is_ordered(getattr(segment, name), segment) for name in _TABLES):
                return f"postings are out of order in nodes {segment.first} to {segment.end - 1}"
        return None

    def _check_changes(self) -> Iterator[str]:
        """The view may still have the rows of entries that pruning has taken out."""
        changes, forgotten = Changes(self._reader, 0), self._reader.forgotten()
        for batch in read_batches(self._reader, Tip(), self._view.tip.tx):
            changes.take(batch)
        changes.take_timelines(self._reader.each_node(self._view.tagged(Tag.KIND.of(Kind.TIMELINE)) - self._erased))
        fresh = changes.rows()
        for name, node in _CHANGES.items():
            rows = self._view.columns[name].whole()
            if not np.array_equal(self._unpruned(rows, node), self._unpruned(fresh.get(name, rows[:0]), node)):
                yield f"The projections' {name} differ from the log."
        if self._view.erased() - forgotten != changes.erasures - forgotten:
            yield "The projections' erasures differ from the log."
        flags = zip(changes.flags(self._view.columns["facts"]).without(forgotten), self._view.flags, strict=True)
        if any(fresh - kept for fresh, kept in flags):
            yield "The projections' flags differ from the log."

    def _unpruned(self, rows: Array, node: str) -> Array:
        forgotten = self._reader.forgotten()
        is_pruned = (rows["tx"] == 0) | _among(rows[node], forgotten)
        if "by" in (rows.dtype.names or ()):
            is_pruned |= _among(rows["by"], forgotten) & _among(rows[node], self._erased)
        left: Array = rows[~is_pruned]
        return left

    def _sum_postings(self, segments: Iterable[Segment], only: BitMap | None = None) -> Array:
        """A checksum for each table and chunk of nodes, whatever segments the postings are divided into."""
        sums = np.zeros((len(_TABLES), self._view.tip.node_count // _CHUNK_NODES + 1), np.uint64)
        for segment in segments:
            for totals, name in zip(sums, _TABLES, strict=True):
                keys, offsets, docs, counts = (part.data for part in getattr(segment, name))
                for start in range(0, len(docs), _CHUNK_POSTINGS):
                    places = np.arange(start, min(start + _CHUNK_POSTINGS, len(docs)))
                    places = places[~_among(docs[places], self._erased)]
                    places = places if only is None else places[_among(docs[places], only)]
                    words = keys[offsets.searchsorted(places, "right") - 1].view(np.uint64)
                    hashes = _mix(docs[places] + self._salt)
                    for word in words.reshape(len(places), keys.itemsize // 8).T:
                        hashes = _mix(hashes ^ word)
                    hashes = _mix(hashes ^ counts[places]) if len(counts) else hashes
                    np.add.at(totals, docs[places] // _CHUNK_NODES, hashes)
        return sums


def _among(numbers: Array, nodes: BitMap) -> Array:
    return np.isin(numbers, to_ordinals(to_bitmap(numbers) & nodes))


def _is_ordered(table: Table, segment: Segment) -> bool:
    keys, offsets, docs, counts = (part.data for part in table)
    if len(offsets) != len(keys) + 1 or offsets[0] or offsets[-1] != len(docs) or len(counts) not in (0, len(docs)):
        return False
    if (keys[1:] <= keys[:-1]).any() or (offsets[1:] <= offsets[:-1]).any():
        return False
    rises = docs[1:] > docs[:-1]
    rises[offsets[1:-1] - 1] = True
    return bool(rises.all() and (not len(docs) or segment.first <= docs.min() <= docs.max() < segment.end))


def _mix(values: Array) -> Array:
    values = (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed: Array = values ^ values >> np.uint64(32)
    return mixed
