"""Consolidates now and then on a thread of its own, until the store closes."""

import logging
import threading
import time

from worlddb.consolidate.passes import run_passes
from worlddb.consolidate.run import Run, Stopped
from worlddb.consolidate.workers import LocalWorkers, Models
from worlddb.index.arrays import Damaged
from worlddb.store import Store

_log = logging.getLogger("worlddb")

_PAUSE_LEAST_S, _PAUSE_MOST_S = 1.0, 60.0
# A model that fails on an event is likely to again, and each try may cost money.
_RETRY_S = 600.0


def start_background(store: Store, age_us: int) -> None:
    # A daemon, or the interpreter would wait for it before it closed the store.
    thread = threading.Thread(target=_loop, args=(store, age_us), name="worlddb-consolidate", daemon=True)
    store.consolidation.thread = thread
    thread.start()


def _loop(store: Store, age_us: int) -> None:
    state, retry_at = store.consolidation, 0.0
    while not state.closing.wait(min(max(age_us / 4e6, _PAUSE_LEAST_S), _PAUSE_MOST_S)):
        if not state.running.acquire(blocking=False):
            continue
        workers, view = LocalWorkers(Models(store.extractor, store.summarizer)), store.index.view
        run = Run(store, workers, age_us=age_us, extracts=time.monotonic() >= retry_at)
        try:
            try:
                if run_passes(run).extractions_failed:
                    retry_at = time.monotonic() + _RETRY_S
            except Damaged:
                store.index.rebuild(view)
            state.note(run.error, is_whole=run.extracts and bool(run.counts.total()))
        except Stopped:
            return
        # Nobody waits for this thread, so whatever goes wrong goes to the log and to `stats`.
        except Exception as error:
            state.error = f"Consolidation stopped, and will begin again: {type(error).__name__}: {error}"
            _log.warning("%r", state.error)
        finally:
            state.running.release()
