"""`optimize`: applies retention, removes erased bytes from every file, and merges the projections."""

from worlddb.consolidate.expiry import expire
from worlddb.requests import Optimize
from worlddb.store import Store
from worlddb_ledger.reader import PURGED
from worlddb_ledger.tables import pack


def optimize(store: Store, request: Optimize) -> None:
    """The purge is recorded last, so the next call repeats one that a crash cut short."""
    store.check_writable()
    expire(store)
    erased = store.view().tip.erased
    must_purge = erased > store.ledger.purged()
    if must_purge:
        store.index.rebuild()
        store.device.release()
    store.index.save(thoroughly=True)
    if must_purge:
        store.ledger.purge()
        store.ledger.maintain(lambda draft: draft.set_setting(PURGED, pack(max(erased, draft.purged()))))
