"""The HTTP application: who may call, how much, and the way from a route to the gateway."""

import asyncio
import ipaddress
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from blake3 import blake3
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from worlddb import limits, requests
from worlddb.api.database import Database
from worlddb.executor import Batch
from worlddb.remote import wire
from worlddb.remote.access import Access, Forbidden
from worlddb.remote.gateway import Gateway
from worlddb.remote.over_http import MEDIA_TYPE, ROUTE
from worlddb.surfaces.http import description
from worlddb.surfaces.http.metrics import Metrics
from worlddb.surfaces.http.tokens import Tokens
from worlddb.surfaces.http.verbs import VERBS, Verb
from worlddb_ledger.errors import Error, InvalidInput, OutcomeUnknown, Unavailable

_log = logging.getLogger("worlddb")

_JSON = "application/json"
_THREADS = 64
_STATUS_OF = {"InvalidInput": 400, "NotFound": 404, "Rejected": 409, "Unavailable": 503}

# A reply's bytes, the name of what was asked, and its error.
Answer = tuple[bytes, str, Error | None]


class _Refused(Exception):
    """Holds a status, and the error for the caller."""


class _Caller(NamedTuple):
    """An executor for one request's `Database`."""

    gateway: Gateway
    access: Access
    once: bytes

    def run(self, request: requests.Request) -> Any:
        return self.gateway.run(request, self.access, self.once)

    def batch(self) -> Batch:
        raise InvalidInput("The JSON routes have no transactions. Use worlddb.connect.")

    def close(self) -> None:
        pass


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Server:
    def __init__(self, gateway: Gateway, tokens: Tokens | None) -> None:
        self._gateway, self._tokens, self._metrics = gateway, tokens, Metrics(gateway)
        self.threads = ThreadPoolExecutor(_THREADS, "worlddb-http")
        self._calls = self._body_bytes = 0
        self.app = app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
        described, page = msgspec.json.encode(description.openapi()), description.page()
        app.add_route(ROUTE, self._route(MEDIA_TYPE, lambda _, body, access: gateway.answer(body, access)), ["POST"])
        for verb in VERBS:
            app.add_route(verb.path, self._route(_JSON, partial(self._answer, verb)), ["POST"])
        app.add_route("/health", self._health)
        app.add_route("/metrics", self._show_metrics)
        app.add_route("/openapi.json", lambda _: Response(described, media_type=_JSON))
        app.add_route("/docs", lambda _: HTMLResponse(page))

    def _route(
        self, kind: str, answer: Callable[[Request, bytes, Access], Answer]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            start, name, body = time.perf_counter(), "refused", bytearray()
            self._calls += 1
            try:
                access = self._admit(request)
                await self._read(request, kind, body)
                work = asyncio.get_running_loop().run_in_executor(self.threads, answer, request, bytes(body), access)
                reply, name, error = await work
                status = (
                    200
                    if error is None
                    else 403
                    if isinstance(error, Forbidden)
                    else _STATUS_OF.get(wire.kind_of(error), 500)
                )
            except _Refused as refusal:
                status, reply = refusal.args[0], (_as_json if kind == _JSON else wire.encode_error)(refusal.args[1])
            finally:
                self._calls -= 1
                self._body_bytes -= len(body)
            self._metrics.note(name, status, time.perf_counter() - start, self._calls)
            return Response(reply, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None, kind)

        return handle

    def _admit(self, request: Request) -> Access:
        headers, host = request.headers, request.headers.get("host", "")
        try:
            origin, name = urlsplit(headers.get("origin", f"//{host}")).netloc, urlsplit(f"//{host}").hostname
        except ValueError:
            origin, name = "", None
        # With no token to ask for, a page could otherwise come in by pointing a name of its own at this machine.
        if origin != host or (self._tokens is None and not is_loopback(name or "")):
            raise _Refused(
                403, Forbidden("A page from another origin may not call this server, nor use another name for it.")
            )
        if self._tokens is None:
            return Access()
        scheme, _, token = headers.get("authorization", "").partition(" ")
        try:
            access = self._tokens.access_of(token.strip()) if scheme.lower() == "bearer" else None
        except InvalidInput as error:
            _log.error("%s", error)
            raise _Refused(503, Unavailable("The server cannot read its tokens. Its log has the cause.")) from None
        if access is None:
            raise _Refused(401, Forbidden("The token is missing or unknown. Pass one that worlddb token gave."))
        return access

    async def _read(self, request: Request, kind: str, body: bytearray) -> None:
        busy = _Refused(429, Unavailable("The server is too busy, and did nothing. Try again shortly."))
        large = _Refused(
            413, InvalidInput(f"The body is over the limit of {limits.SERVER_BODY_BYTES:,} bytes. Split it.")
        )
        if self._calls > limits.SERVER_CALLS:
            raise busy
        # A browser sends a form to any origin without asking, but not these types.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != kind:
            raise _Refused(415, InvalidInput(f"Send the header Content-Type: {kind}."))
        if int(request.headers.get("content-length", 0)) > limits.SERVER_BODY_BYTES:
            raise large
        try:
            async for part in request.stream():
                body += part
                self._body_bytes += len(part)
                if len(body) > limits.SERVER_BODY_BYTES:
                    raise large
                if self._body_bytes > limits.SERVER_BUFFERED_BYTES:
                    raise busy
        except ClientDisconnect:
            raise _Refused(400, InvalidInput("The body was cut short.")) from None

    def _answer(self, verb: Verb, request: Request, body: bytes, access: Access) -> Answer:
        key = request.headers.get("idempotency-key")
        once = blake3(repr((key, verb.path)).encode() + body).digest() if key else b""
        try:
            return verb(Database(_Caller(self._gateway, access, once)), body), verb.path, None
        except Error as error:
            return _as_json(error), verb.path, error
        except Exception:
            _log.exception("A call to %s failed unexpectedly.", verb.path)
            fault = OutcomeUnknown("The server met a fault that it did not expect. Its log has the cause.")
            return _as_json(fault), verb.path, fault

    def _health(self, _: Request) -> Response:
        try:
            self._gateway.run(requests.GetHead(), Access())
        except Error as error:
            return Response(msgspec.json.encode({"status": wire.kind_of(error)}), 503, media_type=_JSON)
        return Response(b'{"status":"ok"}', media_type=_JSON)

    def _show_metrics(self, request: Request) -> Response:
        try:
            if self._admit(request).world:
                raise _Refused(403, Forbidden("Metrics are about the whole store. Use a token for the root world."))
        except _Refused as refusal:
            return Response(_as_json(refusal.args[1]), refusal.args[0], media_type=_JSON)
        return Response(self._metrics.text(), media_type="text/plain; version=0.0.4; charset=utf-8")


def _as_json(error: Error) -> bytes:
    return msgspec.json.encode({"error": wire.kind_of(error), "message": str(error).encode(errors="replace").decode()})
