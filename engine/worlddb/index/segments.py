"""The postings of a range of nodes. Small segments merge into larger ones, and a saved one is a single file."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from worlddb.index.arrays import Checked, Extent, extend_checksums, map_file
from worlddb.index.fields import FIELD_KEY
from worlddb.index.postings import Table, merge_tables
from worlddb_ledger.files import replacing

# A merge holds its result in memory, so segments stop growing here.
_MERGED_BYTES_MAX = 64 << 20
_GROWTH = 3
_ALIGNMENT = 64
_DTYPES = [dtype for key in (np.uint64, np.uint64, FIELD_KEY) for dtype in (key, np.int64, np.uint32, np.uint8)]


class SavedSegment(Struct, frozen=True, array_like=True):
    file: str
    first: int
    end: int
    extents: list[Extent]


class Segment(NamedTuple):
    """Covers the nodes from `first` up to `end`."""

    first: int
    end: int
    words: Table
    tags: Table
    fields: Table
    saved: SavedSegment | None = None

    @property
    def size_bytes(self) -> int:
        return self.words.size_bytes + self.tags.size_bytes + self.fields.size_bytes

    @classmethod
    def load(cls, folder: Path, saved: SavedSegment) -> "Segment":
        file = map_file(folder / saved.file)
        parts = [Checked.at(file, extent, dtype) for extent, dtype in zip(saved.extents, _DTYPES, strict=True)]
        return cls(saved.first, saved.end, Table(*parts[0:4]), Table(*parts[4:8]), Table(*parts[8:12]), saved)

    def save(self, folder: Path) -> "Segment":
        if self.saved is not None:
            return self
        name, extents = f"postings-{secrets.token_hex(6)}.segment", []
        with replacing(folder / name) as file:
            for part in (*self.words, *self.tags, *self.fields):
                file.write(bytes(-file.tell() % _ALIGNMENT))
                extents.append(Extent(file.tell(), part.data.shape, extend_checksums(b"", 0, part.data)))
                file.write(part.data.data)
        return Segment.load(folder, SavedSegment(name, self.first, self.end, extents))


def merge_small(segments: Sequence[Segment]) -> list[Segment]:
    """Merge the newest segments until each is several times the size of the next, which keeps their number low."""
    start, total = len(segments), 0
    for segment in reversed(segments):
        size = segment.size_bytes
        if total and (size > _GROWTH * total or size + total > _MERGED_BYTES_MAX):
            break
        start, total = start - 1, total + size
    return [*segments[:start], _merge(segments[start:])] if segments else []


def merge_all(segments: Sequence[Segment]) -> list[Segment]:
    """Merge into as few segments as their size limit allows."""
    groups: list[list[Segment]] = []
    for segment in segments:
        if groups and sum(each.size_bytes for each in (*groups[-1], segment)) <= _MERGED_BYTES_MAX:
            groups[-1].append(segment)
        else:
            groups.append([segment])
    return [_merge(group) for group in groups]


def _merge(segments: Sequence[Segment]) -> Segment:
    if len(segments) == 1:
        return segments[0]
    return Segment(
        segments[0].first,
        segments[-1].end,
        merge_tables([segment.words for segment in segments]),
        merge_tables([segment.tags for segment in segments]),
        merge_tables([segment.fields for segment in segments]),
    )
