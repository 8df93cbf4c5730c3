"""Commits the summaries that workers wrote, and drops those whose sources changed meanwhile."""

from collections.abc import Iterable
from datetime import datetime

from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.jobs.consolidation.batches import Job, Written
from worlddb.jobs.consolidation.pooling import pool
from worlddb.read.facts.authority import Authority
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.text.term_counts import Hashed, take_hashed
from worlddb.write.items import Item, embed
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import (
    Content,
    Draft,
    EndEntry,
    Kind,
    Link,
    Moment,
    NodeEntry,
    Tip,
    pack_each,
    sharing_gil,
)

_ALWAYS = Moment.of(datetime.min)


def withdraw(draft: Draft, summaries: Iterable[int]) -> int:
    """Retire them at every valid time. They were true, so what cites one keeps its support. Return how many stood."""
    standing = [
        each for each in sharing_gil(summaries) if draft.node(each).body is not None and not draft.is_retracted(each)
    ]
    standing = [each for each in standing if next(draft.retirements(each), None) != _ALWAYS]
    for summary in standing:
        draft.record(EndEntry(summary, _ALWAYS.us))
    return len(standing)


class StoreSummaries(Write):
    def __init__(self, store: Store, planned: Tip) -> None:
        """No source was erased at `planned`. Each job names its own home."""
        super().__init__(store, ())
        self._planned = planned
        self._hashed: list[Hashed] = []
        # For each job's item: the number of a space, and the pooled vector there.
        self._pooled: dict[Item, list[tuple[int, bytes]]] = {}
        self._mentions: dict[Item, set[int]] = {}
        # Of the summaries that were stored, by their numbers.
        self.mentions: dict[int, set[int]] = {}
        self.jobs: list[tuple[Job, Item]] = []
        self.dropped: list[Job] = []
        self.lost: list[Job] = []
        self.withdrawn = 0

    def add(self, job: Job, written: Written) -> None:
        item = Item(written.body.content or Content("", ""), written.body)
        if written.attachment is not None:
            item.attachment, item.dimensions = written.attachment
            item.embedded_by = self.begun_with
        if written.mentions is not None:
            self._mentions[item] = written.mentions
        self._hashed.append(take_hashed(item.content.text, written.terms))
        self.jobs.append((job, item))

    def drop_changed(self) -> None:
        """Just before the commit. What changes later still makes the summary stale, for every read."""
        snapshot, jobs, self.jobs = self.store.snapshot(), self.jobs, []
        authorities = {world: Authority(Reading(snapshot, Filter(world))) for world in {job.world for job, _ in jobs}}
        for job, item in jobs:
            reading = (authority := authorities[job.world]).reading
            sources = BitMap(job.sources)
            stand = sources <= reading.scope.members and not sources.intersect(reading.withdrawn.hidden)
            if all(map(authority.holds, sources)) if job.of_facts else stand:
                self.jobs.append((job, item))
            else:
                self.dropped.append(job)

    def prepare(self) -> None:
        embed(self.store, items := [item for _, item in self.jobs])
        self._pooled = {item: [] for item in items}
        for space, places, vectors in pool(self.store, [job.sources for job, _ in self.jobs]):
            having = [items[place] for place in places]
            for item, packed in zip(
                having, pack_each([len(each.content.text) for each in having], vectors), strict=True
            ):
                self._pooled[item].append((space, packed))

    def expect(self, expected: Expected) -> list[str]:
        return []

    def apply(self, writer: Writer) -> Outcome:
        draft, self.lost, self.mentions = writer.draft, [], {}
        # Only this check is under the lock, since erased text must never come back.
        if draft.erased != self._planned.erased:
            self.lost = [
                job for job, _ in self.jobs if not all(each.body for each in draft.nodes([job.home, *job.sources]))
            ]
        kept = [(job, item) for job, item in self.jobs if job not in self.lost]
        self.withdrawn = withdraw(draft, [old for job, _ in kept for old in job.replaces])
        for job, item in sharing_gil(kept, 4):
            at = item.content.at
            summary = item.store(writer, NodeEntry(item.body.id, Kind.SUMMARY, job.home, at.us if at else None))
            if item in self._mentions:
                self.mentions[summary] = self._mentions[item]
            for space, packed in self._pooled[item]:
                draft.attach_vectors(space, summary, packed)
            # Nothing leads to a new node, so the handler's search for a cycle is spared.
            draft.link_new(summary, Link.DERIVED_FROM, job.sources)
        return []
