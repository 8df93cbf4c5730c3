"""Summarises one world, level by level: first its sessions, loose events and facts, and then those summaries."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, islice
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.inputs.values import show_path
from worlddb.jobs.consolidation.backlog import by_home
from worlddb.jobs.consolidation.batches import Job, Order, Written
from worlddb.jobs.consolidation.run import Run
from worlddb.jobs.consolidation.storing import StoreSummaries, withdraw
from worlddb.models.objects import name_of
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import node_fields
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.results import Node, NodeStatus
from worlddb.write.commit import commit
from worlddb_ledger import Draft, FactEntry, Kind, Link, OutOfReach, Place, StoreCorrupt, sharing_gil

SOURCES_MAX = 64

_WORK = "Summarizing"
# New summaries stand beside the one above them until taking them in would reread no more than this many for each.
_REREAD_MAX = 8
_TOUCHED_A_SUMMARY = 4
_RETRY_US = 600_000_000
# A commit waits for this many summaries, or this long. It is the most that a crash has written twice.
_JOBS_A_COMMIT, _COMMIT_S = 64, 2.0
# A remote worker is given about this much work in one call.
_CALL_S = 0.5


class Waiting(NamedTuple):
    """Sources that were too young, or whose summary failed or was dropped, and when to look at them again."""

    nodes: BitMap
    due_us: int


class Summaries:
    def __init__(self, run: Run, world: Place, digested: int) -> None:
        """`digested` counts the nodes that the cursor has passed."""
        self._run, self._store, self._world, self._digested = run, run.store, world, digested
        self._author = name_of(run.workers.models.summarizer)
        self.waiting: list[Waiting] = []
        self.commits: list[int] = []
        self._look()

    def update(self, touched: BitMap) -> None:
        """Work starts from what was touched, so it follows the news and not the size of the world."""
        view = self._reading.view
        facts = self._beside(touched & view.tagged(Tag.KIND.of(Kind.FACT)))
        # Named values are a program's state, such as checkpoints, and may have an expiry that a summary would outlive.
        fresh = touched & view.tagged(Tag.KIND.of(Kind.EVENT))
        for level in count(1):
            self._run.check()
            jobs = [*self._plan(level, fresh, False), *self._plan(level, facts if level == 1 else BitMap(), True)]
            if self._run.is_dry:
                self._run.count("summaries", sum(bool(job.sources) for job in jobs))
                return
            before = self._level(level)
            self._write(jobs)
            self._look()
            if not (made := self._level(level)):
                return
            fresh = (made - before) | (made & touched) | BitMap(old for job in jobs for old in job.replaces)

    def _look(self) -> None:
        self._reading = Reading(self._store.snapshot(), Filter(self._world.path))
        self._authority = Authority(self._reading)

    def _level(self, level: int) -> BitMap:
        """The world's own summaries of that level, standing or not."""
        return self._reading.view.tagged(Tag.SUMMARY_OF.of(self._world.number << 8 | level))

    def _standing(self, nodes: BitMap) -> BitMap:
        return (nodes & self._reading.scope.members) - self._reading.withdrawn.hidden

    def _beside(self, facts: BitMap) -> BitMap:
        """A fact may end others on its timeline, or by going bring one back. A read checks those that this misses."""
        view, found = self._reading.view, facts.copy()
        entries = (stored.entry for stored in sharing_gil(self._store.ledger.each_node(facts)))
        for timeline in BitMap(entry.timeline for entry in entries if isinstance(entry, FactEntry)):
            found |= view.tagged(Tag.TIMELINE.of(timeline))[-SOURCES_MAX:]
        return found

    def _plan(self, level: int, touched: BitMap, of_facts: bool) -> Iterator[Job]:
        if not touched:
            return
        above = self._standing(self._level(level))
        if level > 1:
            touched = touched | BitMap(self._level(level - 1).iter_equal_or_larger(self._newest(above)))
        stale, loose = self._uncovered(touched, above)
        loose = self._standing(loose)
        if of_facts:
            loose = BitMap(filter(self._authority.holds, sharing_gil(loose)))
        if level > 1 and len(self._standing(self._level(level - 1))) < 2:
            loose = BitMap()
        homes = by_home(self._reading.view, loose) if level == 1 else {self._world.number: loose}
        is_any_good = len(above) > len(stale)
        for home, nodes in sorted(homes.items()):
            if (
                nodes
                and is_any_good
                and (last := self._with_room(home, 0 if of_facts else level, above, stale, len(nodes)))
            ):
                if level > 1 and not stale and len(last[1]) > len(nodes) * _REREAD_MAX:
                    return
                if self._is_good(last[0]):
                    stale[last[0]], nodes = last[1], nodes | last[1]
            owners = {min(kept): old for old, sources in stale.items() if (kept := sources & nodes)} if stale else {}
            for first in range(0, len(nodes), SOURCES_MAX):
                sources = list(nodes[first : first + SOURCES_MAX])
                replaces = [owners[source] for source in sources if source in owners]
                for old in replaces:
                    del stale[old]
                if level > 1 or self._is_due(sources):
                    yield Job(level, home, of_facts, sources, replaces)
        if stale:
            yield Job(level, self._world.number, of_facts, [], sorted(stale))

    def _newest(self, above: BitMap) -> int:
        """Those left to stand beside come after this one. What a run that was cut short wrote does not count."""
        count = above.range_cardinality(0, self._digested)
        return above[count - 1] if count else 0

    def _uncovered(self, touched: BitMap, above: BitMap) -> tuple[dict[int, BitMap], BitMap]:
        """Return the stale summaries of the nodes, each with its sources, and all that then has no summary."""
        graph, covered, stale = self._reading.graph, BitMap(), dict[int, BitMap]()
        # Where most was touched, it is less work to go through the summaries than to look for them.
        loose = (node for node in sharing_gil(touched) if node not in covered)
        found = (each for node in loose for each in graph.sources(node, Link.DERIVED_FROM) if each in above)
        for summary in sharing_gil(above) if _TOUCHED_A_SUMMARY * len(above) <= len(touched) else found:
            if (sources := BitMap(graph.targets(summary, Link.DERIVED_FROM))).intersect(touched):
                covered |= sources
                if not self._is_good(summary):
                    stale[summary] = sources
        return stale, BitMap.union(touched - covered, *stale.values())

    def _is_good(self, summary: int) -> bool:
        if self._run.summarizes_again and self._store.ledger.node(summary).content().metadata["by"] != self._author:
            return False
        return self._authority.holds(summary)

    def _with_room(
        self, home: int, slot: int, above: BitMap, stale: dict[int, BitMap], wanted: int
    ) -> tuple[int, BitMap] | None:
        """The newest summary of the same sort, if the new sources fit in it, so that small ones do not pile up."""
        alike = above and self._reading.view.tagged(Tag.SUMMARY_IN.of(home << 8 | slot)) & above
        if not alike or alike.max() in stale:
            return None
        sources = BitMap(self._reading.graph.targets(alike.max(), Link.DERIVED_FROM))
        return (alike.max(), sources) if len(sources) + wanted <= SOURCES_MAX else None

    def _is_due(self, sources: list[int]) -> bool:
        """A source is as old as its date or, with none, its arrival."""
        if (age_us := self._run.age_us) is None:
            return True
        due_us = max(stored.start for stored in self._store.ledger.nodes(sources)) + age_us
        if due_us > self._store.ledger.clock_us():
            self.waiting.append(Waiting(BitMap(sources), due_us))
        return due_us <= self._store.ledger.clock_us()

    def _write(self, jobs: list[Job]) -> None:
        run, write, since = self._run, self._new_write(), time.monotonic()
        if unreplaced := [old for job in jobs if not job.sources for old in job.replaces]:
            run.count("summaries_withdrawn", run.commit(partial(self._withdraw, unreplaced)))
        for job, outcome in self._outcomes(job for job in jobs if job.sources):
            if outcome is None:
                self.waiting.append(Waiting(BitMap(job.sources), 0))
            elif isinstance(outcome, StoreCorrupt):
                raise outcome
            elif isinstance(outcome, Exception):
                run.note_failure(_WORK, outcome)
                self._put_off(job)
            else:
                run.outages[_WORK] = 0
                write.add(job, outcome)
                if len(write.jobs) >= _JOBS_A_COMMIT or time.monotonic() > since + _COMMIT_S:
                    self._commit(write)
                    write, since = self._new_write(), time.monotonic()
        self._commit(write)

    def _withdraw(self, summaries: list[int], draft: Draft) -> int:
        if withdrawn := withdraw(draft, summaries):
            self.commits.append(draft.tx)
        return withdrawn

    def _outcomes(self, jobs: Iterator[Job]) -> Iterator[tuple[Job, Written | Exception | None]]:
        run = self._run
        for batch, reply in run.workers.map("summarize", self._orders(jobs)):
            if isinstance(reply, OutOfReach):
                run.shares_disk = False
                ((_, reply),) = run.workers.map("summarize", [(batch, self._order(batch))])
            outcomes, seconds = ([reply] * len(batch), _CALL_S * len(batch)) if isinstance(reply, Exception) else reply
            run.summary_s = seconds / len(batch) or run.summary_s
            yield from zip(batch, outcomes, strict=True)

    def _orders(self, jobs: Iterator[Job]) -> Iterator[tuple[list[Job], Order]]:
        """A slow model gets one job at a time, so that it is never shown what was erased a while ago."""
        run = self._run
        for first in jobs:
            run.check()
            if run.is_down(_WORK):
                self._put_off(first)
                continue
            more = min(int(_CALL_S / run.summary_s), _JOBS_A_COMMIT - 1) if run.workers.are_remote else 0
            yield (batch := [first, *islice(jobs, more)]), self._order(batch)

    def _order(self, jobs: list[Job]) -> Order:
        run, worlds, ledger = self._run, self._store.worlds, self._store.ledger
        numbers = BitMap(chain((job.home for job in jobs), *(job.sources for job in jobs)))
        parcel = ledger.parcel(numbers, self._reading.view.tip, names_files=run.workers.are_remote and run.shares_disk)
        of_facts = [source for job in jobs if job.of_facts for source in job.sources]
        facts = {
            number: Node(*node_fields(worlds, ledger, stored, NodeStatus.HOLDS)).fact
            for number, stored in sharing_gil(zip(of_facts, ledger.each_node(of_facts), strict=True))
            if stored.body is not None
        }
        return Order(show_path(self._world.path), jobs, parcel, facts, run.workers.are_remote)

    def _put_off(self, job: Job) -> None:
        self._run.count("summaries_failed", 1)
        self.waiting.append(Waiting(BitMap(job.sources), self._store.ledger.clock_us() + _RETRY_US))

    def _new_write(self) -> StoreSummaries:
        return StoreSummaries(self._store, self._world.path, self._reading.view.tip)

    def _commit(self, write: StoreSummaries) -> None:
        if write.jobs:
            self._run.check()
            write.drop_changed(Authority(Reading(self._store.snapshot(), Filter(self._world.path))))
            write.prepare()
            tx = commit(self._store, [write]).tx
            if write.mentions:
                self._store.view().mentions.take(write.mentions)
            self.commits += [tx] if len(write.jobs) > len(write.lost) else []
        dropped = [*write.dropped, *write.lost]
        self.waiting += (Waiting(BitMap(job.sources), 0) for job in dropped)
        self._run.count("summaries", len(write.jobs) - len(write.lost))
        self._run.count("summaries_withdrawn", write.withdrawn)
        self._run.count("proposals_dropped", len(dropped))
