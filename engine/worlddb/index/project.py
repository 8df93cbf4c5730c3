"""Extends a view with later commits. Live writes, recovery, followers and rebuilding all go through `apply`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, compact_union, to_bitmap, to_ordinals
from worlddb.index.columns import Column
from worlddb.index.flags import Flags
from worlddb.index.node_rows import project_nodes
from worlddb.index.postings import Table
from worlddb.index.recent_tags import with_run
from worlddb.index.segments import Segment, merged, small_groups
from worlddb.index.view import COLUMNS, OF_NODES, View
from worlddb.index.withdrawals import Ending
from worlddb_ledger import (
    MEMORIES,
    PLACES,
    Batch,
    Change,
    Content,
    EdgeEntry,
    EndEntry,
    EraseEntry,
    Kind,
    Link,
    Reader,
    RetractEntry,
    Stored,
    TaskEntry,
    Tip,
    Worlds,
    read_batches,
    read_columns,
)

# A run ends at whichever comes first.
_RUN_NODES, _RUN_CHARACTERS = 16_384, 4_000_000
# Fewer forgotten nodes than this in a row are projected like any stubs.
_GAP_NODES_MIN = 1024
_ADDED = MEMORIES | PLACES | {Kind.TIMELINE}


class Projector:
    def __init__(self, reader: Reader, worlds: Worlds) -> None:
        self._reader, self._worlds = reader, worlds

    def extend(self, view: View, tip: Tip, fixed_segments: int = 0, at_hand: Mapping[int, Batch] = {}) -> View:
        """Return the view at `tip`, from the batches `at_hand` and, for the commits that it lacks, from the ledger."""
        return self.apply(view, read_batches(self._reader, view.tip, tip.tx, at_hand), tip, fixed_segments)

    def apply(self, view: View, batches: Iterable[Batch], tip: Tip, fixed_segments: int = 0) -> View:
        """Saved segments, and the first `fixed_segments`, are not merged."""
        columns, segments, changes = view.columns, list(view.segments), Changes(self._reader, view.revised_tx)
        fixed = max(fixed_segments, sum(segment.saved is not None for segment in segments))
        first, recent_tags, spaces = view.tip.node_count, view.recent_tags, view.spaces
        stubs, gaps = BitMap(), BitMap()
        for run in _runs(self._rows(batches, changes)):
            if isinstance(run, range):
                segment = Segment.of_tags(first, run.stop, Table.of(np.empty(0, np.uint64), np.empty(0, np.uint32)))
                columns = columns | {name: columns[name].with_zeros(len(run)) for name in OF_NODES}
                spaces = spaces.extended(self._reader, view.generation, first)
                spaces = spaces.extended(self._reader, view.generation, run.stop, forgotten=True)
                gaps.add_range(run.start, run.stop)
            else:
                segment, more = project_nodes(self._reader, self._worlds, first, *run)
                columns = _extended(columns, more)
                changes.take_timelines(run[0])
                stubs.update(number for number, content in enumerate(run[1], first) if content is None)
            first, recent_tags = segment.end, with_run(recent_tags, segment)
            segments[fixed:] = map(merged, small_groups([*segments[fixed:], segment]))
        if view.tip.tx < self._reader.horizon().tx:
            changes.take_forgotten(tip)
        if gaps:
            view.mentions.pass_over(gaps)
        return replace(
            view,
            tip=tip,
            columns=_extended(columns, changes.rows()),
            segments=tuple(segments),
            spaces=spaces.extended(self._reader, view.generation, tip.node_count),
            revised_tx=changes.revised_tx,
            recent_tags=recent_tags,
            erasures=compact_union(view.erasures, changes.erasures),
            flags=view.flags.with_more(changes.flags(columns["facts"])),
            # Nothing is projected of a node that is erased already.
            purged=compact_union(compact_union(view.purged, stubs), gaps),
            forgotten=compact_union(view.forgotten, gaps),
        )

    def _rows(self, batches: Iterable[Batch], changes: "Changes") -> Iterator[tuple[Stored, Content | None] | range]:
        """A range stands for many forgotten nodes, which are not read."""
        for batch in batches:
            rows, numbers = changes.take(batch), batch.numbers
            if len(numbers) >= _GAP_NODES_MIN:
                left = BitMap(numbers) - self._reader.forgotten()
                if len(gap := range(numbers.start, left.min() if left else numbers.stop)) >= _GAP_NODES_MIN:
                    yield gap
                    rows = zip(*read_columns(self._reader, numbers[len(gap) :]), strict=True)
            yield from rows


class Changes:
    """Gathers the flags, and the rows of the columns that follow the log's other entries."""

    def __init__(self, reader: Reader, revised_tx: int) -> None:
        self._reader = reader
        # The last commit that did more than add.
        self.revised_tx = revised_tx
        self._endings: list[tuple[int, int, int, int, Ending]] = []
        self._placements: list[tuple[int, int, int, bool]] = []
        self._linked = {link: BitMap() for link in (Link.CONTRADICTS, Link.MERGED, Link.TWIN)}
        self.erasures, self._spread, self._ended_timelines = BitMap(), BitMap(), BitMap()

    def take(self, batch: Batch) -> Iterator[tuple[Stored, Content | None]]:
        """Note the batch's changes, and hand on its nodes."""
        tx = batch.tx
        if not batch.kinds <= _ADDED or not all(_only_adds(entry, batch.numbers.start) for entry in batch.changes):
            self.revised_tx = tx
        for entry in batch.changes:
            if isinstance(entry, EdgeEntry):
                if entry.type == Link.CONTAINS:
                    self._placements.append((tx, entry.source, entry.target, entry.linked))
                elif entry.type in self._linked:
                    self._linked[Link(entry.type)].update((entry.source, entry.target))
            elif isinstance(entry, EraseEntry):
                self.erasures.add(entry.node)
            elif isinstance(entry, RetractEntry):
                self._endings.append((tx, 0, entry.node, 0, Ending.RETRACTED))
            elif (timeline := self._reader.timeline_ended_by(entry)) is not None:
                self._ended_timelines.add(timeline)
            elif isinstance(entry, EndEntry):
                kind = Ending.END_WITHDRAWN if entry.withdrawn else Ending.END
                self._endings.append((tx, entry.at, entry.node, entry.by or 0, kind))
        return zip(batch.nodes, batch.contents, strict=True)

    def take_timelines(self, nodes: Iterable[Stored]) -> None:
        for entry in (stored.entry for stored in nodes if stored.entry.kind is Kind.TIMELINE):
            if entry.about is not None and self._reader.node(entry.about).entry.home != entry.home:
                self._spread.add(entry.about)

    def take_forgotten(self, tip: Tip) -> None:
        """Pruning has taken their erasures out of the log."""
        self.erasures |= self._reader.forgotten() & BitMap(range(tip.node_count))
        self.revised_tx = tip.tx

    def flags(self, facts: Column) -> Flags:
        revised = self._ended_timelines
        if self.erasures:
            timelines = facts.take(to_ordinals(self.erasures))["timeline"]
            revised = revised | to_bitmap(timelines[timelines > 0])
        disputed, merged, twinned = self._linked.values()
        return Flags(disputed, merged, twinned, self._spread, revised)

    def rows(self) -> dict[str, Array]:
        gathered = {"endings": self._endings, "placements": self._placements}
        return {name: np.array(rows, COLUMNS[name]) for name, rows in gathered.items() if rows}


def _runs(
    rows: Iterable[tuple[Stored, Content | None] | range],
) -> Iterator[tuple[list[Stored], list[Content | None]] | range]:
    nodes, contents, characters = list[Stored](), list[Content | None](), 0
    for row in rows:
        if isinstance(row, range):
            if nodes:
                yield nodes, contents
            yield row
            nodes, contents, characters = [], [], 0
            continue
        stored, content = row
        nodes.append(stored)
        contents.append(content)
        characters += len(content.text) if content else 0
        if len(nodes) == _RUN_NODES or characters >= _RUN_CHARACTERS:
            yield nodes, contents
            nodes, contents, characters = [], [], 0
    if nodes:
        yield nodes, contents


def _extended(columns: dict[str, Column], rows: dict[str, Array]) -> dict[str, Column]:
    return columns | {name: columns[name].extended(more) for name, more in rows.items()}


def _only_adds(entry: Change, first_new: int) -> bool:
    """It names what is harmless, so that a new sort of entry counts as a revision."""
    if isinstance(entry, EdgeEntry):
        return entry.linked and entry.source >= first_new and entry.type == Link.DERIVED_FROM
    return isinstance(entry, TaskEntry)
