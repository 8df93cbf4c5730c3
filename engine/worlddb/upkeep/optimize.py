"""`optimize`: does at once what the jobs would do in time, and merges the projections."""

from worlddb.core.store import Store
from worlddb.jobs.expiring import expire_now
from worlddb.jobs.pruning import prune
from worlddb.jobs.purging import purge
from worlddb.requests import Optimize, Request


class FinishIndexes(Request, frozen=True):
    """The part of `optimize` that erases nothing and lifts no hold."""


def optimize(store: Store, request: Optimize) -> None:
    store.check_writable()
    expire_now(store)
    purge(store)
    prune(store)
    finish_indexes(store, FinishIndexes())


def finish_indexes(store: Store, request: FinishIndexes) -> None:
    store.check_writable()
    store.view()
    store.index.read_mentions()
    store.index.save(thoroughly=True)
    # The write-ahead log is kept until each family has been flushed.
    store.ledger.storage.flush()
