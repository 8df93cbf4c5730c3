"""One run of consolidation: its settings, its counts, and its one way to commit."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from worlddb.core.store import Store
from worlddb.jobs.consolidation.workers import OUTAGES, Workers
from worlddb.jobs.scheduler import Stopped
from worlddb_ledger import Draft, OnProgress, Unavailable, no_progress

_log = logging.getLogger("worlddb")


class _Discarded(Exception):
    """Holds what a dry run's commit would have counted."""


@dataclass
class Run:
    store: Store
    workers: Workers
    is_dry: bool = False
    # Sources younger than this are not summarised yet. None covers everything.
    age_us: int | None = None
    # Whether summaries that another summariser wrote are replaced.
    summarizes_again: bool = False
    # Whether extractions that wait or have failed are tried.
    extracts: bool = True
    progress: OnProgress = no_progress
    stop: threading.Event = field(default_factory=threading.Event)
    counts: Counter[str] = field(default_factory=Counter)
    outages: Counter[str] = field(default_factory=Counter)
    error: str | None = None
    # The commits of summaries that this run has followed to the top, which a later round need not read.
    finished: set[int] = field(default_factory=set)
    # What a worker last took for one summary, and whether all have found the store's files so far.
    summary_s: float = math.inf
    shares_disk: bool = True
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def check(self) -> None:
        if self.stop.is_set() or self.store.jobs.closing.is_set():
            raise Stopped

    def count(self, name: str, number: int) -> None:
        with self._counting:
            self.counts[name] += number

    def commit(self, build: Callable[[Draft], int]) -> int:
        """Return what `build` counted. A dry run drafts the commit, and drops it."""

        def discard(draft: Draft) -> int:
            raise _Discarded(build(draft))

        self.check()
        try:
            return self.store.commit(discard if self.is_dry else build)[0]
        except _Discarded as discarded:
            return int(discarded.args[0])

    def note_failure(self, work: str, error: Exception) -> None:
        self.outages[work] = self.outages[work] + 1 if isinstance(error, Unavailable) else 0
        self.error = f"{work} failed, and consolidate() will retry it: {type(error).__name__}: {error}"[:1000]
        _log.warning("%r", self.error)

    def is_down(self, work: str) -> bool:
        return self.outages[work] >= OUTAGES
