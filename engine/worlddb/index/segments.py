"""The postings of a range of nodes. Small segments merge into larger ones, and a saved one is a single file."""

import operator
import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from msgspec import Struct

from worlddb.index.arrays import Array, Checked, Extent, Ordinals, extend_checksums, map_file
from worlddb.index.fields import FIELD_KEY
from worlddb.index.postings import Table, merge_tables, merged_in_pieces
from worlddb.index.tags import Tag
from worlddb_kernels.lexicon import WordTable
from worlddb_ledger import replacing

# A merge rewrites its segments and holds their keys in memory, so they stop growing here.
# A purge rewrites a whole segment, and a search visits each.
_MERGED_BYTES_MAX = 32 << 20
_GROWTH = 3
_DWINDLED_SHARE = 1 / 32
_ALIGNMENT = 64
_DTYPES = [dtype for key in (np.uint64, np.uint64, FIELD_KEY) for dtype in (key, np.int64, np.uint32, np.uint8)]


class SavedSegment(Struct, frozen=True, array_like=True):
    file: str
    first: int
    end: int
    extents: list[Extent]


class _Parts(NamedTuple):
    first: int
    end: int
    words: Table
    tags: Table
    fields: Table
    saved: SavedSegment | None = None


class Segment(_Parts):
    """Covers the nodes from `first` up to `end`."""

    @cached_property
    def size_bytes(self) -> int:
        return self.words.size_bytes + self.tags.size_bytes + self.fields.size_bytes

    @cached_property
    def word_table(self) -> WordTable:
        keys, offsets, docs, counts = self.words
        whole = keys.whole(), offsets.whole()
        return WordTable(self.first, self.end, *whole, docs.data, counts.data, docs.passed, counts.passed)

    @classmethod
    def of_tags(cls, first: int, end: int, tags: Table) -> "Segment":
        words, fields = (Table.of(np.empty(0, key), np.empty(0, np.uint32)) for key in (np.uint64, FIELD_KEY))
        return cls(first, end, words, tags, fields)

    def without(self, nodes: Ordinals, *, wholly: bool = False) -> "Segment":
        """With at most the sorted nodes' place and time, which the log tells anyway. Itself if it has no more."""
        if not len(own := nodes[(self.first <= nodes) & (nodes < self.end)]):
            return self
        kinds = self.tags.keys.whole() >> np.uint64(56)
        spared = (None, None if wholly else (kinds == Tag.TURN_IN) | (kinds == Tag.START), None)
        old = (self.words, self.tags, self.fields)
        new = [table.without(own, keys) for table, keys in zip(old, spared, strict=True)]
        return self if all(map(operator.is_, old, new)) else Segment(self.first, self.end, new[0], new[1], new[2])

    @classmethod
    def load(cls, folder: Path, saved: SavedSegment) -> "Segment":
        file = map_file(folder / saved.file)
        parts = [Checked.at(file, extent, dtype) for extent, dtype in zip(saved.extents, _DTYPES, strict=True)]
        return cls(saved.first, saved.end, Table(*parts[0:4]), Table(*parts[4:8]), Table(*parts[8:12]), saved)


def save_merged(segments: Sequence[Segment], folder: Path) -> Segment:
    """Return them as one saved segment. The docs, which are most of it, are never all in memory."""
    if len(segments) == 1 and segments[0].saved is not None:
        return segments[0]
    name, extents = f"postings-{secrets.token_hex(6)}.segment", []
    with replacing(folder / name) as file:
        for tables in zip(*((each.words, each.tags, each.fields) for each in segments), strict=True):
            extents += _write_table(file, merged_in_pieces(tables))
    return Segment.load(folder, SavedSegment(name, *_span(segments), extents))


def save_without(segments: Sequence[Segment], folder: Path, purged: Ordinals, forgotten: Ordinals) -> list[Segment]:
    """Rewrite the saved segments that have any of those nodes, and join the ones that have dwindled."""
    left = [save_merged([each.without(purged).without(forgotten, wholly=True)], folder) for each in segments]
    if all(map(operator.is_, left, segments)):
        return left
    return [save_merged(group, folder) for group in fewest_groups(left, _DWINDLED_SHARE)]


def small_groups(segments: Sequence[Segment]) -> list[Sequence[Segment]]:
    """Group the newest segments until each is several times the size of the next, which keeps their number low."""
    start, total = len(segments), 0
    for segment in reversed(segments):
        size = segment.size_bytes
        if total and (size > _GROWTH * total or size + total > _MERGED_BYTES_MAX):
            break
        start, total = start - 1, total + size
    return [*([each] for each in segments[:start]), segments[start:]] if segments else []


def fewest_groups(segments: Sequence[Segment], share: float = 1) -> list[Sequence[Segment]]:
    """As few as the limit on a segment's size allows, or that share of it."""
    groups: list[list[Segment]] = []
    for segment in segments:
        if groups and sum(each.size_bytes for each in (*groups[-1], segment)) <= share * _MERGED_BYTES_MAX:
            groups[-1].append(segment)
        else:
            groups.append([segment])
    return list(groups)


def merged(segments: Sequence[Segment]) -> Segment:
    if len(segments) == 1:
        return segments[0]
    return Segment(
        *_span(segments),
        merge_tables([segment.words for segment in segments]),
        merge_tables([segment.tags for segment in segments]),
        merge_tables([segment.fields for segment in segments]),
    )


def _span(segments: Sequence[Segment]) -> tuple[int, int]:
    return min(each.first for each in segments), max(each.end for each in segments)


def _write_table(file: IO[bytes], pieces: Iterable[Table]) -> list[Extent]:
    keys, offsets, counts = [], [np.zeros(1, np.int64)], []

    def docs() -> Iterator[Array]:
        rows = 0
        for piece in pieces:
            keys.append(piece.keys.data)
            offsets.append(piece.offsets.data[1:] + rows)
            counts.append(piece.counts.data)
            rows += len(piece.docs.data)
            yield piece.docs.data

    of_docs = _write_array(file, docs())
    return [_write_array(file, keys), _write_array(file, offsets), of_docs, _write_array(file, counts)]


def _write_array(file: IO[bytes], pieces: Iterable[Array]) -> Extent:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    start, rows, checksums = file.tell(), 0, b""
    for piece in filter(len, pieces):
        checksums = extend_checksums(checksums, rows, piece)
        file.write(piece.data)
        rows += len(piece)
    return Extent(start, (rows,), checksums)
