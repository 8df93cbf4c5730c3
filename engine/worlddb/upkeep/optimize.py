"""`optimize`: does at once what the jobs would do in time, and merges the projections."""

from worlddb.jobs.expiring import expire_now
from worlddb.jobs.purging import purge
from worlddb.requests import Optimize
from worlddb.store import Store


def optimize(store: Store, request: Optimize) -> None:
    store.check_writable()
    expire_now(store)
    purge(store)
    store.view()
    store.index.read_mentions()
    store.index.save(thoroughly=True)
