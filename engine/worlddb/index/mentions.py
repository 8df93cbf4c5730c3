"""The names and the dates that each node's text mentions. This is the built-in extractor: no model, no commit.

Finding them costs more than all the rest of a write, so a write leaves it. A read finds those of the nodes that it
needs, and a job finds the others.
"""

import threading
from collections.abc import Iterable, Iterator
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from pyroaring import BitMap

from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.postings import Table
from worlddb.index.segments import SavedSegment, Segment, fewest_groups, merged, save_merged, save_without, small_groups
from worlddb.index.tags import Tag
from worlddb.text.dates import DateRange, date_ranges
from worlddb.text.names import mentions
from worlddb_ledger import MEMORIES, Content, Kind, Reader, sharing_gil, slices

_DAYS_MAX = 14
_MONTHS_MAX = 13
_DATES_MAX = 32
_CHUNK_NODES = 4096
_WRITTEN = MEMORIES - {Kind.FACT, Kind.ENTITY}
_name_tag = lru_cache(maxsize=16_384)(Tag.MENTION.named)


class SavedMentions(Struct, frozen=True, array_like=True):
    segments: list[SavedSegment] = []
    # A roaring bitmap of the nodes that they cover.
    read: bytes = BitMap().serialize()


class _State(NamedTuple):
    """The segments hold only tags, and cover the nodes in `read`, in any order. The saved ones come first."""

    segments: tuple[Segment, ...]
    read: BitMap
    saved: SavedMentions


class Mentions:
    """Shared by the views that extend one another, since what a text mentions never changes."""

    def __init__(self, saved: SavedMentions | None = None, folder: Path = Path()) -> None:
        saved = saved or SavedMentions()
        segments = tuple(Segment.load(folder, each) for each in saved.segments)
        self._state, self._changing = _State(segments, BitMap.deserialize(saved.read), saved), threading.Lock()
        # Whether any read has looked for a mention.
        self.is_in_demand = False

    @property
    def segments(self) -> tuple[Segment, ...]:
        return self._state.segments

    @property
    def read(self) -> BitMap:
        """The nodes whose text has been read. Never change it."""
        return self._state.read

    @property
    def is_saved(self) -> bool:
        return all(segment.saved for segment in self._state.segments)

    def find(self, reader: Reader, tags: Iterable[int], among: BitMap) -> BitMap:
        """Return those of the nodes that have any of the tags."""
        keys, found, self.is_in_demand = np.fromiter(tags, np.uint64), BitMap(), True
        for segment in self.catch_up(reader, among):
            starts, ends = segment.tags.locate(keys)
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                if start < end:
                    found |= to_bitmap(segment.tags.docs.data[start:end])
        return found & among

    def pass_over(self, erased: BitMap) -> None:
        """They have no text to read."""
        with self._changing:
            self._state = self._state._replace(read=self._state.read | erased)

    def catch_up(self, reader: Reader, nodes: BitMap) -> list[Segment]:
        """Read the text of those that nobody has read yet. Return segments that cover them all."""
        state = self._state
        segments, unread = list(state.segments), nodes - state.read
        for chunk in slices(unread, _CHUNK_NODES):
            segments.append(segment := read_mentions(reader, chunk))
            self._add(segment, chunk)
        return segments

    def take(self, tags: dict[int, set[int]]) -> None:
        """For nodes whose `tags_of` another process has found."""
        if nodes := BitMap(tags):
            self._add(_segment_of(nodes, [(tag, number) for number in nodes for tag in tags[number]]), nodes)

    def _add(self, segment: Segment, nodes: BitMap) -> None:
        with self._changing:
            old, read, saved = self._state
            if not read.intersect(nodes):
                unsaved = map(merged, small_groups([*old[len(saved.segments) :], segment]))
                self._state = _State((*old[: len(saved.segments)], *unsaved), read | nodes, saved)

    def save(self, folder: Path, node_count: int, erased: BitMap, purged: BitMap) -> SavedMentions:
        """Keep only the first `node_count` nodes. Nothing of the `erased` is written, and the `purged` are removed."""
        with self._changing:
            old, read, saved = self._state
            if self.is_saved and not purged:
                return saved
            later = read[read.range_cardinality(0, node_count) :]
            kept = save_without(old[: len(saved.segments)], folder, to_ordinals(purged), to_ordinals(BitMap()))
            gone = erased | later
            fresh = [
                each.without(to_ordinals(gone & to_bitmap(each.tags.docs.data))) for each in old[len(saved.segments) :]
            ]
            groups = small_groups([*kept, *map(merged, fewest_groups(fresh))])
            segments = tuple(save_merged(group, folder) for group in groups)
            (read := read - later).run_optimize()
            saved = SavedMentions([each.saved for each in segments if each.saved], read.serialize())
            self._state = _State(segments, read, saved)
            return saved


def read_mentions(reader: Reader, nodes: BitMap) -> Segment:
    pairs = [
        (tag, number)
        for number, stored in zip(nodes, sharing_gil(reader.each_node(nodes)), strict=True)
        if stored.entry.kind in _WRITTEN and stored.body is not None
        for tag in tags_of(stored.content())
    ]
    return _segment_of(nodes, pairs)


def _segment_of(nodes: BitMap, pairs: list[tuple[int, int]]) -> Segment:
    tags, docs = np.array(pairs, np.uint64).reshape(-1, 2).T
    return Segment.of_tags(nodes.min(), nodes.max() + 1, Table.of(tags, docs.astype(np.uint32)))


def day_tags(days: DateRange) -> Iterator[int]:
    return map(Tag.DAY.of, range(days.first_day, days.last_day + 1))


def month_tags(days: DateRange) -> Iterator[int]:
    first, last = date.fromordinal(days.first_day), date.fromordinal(days.last_day)
    return map(Tag.MONTH.of, range(12 * first.year + first.month, 12 * last.year + last.month + 1))


def tags_of(content: Content) -> set[int]:
    tags = set(map(_name_tag, mentions(content.text)))
    for mentioned in date_ranges(content.text, content.at)[:_DATES_MAX]:
        tags.add(Tag.DATED.of(0))
        is_short = mentioned.last_day - mentioned.first_day < _DAYS_MAX
        tags.update(day_tags(mentioned) if is_short else list(month_tags(mentioned))[:_MONTHS_MAX])
    return tags
