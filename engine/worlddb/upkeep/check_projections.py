"""Checks a view against its checksums, and against the ledger projected afresh, a chunk at a time."""

import secrets
from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Checked, Damaged, expand_ranges
from worlddb.index.postings import Table
from worlddb.index.project import Projector
from worlddb.index.segments import Segment
from worlddb.index.view import View, to_ordinals
from worlddb.requests import OnProgress
from worlddb_kernels.codebook import FACTOR_BYTES, Codebook
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Tip
from worlddb_ledger.worlds import Worlds

_CHUNK_NODES = 4096
_CHUNK_COMMITS = 1024
_CHUNK_POSTINGS = 1 << 19
# Another processor may round differently, by far less than this.
_ROUNDING = 1e-4
_NO_GENERATION = -1
_TABLES = ("words", "tags", "fields")
_CHANGES = ("endings", "placements", "erasures")


def check_checksums(view: View) -> Iterator[str]:
    """Reads every block again, even those that have passed since the store was opened."""
    files = [(each.saved.file, [each.sealed], [each.saved.extent]) for each in view.columns.values() if each.saved]
    files += [(s.saved.file, [*s.words, *s.tags, *s.fields], s.saved.extents) for s in view.segments if s.saved]
    files += [(a.saved.column.file, [a.column.sealed], [a.saved.column.extent]) for a in view.anns.values()]
    for name, parts, extents in files:
        try:
            for part, extent in zip(parts, extents, strict=True):
                Checked(part.data, extent.checksums).whole()
        except Damaged:
            yield f"The file index/{name} does not match its checksums."


