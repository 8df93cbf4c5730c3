"""Has the workers write the summaries that are planned, and commits them. Worlds share calls and commits, no more."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from pyroaring import BitMap

from worlddb.jobs.consolidation.batches import Job, Order, Written
from worlddb.jobs.consolidation.run import Run
from worlddb.jobs.consolidation.storing import StoreSummaries, withdraw
from worlddb.jobs.consolidation.summaries import Waiting
from worlddb.read.nodes import node_fields
from worlddb.results import Node, NodeStatus
from worlddb.write.commit import commit
from worlddb_ledger import Draft, OutOfReach, StoreCorrupt, sharing_gil

_WORK = "Summarizing"
_RETRY_US = 600_000_000
# A commit waits for this many summaries, or this long. It is the most that a crash has written twice.
_JOBS_PER_COMMIT, _COMMIT_S = 128, 2.0
# A remote worker is given about this much work in one call.
_CALL_S = 0.5


class Writing:
    def __init__(self, run: Run) -> None:
        """Make it before the plans, so that no source of theirs was erased when it began."""
        self._run, self._store, self._planned = run, run.store, run.store.tip()
        self.waiting: list[Waiting] = []
        self.commits: list[int] = []

    def write(self, plans: list[Iterator[list[Job]]]) -> None:
        """The first level of each world, then the second, and so on."""
        while levels := [jobs for plan in plans if (jobs := next(plan, None)) is not None]:
            jobs = list(chain.from_iterable(levels))
            if self._run.is_dry:
                self._run.count("summaries", sum(bool(job.sources) for job in jobs))
                return
            self._write(jobs)

    def _write(self, jobs: list[Job]) -> None:
        run, write, since = self._run, StoreSummaries(self._store, self._planned), time.monotonic()
        if unreplaced := [old for job in jobs if not job.sources for old in job.replaces]:
            run.count("summaries_withdrawn", run.commit(partial(self._withdraw, unreplaced)))
        most = _JOBS_PER_COMMIT if run.workers.are_remote else 1
        for job, outcome in self._outcomes((job for job in jobs if job.sources), most):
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
                if len(write.jobs) >= _JOBS_PER_COMMIT or time.monotonic() > since + _COMMIT_S:
                    self._commit(write)
                    write, since = StoreSummaries(self._store, self._planned), time.monotonic()
        self._commit(write)

    def _withdraw(self, summaries: list[int], draft: Draft) -> int:
        if withdrawn := withdraw(draft, summaries):
            self.commits.append(draft.tx)
        return withdrawn

    def _outcomes(self, jobs: Iterator[Job], most: int) -> Iterator[tuple[Job, Written | Exception | None]]:
        run = self._run
        for batch, reply in run.workers.map("summarize", self._orders(jobs, most)):
            if isinstance(reply, OutOfReach):
                run.shares_disk = False
                yield from self._outcomes(iter(batch), most)
            elif not isinstance(reply, Exception):
                outcomes, seconds = reply
                run.summary_s = seconds / len(batch) or run.summary_s
                yield from zip(batch, outcomes, strict=True)
            elif len(batch) > 1:
                # One at a time, so that a job that kills its worker does not hold back the others.
                yield from self._outcomes(iter(batch), 1)
            else:
                yield batch[0], reply

    def _orders(self, jobs: Iterator[Job], most: int) -> Iterator[tuple[list[Job], Order]]:
        """A slow model gets one job at a time, so that it is never shown what was erased a while ago."""
        run = self._run
        for first in jobs:
            run.check()
            if run.is_down(_WORK):
                self._put_off(first)
                continue
            batch = [first, *islice(jobs, min(int(_CALL_S / run.summary_s), most - 1))]
            yield batch, self._order(batch)

    def _order(self, jobs: list[Job]) -> Order:
        run, worlds, ledger = self._run, self._store.worlds, self._store.ledger
        numbers = BitMap(chain((job.home for job in jobs), *(job.sources for job in jobs)))
        parcel = ledger.parcel(numbers, self._planned, names_files=run.workers.are_remote and run.shares_disk)
        of_facts = [source for job in jobs if job.of_facts for source in job.sources]
        facts = {
            number: Node(*node_fields(worlds, ledger, stored, NodeStatus.HOLDS)).fact
            for number, stored in sharing_gil(zip(of_facts, ledger.each_node(of_facts), strict=True))
            if stored.body is not None
        }
        return Order(jobs, parcel, facts, run.workers.are_remote)

    def _put_off(self, job: Job) -> None:
        self._run.count("summaries_failed", 1)
        self.waiting.append(Waiting(BitMap(job.sources), self._store.ledger.clock_us() + _RETRY_US))

    def _commit(self, write: StoreSummaries) -> None:
        if write.jobs:
            self._run.check()
            write.drop_changed()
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
