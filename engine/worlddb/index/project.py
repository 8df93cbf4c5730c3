"""Extends a view with later commits. Live indexing, opening and rebuilding all go through here."""

from dataclasses import replace

import numpy as np

from worlddb.index.arrays import Array, Checked
from worlddb.index.fields import FIELD_KEY, metadata_keys
from worlddb.index.postings import Table
from worlddb.index.segments import Segment, merged, small_groups
from worlddb.index.tagging import Tagger
from worlddb.index.tags import Tag
from worlddb.index.times import start_tags
from worlddb.index.traits import TRAITS, traits_of
from worlddb.index.view import ENDING, PLACEMENT, View
from worlddb.index.withdrawals import Ending
from worlddb.text.words import count_terms
from worlddb_ledger.courtesy import courteously
from worlddb_ledger.entries import (
    MEMORIES,
    PLACES,
    EdgeEntry,
    EndEntry,
    Entry,
    EraseEntry,
    Kind,
    Link,
    NodeEntry,
    RetractEntry,
    TaskEntry,
)
from worlddb_ledger.moments import BEGINNING
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Content, Tip
from worlddb_ledger.worlds import Worlds

_CHUNK_NODES = 4096
_DATED = Tag.DATED.of(0)
_ADDED = MEMORIES | PLACES | {Kind.TIMELINE}
_ERASED = Content("", "")


class Projector:
    def __init__(self, reader: Reader, worlds: Worlds) -> None:
        self._reader, self._worlds = reader, worlds

    def extend(self, view: View, tip: Tip, fixed_segments: int = 0) -> View:
        """Return the view at `tip`. Saved segments, and the first `fixed_segments`, are not merged."""
        columns, segments = view.columns, list(view.segments)
        fixed = max(fixed_segments, sum(segment.saved is not None for segment in segments))
        for first in range(view.tip.node_count, tip.node_count, _CHUNK_NODES):
            numbers = range(first, min(first + _CHUNK_NODES, tip.node_count))
            segment, rows = self._project_nodes(numbers)
            columns = columns | {name: columns[name].extended(more) for name, more in rows.items()}
            segments[fixed:] = map(merged, small_groups([*segments[fixed:], segment]))
        changes, revised_tx = self._project_changes(view, tip.tx)
        columns = columns | {name: columns[name].extended(more) for name, more in changes.items()}
        spaces = view.spaces.extended(self._reader, view.generation, tip.node_count)
        return replace(view, tip=tip, columns=columns, segments=tuple(segments), spaces=spaces, revised_tx=revised_tx)

    def _project_nodes(self, numbers: range) -> tuple[Segment, dict[str, Array]]:
        tagger = Tagger(self._reader, self._worlds)
        texts, traits, times, starts, tag_counts, field_counts = [], [], [], [], [], []
        tags: list[int] = []
        fields: list[bytes] = []
        for stored in courteously(self._reader.each_node(numbers)):
            entry = stored.entry
            content = _ERASED if stored.body is None else stored.content()
            said = f"{content.speaker} {content.text}" if content.speaker else content.text
            texts.append(said if entry.kind in MEMORIES else "")
            times.append(BEGINNING if entry.at is None else entry.at)
            starts.append(stored.start)
            own = _gap(entry) if stored.body is None else tagger.tags_of(stored, content)
            traits.append(traits_of(entry, content, _DATED in own))
            tags += own
            tag_counts.append(len(own))
            keys = metadata_keys(content.metadata) if content.metadata and entry.kind in MEMORIES else ()
            fields += keys
            field_counts.append(len(keys))
        nodes = np.arange(numbers.start, numbers.stop, dtype=np.uint32)
        hashes, offsets, docs, counts, lengths = count_terms(texts)
        rows = {"traits": np.array(traits, TRAITS), "times": np.array(times, np.int64), "lengths": lengths}
        rows["starts"] = np.array(starts, np.int64)
        all_tags = np.concatenate([np.array(tags, np.uint64), start_tags(rows["starts"])])
        segment = Segment(
            numbers.start,
            numbers.stop,
            Table(*map(Checked, (hashes, offsets, docs + np.uint32(numbers.start), counts))),
            Table.of(all_tags, np.concatenate([nodes.repeat(tag_counts), nodes])),
            Table.of(np.array(fields, FIELD_KEY), nodes.repeat(field_counts)),
        )
        return segment, rows

    def _project_changes(self, view: View, until: int) -> tuple[dict[str, Array], int]:
        """Return the new rows, and the last commit that did more than add."""
        endings, placements, erasures = [], [], []
        revised_tx, node_count = view.revised_tx, view.tip.node_count
        for commit in self._reader.commits(view.tip.tx, until):
            first_new = node_count
            for entry in commit.decode_entries():
                if isinstance(entry, NodeEntry):
                    node_count += 1
                if not _only_adds(entry, first_new):
                    revised_tx = commit.tx
                if isinstance(entry, EdgeEntry):
                    if entry.type == Link.CONTAINS:
                        placements.append((commit.tx, entry.source, entry.target, entry.linked))
                elif isinstance(entry, EraseEntry):
                    erasures.append(entry.node)
                elif isinstance(entry, RetractEntry):
                    endings.append((commit.tx, 0, entry.node, 0, Ending.RETRACTED))
                elif isinstance(entry, EndEntry) and self._reader.timeline_ended_by(entry) is None:
                    kind = Ending.END_WITHDRAWN if entry.withdrawn else Ending.END
                    endings.append((commit.tx, entry.at, entry.node, entry.by or 0, kind))
        rows = {
            "endings": np.array(endings, ENDING),
            "placements": np.array(placements, PLACEMENT),
            "erasures": np.array(erasures, np.uint32),
        }
        return rows, revised_tx


def _only_adds(entry: Entry, first_new: int) -> bool:
    """It names what is harmless, so that a new sort of entry counts as a revision."""
    if isinstance(entry, NodeEntry):
        return entry.kind in _ADDED
    if isinstance(entry, EdgeEntry):
        return entry.linked and entry.source >= first_new and entry.type == Link.DERIVED_FROM
    return isinstance(entry, TaskEntry)


def _gap(entry: NodeEntry) -> set[int]:
    """An erased event may have been a turn, so it keeps its place between the turns around it."""
    return {Tag.TURN_IN.of(entry.home or 0)} if entry.kind is Kind.EVENT else set()
