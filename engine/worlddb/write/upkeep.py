"""Work on the projections that a caller asks for."""

from worlddb.requests import Optimize, Rebuild
from worlddb.store import Store
from worlddb_ledger.errors import Unavailable


def rebuild(store: Store, request: Rebuild) -> None:
    store.check_writable()
    store.index.rebuild()
    if store.index.error is not None:
        raise Unavailable(store.index.error)


def optimize(store: Store, request: Optimize) -> None:
    store.check_writable()
    store.view()
    store.index.save(thoroughly=True)
