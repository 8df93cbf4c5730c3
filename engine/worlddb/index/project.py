"""Extends a view with later commits. Live writes, recovery, followers and rebuilding all go through `apply`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array
from worlddb.index.columns import Column
from worlddb.index.node_rows import project_nodes
from worlddb.index.recent_tags import with_run
from worlddb.index.segments import merged, small_groups
from worlddb.index.view import COLUMNS, View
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
)

# A run ends at whichever comes first.
_RUN_NODES, _RUN_CHARACTERS = 16_384, 4_000_000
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
        rows, first = chain.from_iterable(map(changes.take, batches)), view.tip.node_count
        recent_tags = view.recent_tags
        for nodes, contents in _runs(rows):
            segment, more = project_nodes(self._reader, self._worlds, first, nodes, contents)
            columns, first, recent_tags = _extended(columns, more), segment.end, with_run(recent_tags, segment)
            segments[fixed:] = map(merged, small_groups([*segments[fixed:], segment]))
        if view.tip.tx < self._reader.horizon().tx:
            changes.take_forgotten(view, tip)
        return replace(
            view,
            tip=tip,
            columns=_extended(columns, changes.rows()),
            segments=tuple(segments),
            spaces=view.spaces.extended(self._reader, view.generation, tip.node_count),
            revised_tx=changes.revised_tx,
            recent_tags=recent_tags,
        )


class Changes:
    """Gathers the rows of the columns that follow the log's other entries."""

    def __init__(self, reader: Reader, revised_tx: int) -> None:
        self._reader = reader
        # The last commit that did more than add.
        self.revised_tx = revised_tx
        self._endings: list[tuple[int, int, int, int, Ending]] = []
        self._placements: list[tuple[int, int, int, bool]] = []
        self._erasures: list[int] = []

    def take(self, batch: Batch) -> Iterator[tuple[Stored, Content | None]]:
        """Note the batch's changes, and hand on its nodes."""
        tx = batch.tx
        if not batch.kinds <= _ADDED or not all(_only_adds(entry, batch.numbers.start) for entry in batch.changes):
            self.revised_tx = tx
        for entry in batch.changes:
            if isinstance(entry, EdgeEntry):
                if entry.type == Link.CONTAINS:
                    self._placements.append((tx, entry.source, entry.target, entry.linked))
            elif isinstance(entry, EraseEntry):
                self._erasures.append(entry.node)
            elif isinstance(entry, RetractEntry):
                self._endings.append((tx, 0, entry.node, 0, Ending.RETRACTED))
            elif isinstance(entry, EndEntry) and self._reader.timeline_ended_by(entry) is None:
                kind = Ending.END_WITHDRAWN if entry.withdrawn else Ending.END
                self._endings.append((tx, entry.at, entry.node, entry.by or 0, kind))
        return zip(batch.nodes, batch.contents, strict=True)

    def take_forgotten(self, view: View, tip: Tip) -> None:
        """Pruning has taken their erasures out of the log."""
        unknown = (self._reader.forgotten() & BitMap(range(tip.node_count))) - view.erased() - BitMap(self._erasures)
        self._erasures[:0], self.revised_tx = unknown, tip.tx

    def rows(self) -> dict[str, Array]:
        gathered = {"endings": self._endings, "placements": self._placements, "erasures": self._erasures}
        return {name: np.array(rows, COLUMNS[name]) for name, rows in gathered.items() if rows}


def _runs(rows: Iterable[tuple[Stored, Content | None]]) -> Iterator[tuple[list[Stored], list[Content | None]]]:
    nodes, contents, characters = list[Stored](), list[Content | None](), 0
    for stored, content in rows:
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
