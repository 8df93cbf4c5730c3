"""The application of `worlddb serve`: the verbs, the explorer, and the pages about the server."""

import msgspec
from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from worlddb import requests
from worlddb.remote import wire
from worlddb.remote.access import Access, Forbidden
from worlddb.remote.gateway import Gateway
from worlddb.remote.over_http import MEDIA_TYPE, ROUTE
from worlddb.surfaces.explorer.calls import Setting
from worlddb.surfaces.explorer.site import mount
from worlddb.surfaces.http import description
from worlddb.surfaces.http.metrics import Metrics
from worlddb.surfaces.http.routes import JSON, Refused, Routes, as_json
from worlddb.surfaces.http.tokens import Tokens
from worlddb.surfaces.http.verbs import ROUTES
from worlddb_ledger import Error


class Server:
    def __init__(self, gateway: Gateway, tokens: Tokens | None) -> None:
        self._gateway, self._metrics = gateway, Metrics(gateway)
        self._routes = routes = Routes(gateway.run, tokens, self._metrics.note)
        self.app = app = routes.app
        described, page = msgspec.json.encode(description.openapi()), description.page()
        routes.add(ROUTE, MEDIA_TYPE, lambda _, body, access: gateway.answer(body, access))
        for route in ROUTES:
            routes.add_json(route.path, route.answer)
        mount(routes, Setting())
        app.add_route("/health", self._health)
        app.add_route("/metrics", self._show_metrics)
        app.add_route("/openapi.json", lambda _: Response(described, media_type=JSON))
        app.add_route("/docs", lambda _: HTMLResponse(page))

    def _health(self, _: Request) -> Response:
        try:
            self._gateway.run(requests.GetHead(), Access())
        except Error as error:
            return Response(msgspec.json.encode({"status": wire.kind_of(error)}), 503, media_type=JSON)
        return Response(b'{"status":"ok"}', media_type=JSON)

    def _show_metrics(self, request: Request) -> Response:
        try:
            if self._routes.admit(request).world:
                raise Refused(403, Forbidden("Metrics are about the whole store. Use a token for the root world."))
        except Refused as refusal:
            return Response(as_json(refusal.args[1]), refusal.args[0], media_type=JSON)
        return Response(self._metrics.text(), media_type="text/plain; version=0.0.4; charset=utf-8")
