"""Commits the summaries that workers wrote, and drops those whose sources changed meanwhile."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from worlddb.core.store import Store
from worlddb.jobs.consolidation.workers import Attachment
from worlddb.read.facts.authority import Authority
from worlddb.requests import Path
from worlddb.write.graph.programs import link
from worlddb.write.items import Item, embed
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import Content, Draft, EndEntry, Kind, Link, Moment, NodeEntry, sharing_gil

_ALWAYS = Moment.of(datetime.min)


class Job(NamedTuple):
    """One summary to write in `home`, in place of those that it `replaces`."""

    level: int
    home: int
    of_facts: bool
    sources: list[int]
    replaces: list[int]


def withdraw(draft: Draft, summaries: Iterable[int]) -> int:
    """Retire them at every valid time. They were true, so what cites one keeps its support. Return how many stood."""
    standing = [each for each in summaries if draft.node(each).body is not None and not draft.is_retracted(each)]
    standing = [each for each in standing if next(draft.retirements(each), None) != _ALWAYS]
    for summary in standing:
        draft.record(EndEntry(summary, _ALWAYS.us))
    return len(standing)


class StoreSummaries(Write):
    def __init__(self, store: Store, world: Path, author: str) -> None:
        super().__init__(store, world)
        self._author = author
        self.jobs: list[tuple[Job, Item]] = []
        self.dropped: list[Job] = []
        self.stored: list[Job] = []
        self.withdrawn = 0

    def add(self, job: Job, text: str, attachment: Attachment | None) -> None:
        ledger, home = self.store.ledger, self.store.ledger.node(job.home)
        latest = max(ledger.nodes(job.sources), key=lambda stored: (stored.entry.at is not None, stored.entry.at or 0))
        if latest.body is None or home.body is None:
            self.dropped.append(job)
            return
        at = None if latest.entry.at is None else latest.content().at or Moment(latest.entry.at)
        session = home.content().text if home.entry.kind is Kind.SESSION else None
        about = {"level": job.level, "of": "facts" if job.of_facts else "events" if job.level == 1 else "summaries"}
        item = Item(
            Content("summary", text, at=at, session=session, metadata=about | {"by": self._author}, implied=True)
        )
        if attachment is not None:
            item.attachment, item.dimensions = attachment
            item.embedded_by = self.begun_with
        self.jobs.append((job, item))

    def drop_changed(self, authority: Authority) -> None:
        """Just before the commit. What changes later still makes the summary stale, for every read."""
        kept = [each for each in self.jobs if all(map(authority.stands_as_source, each[0].sources))]
        self.dropped += [each[0] for each in self.jobs if each not in kept]
        self.jobs = kept

    def prepare(self) -> None:
        embed(self.store, [item for _, item in self.jobs])

    def expect(self, expected: Expected) -> list[str]:
        return []

    def apply(self, writer: Writer) -> Outcome:
        draft, self.stored, self.withdrawn = writer.draft, [], 0
        for job, item in self.jobs:
            # Only this check is under the lock, since erased text must never come back.
            if any(stored.body is None for stored in draft.nodes(job.sources)):
                continue
            self.withdrawn += withdraw(draft, job.replaces)
            at = item.content.at
            summary = item.store(writer, NodeEntry(item.body.id, Kind.SUMMARY, job.home, at.us if at else None))
            writer.graph.look_ahead((summary, Link.DERIVED_FROM, source) for source in job.sources)
            for source in sharing_gil(job.sources):
                link(writer, summary, Link.DERIVED_FROM, source)
            self.stored.append(job)
        return []
