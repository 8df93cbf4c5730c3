"""The application of `worlddb serve`: the verbs, the explorer, and the pages about the server."""

import logging
import threading
from functools import partial

import msgspec
import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from worlddb import requests
from worlddb.api.database import Database
from worlddb.remote import wire
from worlddb.remote.access import Access, Forbidden
from worlddb.remote.gateway import Gateway
from worlddb.remote.over_http import MEDIA_TYPE, ROUTE
from worlddb.surfaces.explorer.calls import PageOptions
from worlddb.surfaces.explorer.site import mount
from worlddb.surfaces.http import description, searches, streams
from worlddb.surfaces.http.admission import Admission, Refused
from worlddb.surfaces.http.metrics import Metrics
from worlddb.surfaces.http.routes import JSON, Caller, Routes, as_json
from worlddb.surfaces.http.running import settle_heap
from worlddb.surfaces.http.verbs import ROUTES
from worlddb_ledger import Error

_log = logging.getLogger("worlddb")

_WARMING_AGAIN_S = 10.0


class Server:
    def __init__(self, gateway: Gateway, admission: Admission) -> None:
        self._gateway, self._metrics = gateway, Metrics(gateway, lambda: self.app.calls)
        self._stopping, self._readiness = threading.Event(), "starting"
        self.app: Routes = Routes(gateway.run, admission, self._metrics)
        routes, pages = self.app, self.app.pages
        described, page = msgspec.json.encode(description.openapi()), description.page()
        routes.add(ROUTE, MEDIA_TYPE, lambda _, body, access: gateway.answer(body, access))
        for route in ROUTES:
            is_batched = gateway.gathers and route.path == searches.PATH
            routes.add_json(
                route.path, route.answer, partial(searches.answer_together, gateway, route) if is_batched else None
            )
        streams.mount(routes, gateway.run)
        mount(routes, PageOptions())
        pages.add_route("/health", self._health)
        pages.add_route("/ready", self._ready)
        pages.add_route("/metrics", self._show_metrics)
        pages.add_route("/openapi.json", lambda _: Response(described, media_type=JSON))
        pages.add_route("/docs", lambda _: HTMLResponse(page))
        threading.Thread(target=self._warm_up, name="worlddb-warming", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self.app.admission.close()

    def _warm_up(self) -> None:
        """Load the model and the kernels, which would otherwise hold up the first callers for seconds."""
        database = Database(Caller(self._gateway.run, Access(), b""))
        while not self._stopping.is_set():
            try:
                for name, space in database.stats().spaces.items():
                    if space.vectors and space.dimensions:
                        database.world().search(vector=np.ones(space.dimensions), space=name)
                for lanes in (None, ["words"]):
                    if not self._stopping.is_set():
                        database.world().search("ready", lanes=lanes)
            except Error as error:
                self._readiness = wire.kind_of(error)
                if not self._stopping.wait(_WARMING_AGAIN_S):
                    _log.warning("The server is not ready: %s", error)
            else:
                settle_heap()
                self._readiness = "ok"
                return

    def _health(self, _: Request) -> Response:
        return _status(self._answer_to(requests.GetHead()))

    def _ready(self, _: Request) -> Response:
        if self._stopping.is_set() or self._readiness != "ok":
            return _status("stopping" if self._stopping.is_set() else self._readiness)
        # A standby gives its head even while it cannot be read.
        return _status(self._answer_to(requests.GetModels()))

    def _answer_to(self, request: requests.Request) -> str:
        try:
            self._gateway.run(request, Access(is_local=True))
        except Error as error:
            return wire.kind_of(error)
        return "ok"

    async def _show_metrics(self, request: Request) -> Response:
        try:
            if (await self.app.admission.admit(dict(request.scope["headers"]))).world:
                raise Refused(403, Forbidden("Metrics are about the whole store. Use a token for the root world."))
        except Refused as refusal:
            return Response(as_json(refusal.error), refusal.status, media_type=JSON)
        text = await run_in_threadpool(self._metrics.text)
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


def _status(status: str) -> Response:
    return Response(msgspec.json.encode({"status": status}), 200 if status == "ok" else 503, media_type=JSON)
