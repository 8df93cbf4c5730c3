"""The application of `worlddb ui`: the page, on a store that is free, served, or held by another process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from starlette.responses import RedirectResponse

from worlddb import requests
from worlddb.api.database import Database
from worlddb.api.opening import open_local
from worlddb.dispatch.executor import Executor
from worlddb.remote.access import allowed
from worlddb.remote.client import RemoteExecutor
from worlddb.remote.gateway import Gateway
from worlddb.remote.local_server import LocalServer
from worlddb.remote.sharing import SharedTransport, is_served
from worlddb.surfaces.explorer.calls import PageOptions
from worlddb.surfaces.explorer.site import mount
from worlddb.surfaces.http.admission import Admission
from worlddb.surfaces.http.routes import Routes
from worlddb.surfaces.http.running import settle_heap
from worlddb.surfaces.http.verbs import ROUTES
from worlddb_ledger import Error, StoreLocked

# The public routes that the page calls. The others, `erase_all` among them, are not served.
_VERBS = (
    "list count search recall profile amend erase accept_merge reject_merge undo_merge "
    "store/head store/stats store/verify store/tenants"
)
_HELD = "Another process has this store open, and runs no server. Close it there and start worlddb ui again."


@contextmanager
def exploring(folder: Path, start: requests.Path) -> Iterator[Routes]:
    with ExitStack() as opened:
        executor, read_only = _open(folder, opened)
        routes = Routes(lambda request, access, _: executor.run(allowed(request, access)), Admission(None))
        for route in ROUTES:
            if route.path.removeprefix("/v1/") in _VERBS.split():
                routes.add_json(route.path, route.answer)
        mount(routes, PageOptions(folder.name, start, read_only))
        routes.pages.add_route("/", lambda _: RedirectResponse("ui/"))
        threading.Thread(target=_warm_up, args=(executor,), name="worlddb-warming", daemon=True).start()
        yield routes


def _warm_up(executor: Executor) -> None:
    """Load the model, the kernels and the rules for dates while the browser starts, or a view would wait for them."""
    # The page shows a failure when it meets it.
    with suppress(Error):
        root = Database(executor).world()
        root.recall("What did I say first, on 2 January or last week?")
        root.search("first", lanes=["words"])
        root.profile("nobody in particular")
    settle_heap()


def _open(folder: Path, opened: ExitStack) -> tuple[Executor, str | None]:
    """Return the way to the store, and why it cannot write."""
    if is_served(folder):
        return opened.enter_context(closing(RemoteExecutor(SharedTransport(folder, {})))), None
    try:
        executor = opened.enter_context(closing(open_local(folder)))
    except StoreLocked:
        return opened.enter_context(closing(open_local(folder, read_only=True))), _HELD
    # So that the other commands, and shared=True, still work meanwhile.
    opened.enter_context(closing(LocalServer(folder, Gateway(executor), may_leave=False)))
    return executor, None
