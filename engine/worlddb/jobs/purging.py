"""The purge, which removes erased bytes from every file, and the job that starts it soon after an erasure."""

import time

from worlddb.core.store import Store
from worlddb.jobs.scheduler import Steps, Wait, Work
from worlddb_ledger import Setting, pack, purge_ledger

# One purge serves a whole burst of erasures, but does not wait for ever for its end.
_QUIET_S, _GATHERING_MOST_S = 3.0, 27.0
# So a store that erases constantly spends at most a quarter of its time purging.
_REST_PER_SECOND_WORKED = 3


def purge(store: Store) -> None:
    """Does nothing if nothing awaits it. It is recorded last, so one that was cut short is done again."""
    with store.purging:
        if not _is_due(store):
            return
        view = store.view()
        count, erased = view.tip.erased, view.erased()
        # It would keep the files that are replaced on the disk.
        del view
        purge_ledger(store.ledger)
        store.index.save(purging=erased)
        store.device.release()
        store.ledger.maintain(lambda draft: draft.set_setting(Setting.PURGED, pack(count)))


def purge_after_erasures(store: Store) -> Steps:
    rested_at = 0.0
    while True:
        if not _is_due(store):
            yield _next_erasure(store)
        latest, seen = time.monotonic() + _GATHERING_MOST_S, -1
        while seen < store.shown.erased and time.monotonic() < latest:
            seen = store.shown.erased
            yield Wait("the erasures to end", _QUIET_S)
        if (rest_s := rested_at - time.monotonic()) > 0:
            yield Wait("the rest after the last purge to end", rest_s)
        if _is_due(store):
            yield Work("removing erased bytes")
            began = time.monotonic()
            purge(store)
            rested_at = (ended := time.monotonic()) + _REST_PER_SECOND_WORKED * (ended - began)


def _is_due(store: Store) -> bool:
    return store.shown.erased > store.ledger.purged()


def _next_erasure(store: Store) -> Wait:
    purged = store.ledger.purged()
    return Wait("an erasure", until=lambda: store.shown.erased > purged)