class ProjectionCheck:
    """`reader` is at the view's commit or later. What it has erased may linger in the view, which hides it."""

    def __init__(self, view: View, reader: Reader, erased: BitMap) -> None:
        self._view, self._erased = view, to_ordinals(erased)
        worlds = Worlds()
        worlds.settled = view.tip.node_count
        self._projector = Projector(reader, worlds)
        # New for each run, so that no wrong postings can be chosen to give the right sums.
        self._salt = np.uint64(secrets.randbits(64))

    def run(self, progress: OnProgress, *, with_vectors: bool) -> Iterator[str]:
        view, count = self._view, self._view.tip.node_count
        if fault := self._fault_of_shape():
            yield f"The projections' {fault}."
            return
        sums = self._sum_postings(view.segments)
        generation = view.generation if with_vectors else _NO_GENERATION
        for first in range(0, count, _CHUNK_NODES):
            progress("projections", first, count)
            end, chunk = min(first + _CHUNK_NODES, count), first // _CHUNK_NODES
            fresh = self._projector.extend(View(Tip(node_count=first), generation=generation), Tip(node_count=end))
            is_same = sums[:, chunk] == self._sum_postings(fresh.segments)[:, chunk]
            wrong = [name for name, same in zip(_TABLES, is_same, strict=True) if not same]
            numbers = np.arange(first, end)
            numbers = numbers[~self._is_erased(numbers)]
            for name in ("traits", "times", "starts", "lengths"):
                if not np.array_equal(view.columns[name].take(numbers), fresh.columns[name].take(numbers - first)):
                    wrong.append(name)
            if with_vectors and not _same_vectors(view, numbers, fresh, numbers - first):
                wrong.append("vectors")
            if wrong:
                yield f"The projections' {', '.join(wrong)} differ from the ledger in nodes {first} to {end - 1}."
        yield from self._check_changes()
        yield from _check_codes(view)
        progress("projections", count, count)

    def _fault_of_shape(self) -> str | None:
        view, count = self._view, self._view.tip.node_count
        if any(len(view.columns[name]) != count for name in ("traits", "times", "starts", "lengths", "spans")):
            return "columns do not have a row for each node"
        if [0, *(each.end for each in view.segments)] != [*(each.first for each in view.segments), count]:
            return "segments do not cover the nodes"
        for segment in view.segments:
            if not all(_is_ordered(getattr(segment, name), segment) for name in _TABLES):
                return f"postings are out of order in nodes {segment.first} to {segment.end - 1}"
        row = 0
        for first in range(0, count, _CHUNK_NODES):
            spans = view.columns["spans"].take(np.arange(first, min(first + _CHUNK_NODES, count))).astype(np.int64)
            ends = row + spans[:, 1].cumsum()
            if (spans[:, 0] + spans[:, 1] != ends).any():
                return f"spans overlap or leave a gap after node {first}"
            row = int(ends[-1])
        if len(view.columns["vectors"]) != row or len(view.columns["passages"]) != row:
            return "vectors are not those that the spans count"
        return None

    def _check_changes(self) -> Iterator[str]:
        columns, last = self._view.columns, self._view.tip.tx
        rows, wrong = dict.fromkeys(_CHANGES, 0), set()
        for after in range(0, last, _CHUNK_COMMITS):
            fresh = self._projector.extend(View(Tip(after)), Tip(min(after + _CHUNK_COMMITS, last)))
            for name in _CHANGES:
                start, wanted = rows[name], fresh.columns[name].whole()
                rows[name] += len(wanted)
                if not np.array_equal(
                    columns[name].take(np.arange(start, min(rows[name], len(columns[name])))), wanted
                ):
                    wrong.add(name)
        for name in _CHANGES:
            if name in wrong or rows[name] != len(columns[name]):
                yield f"The projections' {name} differ from the log."

    def _sum_postings(self, segments: tuple[Segment, ...]) -> Array:
        """A checksum for each table and chunk of nodes, whatever segments the postings are divided into."""
        sums = np.zeros((len(_TABLES), self._view.tip.node_count // _CHUNK_NODES + 1), np.uint64)
        for segment in segments:
            for totals, name in zip(sums, _TABLES, strict=True):
                keys, offsets, docs, counts = (part.data for part in getattr(segment, name))
                for start in range(0, len(docs), _CHUNK_POSTINGS):
                    places = np.arange(start, min(start + _CHUNK_POSTINGS, len(docs)))
                    places = places[~self._is_erased(docs[places])]
                    words = keys[offsets.searchsorted(places, "right") - 1].view(np.uint64)
                    hashes = _mix(docs[places] + self._salt)
                    for word in words.reshape(len(places), keys.itemsize // 8).T:
                        hashes = _mix(hashes ^ word)
                    hashes = _mix(hashes ^ counts[places]) if len(counts) else hashes
                    np.add.at(totals, docs[places] // _CHUNK_NODES, hashes)
        return sums

    def _is_erased(self, numbers: Array) -> Array:
        numbers = numbers.astype(np.uint32)
        found: Array = self._erased.searchsorted(numbers) != self._erased.searchsorted(numbers, "right")
        return found


def _is_ordered(table: Table, segment: Segment) -> bool:
    keys, offsets, docs, counts = (part.data for part in table)
    if len(offsets) != len(keys) + 1 or offsets[0] or offsets[-1] != len(docs) or len(counts) not in (0, len(docs)):
        return False
    if (keys[1:] <= keys[:-1]).any() or (offsets[1:] <= offsets[:-1]).any():
        return False
    rises = docs[1:] > docs[:-1]
    rises[offsets[1:-1] - 1] = True
    return bool(rises.all() and (not len(docs) or segment.first <= docs.min() <= docs.max() < segment.end))


def _same_vectors(view: View, numbers: Array, fresh: View, fresh_numbers: Array) -> bool:
    if not len(numbers):
        return True
    spans, fresh_spans = view.columns["spans"].take(numbers), fresh.columns["spans"].take(fresh_numbers)
    if not np.array_equal(spans[:, 1], fresh_spans[:, 1]):
        return False
    rows, fresh_rows = expand_ranges(*spans.T), expand_ranges(*fresh_spans.T)
    if not len(rows):
        return True
    found, wanted = view.columns["vectors"].take(rows), fresh.columns["vectors"].take(fresh_rows)
    same_passages = np.array_equal(view.columns["passages"].take(rows), fresh.columns["passages"].take(fresh_rows))
    return same_passages and found.shape == wanted.shape and np.allclose(found, wanted, atol=_ROUNDING)


def _check_codes(view: View) -> Iterator[str]:
    codes, vectors, codebook = view.columns["codes"], view.columns["vectors"], view.codebook
    for first in range(0, len(codes), _CHUNK_NODES):
        rows = np.arange(first, min(first + _CHUNK_NODES, len(codes)))
        if (
            codebook is None
            or len(codes) > len(vectors)
            or not _same_codes(codebook, codes.take(rows), vectors.take(rows))
        ):
            yield f"The projections' codes are not those of their vectors in rows {first} to {rows[-1]}."


def _same_codes(codebook: Codebook, codes: Array, vectors: Array) -> bool:
    wanted = codebook.encode(vectors)
    if np.array_equal(codes, wanted):
        return True
    if codes.shape != wanted.shape:
        return False
    flipped = np.unpackbits((codes ^ wanted)[:, :-FACTOR_BYTES], axis=1, bitorder="little").astype(np.bool_)
    factors, wanted_factors = (each[:, -FACTOR_BYTES:].view("<f4") for each in (codes, wanted))
    is_rounding = (np.abs(codebook.split(vectors)[1][flipped]) < _ROUNDING).all()
    return bool(is_rounding) and np.allclose(factors, wanted_factors, atol=_ROUNDING)


def _mix(values: Array) -> Array:
    values = (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed: Array = values ^ values >> np.uint64(32)
    return mixed
