"""Commits the outcome of an extraction: its facts and the end of its tasks together, and only once."""

import logging
from collections.abc import Sequence

from worlddb.core.store import Store
from worlddb.jobs.consolidation.reextraction import Reextraction, read_reextraction
from worlddb.requests import Path, Retract
from worlddb.write.commit import commit
from worlddb.write.endings import RetractNode
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import InvalidInput, Link, NotFound, Progress, Reader, Rejected, Task, TaskEntry

_log = logging.getLogger("worlddb")


def progress_of(reader: Reader, event: int) -> Progress:
    return reader.progress_of(Task.EXTRACT, event)


def commit_extracted(
    store: Store, world: Path, events: Sequence[int], proposals: list[list[Write]], dropped: int
) -> int:
    """Return how many proposals were dropped in all. One that the commit refuses is left out, and the rest go in."""
    kept = [_Proposed(store, world, writes) for writes in proposals]
    for proposal in kept:
        proposal.prepare()
    while True:
        try:
            commit(store, [_NoteProgress(store, world, events, Progress.DONE, dropped), *kept])
        except _Refused as refusal:
            _log.info("A proposal was dropped. %r", str(refusal.__cause__))
            kept.remove(refusal.args[0])
            dropped += 1
        else:
            return dropped


def record_failure(store: Store, world: Path, events: Sequence[int]) -> None:
    commit(store, [_NoteProgress(store, world, events, Progress.FAILED, 0)])


class _Refused(Exception):
    """Holds the proposal that was refused."""


class _NoteProgress(Write):
    def __init__(self, store: Store, world: Path, events: Sequence[int], progress: Progress, dropped: int) -> None:
        super().__init__(store, world)
        self._events, self._progress, self._dropped = events, progress, dropped

    def expect(self, expected: Expected) -> list[str]:
        return []

    def apply(self, writer: Writer) -> Outcome:
        again = read_reextraction(writer.draft)
        for place, event in enumerate(self._events):
            # Progress only advances: a commit of unknown outcome may have been stored after all.
            if progress_of(writer.draft, event) < self._progress:
                writer.draft.record(TaskEntry(Task.EXTRACT, event, self._progress, 0 if place else self._dropped))
                if self._progress is Progress.DONE and event < again.nodes:
                    self._retract_earlier(writer, again, event)
        return []

    def _retract_earlier(self, writer: Writer, again: Reextraction, event: int) -> None:
        """What the last extractor drew from the event goes in the same commit, and `known_at` still shows it."""
        draft, graph = writer.draft, writer.graph
        for fact in list(graph.sources(event, Link.DERIVED_FROM)):
            stored = draft.node(fact)
            is_last = again.replaces(fact, stored) and max(graph.targets(fact, Link.DERIVED_FROM)) == event
            if is_last and not draft.is_retracted(fact):
                RetractNode(self.store, Retract(self.world, stored.entry.id.hex())).apply(writer)


class _Proposed(Write):
    def __init__(self, store: Store, world: Path, writes: list[Write]) -> None:
        super().__init__(store, world)
        self._writes = writes

    def prepare(self) -> None:
        for write in self._writes:
            write.prepare()

    def expect(self, expected: Expected) -> list[str]:
        return []

    def apply(self, writer: Writer) -> Outcome:
        try:
            return [item for write in self._writes for item in write.apply(writer)]
        except (InvalidInput, NotFound, Rejected) as error:
            raise _Refused(self) from error
