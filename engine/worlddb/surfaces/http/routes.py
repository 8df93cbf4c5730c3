"""What every route has in common: who may call, how much, and the way to the store."""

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
from starlette.requests import ClientDisconnect

from worlddb import limits, requests
from worlddb.dispatch.executor import Batch
from worlddb.remote import wire
from worlddb.remote.access import Access, Forbidden
from worlddb.remote.gateway import as_error
from worlddb.surfaces.http.tokens import Tokens
from worlddb_ledger import Error, InvalidInput, NotFound, Unavailable

_log = logging.getLogger("worlddb")

JSON = "application/json"
_THREADS = 64
_STATUS_OF = {"InvalidInput": 400, "NotFound": 404, "Rejected": 409, "Unavailable": 503}

# A reply's bytes, the name of what was asked, and its error.
Answer = tuple[bytes, str, Error | None]
# Runs a request as far as the access allows, once for each name.
Run = Callable[[requests.Request, Access, bytes], Any]


class Refused(Exception):
    """Holds a status, and the error for the caller."""


class Caller(NamedTuple):
    """An executor for one request's `Database`."""

    send: Run
    access: Access
    once: bytes

    def run(self, request: requests.Request) -> Any:
        return self.send(request, self.access, self.once)

    def batch(self) -> Batch:
        raise InvalidInput("The JSON routes have no transactions. Use worlddb.connect.")

    def close(self) -> None:
        pass


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Routes:
    """`note` is told of each call: its name, its status, its seconds, and how many others are under way."""

    def __init__(self, run: Run, tokens: Tokens | None, note: Callable[[str, int, float, int], None] | None) -> None:
        self._run, self._tokens, self._note = run, tokens, note
        self._threads = ThreadPoolExecutor(_THREADS, "worlddb-http")
        self._calls = self._body_bytes = 0
        self.app = FastAPI(
            docs_url=None, redoc_url=None, openapi_url=None, exception_handlers={404: _no_route, 405: _no_route}
        )

    def add_json(self, path: str, call: Callable[[Caller, bytes], bytes]) -> None:
        self.add(path, JSON, partial(self._answer, path, call))

    def add(self, path: str, kind: str, answer: Callable[[Request, bytes, Access], Answer]) -> None:
        self.app.add_route(path, self._route(kind, answer), ["POST"])

    def _route(
        self, kind: str, answer: Callable[[Request, bytes, Access], Answer]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            start, name, body = time.perf_counter(), "refused", bytearray()
            self._calls += 1
            try:
                access = self.admit(request)
                await self._read(request, kind, body)
                work = asyncio.get_running_loop().run_in_executor(self._threads, answer, request, bytes(body), access)
                reply, name, error = await work
                status = 200 if error is None else _status_of(error)
            except Refused as refusal:
                status, reply = refusal.args[0], (as_json if kind == JSON else wire.encode_error)(refusal.args[1])
            finally:
                self._calls -= 1
                self._body_bytes -= len(body)
            if self._note is not None:
                self._note(name, status, time.perf_counter() - start, self._calls)
            return Response(reply, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None, kind)

        return handle

    def admit(self, request: Request) -> Access:
        headers, host = request.headers, request.headers.get("host", "")
        try:
            origin, name = urlsplit(headers.get("origin", f"//{host}")).netloc, urlsplit(f"//{host}").hostname
        except ValueError:
            origin, name = "", None
        # With no token to ask for, a page could otherwise come in by pointing a name of its own at this machine.
        if origin != host or (self._tokens is None and not is_loopback(name or "")):
            raise Refused(
                403, Forbidden("A page from another origin may not call this server, nor use another name for it.")
            )
        if self._tokens is None:
            return Access()
        scheme, _, token = headers.get("authorization", "").partition(" ")
        try:
            access = self._tokens.access_of(token.strip()) if scheme.lower() == "bearer" else None
        except InvalidInput as error:
            _log.error("%s", error)
            raise Refused(503, Unavailable("The server cannot read its tokens. Its log has the cause.")) from None
        if access is None:
            raise Refused(401, Forbidden("The token is missing or unknown. Pass one that worlddb token gave."))
        return access

    async def _read(self, request: Request, kind: str, body: bytearray) -> None:
        busy = Refused(429, Unavailable("The server is too busy, and did nothing. Try again shortly."))
        large = Refused(
            413, InvalidInput(f"The body is over the limit of {limits.SERVER_BODY_BYTES:,} bytes. Split it.")
        )
        if self._calls > limits.SERVER_CALLS:
            raise busy
        # A browser sends a form to any origin without asking, but not these types.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != kind:
            raise Refused(415, InvalidInput(f"Send the header Content-Type: {kind}."))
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
            raise Refused(400, InvalidInput("The body was cut short.")) from None

    def _answer(
        self, path: str, call: Callable[[Caller, bytes], bytes], request: Request, body: bytes, access: Access
    ) -> Answer:
        key = request.headers.get("idempotency-key")
        once = blake3(repr((key, path)).encode() + body).digest() if key else b""
        try:
            return call(Caller(self._run, access, once), body), path, None
        except Exception as raised:
            error = as_error(raised, path)
            return as_json(error), path, error


def _status_of(error: Error) -> int:
    return 403 if isinstance(error, Forbidden) else _STATUS_OF.get(wire.kind_of(error), 500)


async def _no_route(request: Request, fault: Any) -> Response:
    asked = f"{request.method} {request.url.path[:200]}"
    if fault.status_code == 405:
        error: Error = InvalidInput(f"{asked} has the wrong method. The routes under /v1 take POST, and pages GET.")
    else:
        error = NotFound(f"There is no route {asked}. See /docs.")
    return Response(as_json(error), fault.status_code, fault.headers, JSON)


def as_json(error: Error) -> bytes:
    return msgspec.json.encode({"error": wire.kind_of(error), "message": str(error).encode(errors="replace").decode()})
