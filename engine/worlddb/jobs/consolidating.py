"""The job that consolidates."""

import time
from functools import partial

from worlddb.core.store import Store
from worlddb.jobs.consolidation.cursor import Cursor, read_cursor
from worlddb.jobs.consolidation.passes import run_passes
from worlddb.jobs.consolidation.run import Run
from worlddb.jobs.consolidation.workers import LocalWorkers, Models
from worlddb.jobs.scheduler import Steps, Wait, Work
from worlddb_ledger import Task

_PAUSE_LEAST_S, _PAUSE_MOST_S = 1.0, 60.0
# A model that fails on an event is likely to again, and each try may cost money.
_RETRY_S = 600.0


def consolidate_regularly(store: Store, age_us: int) -> Steps:
    retry_at = 0.0
    while True:
        yield Wait("its next run", min(max(age_us / 4e6, _PAUSE_LEAST_S), _PAUSE_MOST_S))
        yield Work("consolidating")
        if _run(store, age_us, extracts=time.monotonic() >= retry_at):
            retry_at = time.monotonic() + _RETRY_S
        if _is_done(store, tx := store.shown.tx):
            yield Wait("a write", until=partial(store.has_passed, tx))


def _run(store: Store, age_us: int, *, extracts: bool) -> bool:
    """Return whether an extraction failed. A run by hand that is under way does the work instead."""
    state = store.consolidation
    if not state.running.acquire(blocking=False):
        return False
    try:
        run = Run(store, LocalWorkers(Models(store.extractor, store.summarizer)), age_us=age_us, extracts=extracts)
        report = run_passes(run)
        state.note(run.error, is_whole=extracts and bool(run.counts.total()))
    except Exception as error:
        state.error = f"Consolidation stopped, and will begin again: {type(error).__name__}: {error}"
        raise
    finally:
        state.running.release()
    return bool(report.extractions_failed)


def _is_done(store: Store, tx: int) -> bool:
    """With a half-life, reads leave uses for a run to save."""
    is_extracted = store.extractor is None or not any(store.ledger.unfinished(Task.EXTRACT))
    return is_extracted and store.half_life_us is None and read_cursor(store.ledger) == Cursor(tx)
