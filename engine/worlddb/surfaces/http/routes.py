"""What every route has in common: its caller, its bounds, its turn, and the way to the store.

Calls are answered straight from ASGI, since a framework would cost more than a search does. Starlette has the pages.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
from blake3 import blake3
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from worlddb import limits, requests
from worlddb.dispatch.executor import Batch
from worlddb.remote import wire
from worlddb.remote.access import Access, Forbidden
from worlddb.remote.gateway import WholeTransaction, as_error
from worlddb.surfaces.http.admission import Admission, Headers, Refused
from worlddb.surfaces.http.scheduler import Batched, FairScheduler
from worlddb_ledger import Error, InvalidInput, NotFound, Unavailable

T = TypeVar("T")

JSON = "application/json"
_STATUS_OF = {"InvalidInput": 400, "NotFound": 404, "Rejected": 409, "Unavailable": 503}
# A larger call would hold up the others in its batch.
_BATCHED_BYTES = 64 << 10
# So that a client which ignores `Retry-After` cannot keep the event loop busy with refusals.
_REFUSAL_PAUSE_S = 0.1
# A client that falls silent would otherwise keep its call's place for ever.
IDLE_S = 60.0

# A reply's bytes, the name of what was asked, and its error.
Answer = tuple[bytes, str, Error | None]
# Runs a request as far as the access allows, once for each name.
Run = Callable[[Any, Access, bytes], Any]
# It reads the body itself, and its reply may be a stream.
Streaming = Callable[[Request, Access], Awaitable[Response]]


class Watcher(Protocol):
    def note(self, name: str, status: int, seconds: float, access: Access | None) -> None: ...


class Caller(NamedTuple):
    """An executor for one request's `Database`."""

    send: Run
    access: Access
    once: bytes

    def run(self, request: requests.Request | WholeTransaction) -> Any:
        return self.send(request, self.access, self.once)

    def batch(self) -> Batch:
        raise InvalidInput("The JSON routes hold no transaction open. Use /v1/transaction, or worlddb.connect.")

    def close(self) -> None:
        pass


class _Route(NamedTuple):
    kind: str
    answer: Callable[[Headers, bytes, Access], Answer] | None = None
    # Given the body and the access of several calls, it answers each, or gives None for one that must run alone.
    batched: Batched | None = None
    streaming: Streaming | None = None


class Routes:
    """The ASGI application."""

    def __init__(self, run: Run, admission: Admission, watcher: Watcher | None = None) -> None:
        self._run, self.admission, self._watcher = run, admission, watcher
        self._scheduler, self._routes = FairScheduler(), dict[str, _Route]()
        self.calls = self._body_bytes = 0
        self.pages = Starlette(exception_handlers={404: self._no_route, 405: self._no_route})

    def add_json(self, path: str, call: Callable[[Caller, bytes], bytes], batched: Batched | None = None) -> None:
        self._routes[path] = _Route(JSON, partial(self._answer, path, call), batched)

    def add(self, path: str, kind: str, answer: Callable[[Headers, bytes, Access], Answer]) -> None:
        self._routes[path] = _Route(kind, answer)

    def add_streaming(self, path: str, kind: str, streaming: Streaming) -> None:
        """`kind` is the type of its request. It does its work through `schedule`, and may raise `Refused`."""
        self._routes[path] = _Route(kind, streaming=streaming)

    def schedule(self, access: Access, work: Callable[[], T]) -> Awaitable[T]:
        return self._scheduler.run(access.tenant, work)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST" or (route := self._routes.get(scope["path"])) is None:
            await self.pages(scope, receive, send)
            return
        start, name, status, headers = time.perf_counter(), "refused", 500, dict(scope["headers"])
        access = entered = None
        self.calls += 1
        try:
            access = await self.admission.admit(headers)
            self._check(headers, route)
            self.admission.enter(access)
            entered = access
            if route.streaming is not None:
                response = await route.streaming(Request(scope, receive), access)
                name, status = scope["path"], response.status_code
                await response(scope, receive, send)
            else:
                reply, name, error = await self._call(route, headers, receive, access)
                await _reply(send, status := 200 if error is None else status_of(error), route.kind, reply)
        except Refused as refusal:
            status = refusal.status
            await self._refuse(send, route, refusal)
        finally:
            self.calls -= 1
            if entered is not None:
                self.admission.leave(entered)
            if self._watcher is not None:
                self._watcher.note(name, status, time.perf_counter() - start, access)

    def _check(self, headers: Headers, route: _Route) -> None:
        if self.calls > limits.SERVER_CALLS:
            raise _busy()
        # A browser sends a form to any origin without asking, but not these types.
        if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != route.kind.encode():
            raise Refused(415, InvalidInput(f"Send the header Content-Type: {route.kind}."))
        if route.streaming is None and int(headers.get(b"content-length", 0)) > limits.SERVER_BODY_BYTES:
            raise _large()

    async def _call(self, route: _Route, headers: Headers, receive: Receive, access: Access) -> Answer:
        parts, size, has_more = list[bytes](), 0, True
        try:
            while has_more:
                async with asyncio.timeout(IDLE_S):
                    message = await receive()
                if message["type"] != "http.request":
                    raise Refused(400, InvalidInput("The body was cut short."))
                parts.append(part := message.get("body", b""))
                size, has_more = size + len(part), message.get("more_body", False)
                self._body_bytes += len(part)
                self.admission.hold(access, len(part))
                if size > limits.SERVER_BODY_BYTES:
                    raise _large()
                if self._body_bytes > limits.SERVER_BUFFERED_BYTES:
                    raise _busy()
            parts[:] = [b"".join(parts)]
            answer: Answer | None = None
            if route.batched is not None and size <= _BATCHED_BYTES:
                answer = await self._scheduler.run_batched(access.tenant, route.batched, (parts[0], access))
            assert route.answer is not None
            return answer or await self._scheduler.run(access.tenant, partial(route.answer, headers, parts[0], access))
        except TimeoutError:
            raise Refused(400, InvalidInput(f"The body paused for {IDLE_S:.0f} s. Send it again.")) from None
        finally:
            self._body_bytes -= size
            self.admission.hold(access, -size)

    async def _refuse(self, send: Send, route: _Route, refusal: Refused) -> None:
        more = [(b"www-authenticate", b"Bearer")] if refusal.status == 401 else []
        if refusal.status == 429:
            more = [(b"retry-after", b"%d" % (refusal.retry_after_s or 1))]
            # It no longer counts against the others.
            self.calls -= 1
            try:
                await asyncio.sleep(_REFUSAL_PAUSE_S)
            finally:
                self.calls += 1
        if route.kind == JSON or route.streaming is not None:
            await _reply(send, refusal.status, JSON, as_json(refusal.error), more)
        else:
            await _reply(send, refusal.status, route.kind, wire.encode_error(refusal.error), more)

    def _answer(
        self, path: str, call: Callable[[Caller, bytes], bytes], headers: Headers, body: bytes, access: Access
    ) -> Answer:
        key = headers.get(b"idempotency-key")
        once = blake3(repr((key.decode("latin-1"), path)).encode() + body).digest() if key else b""
        try:
            return call(Caller(self._run, access, once), body), path, None
        except Exception as raised:
            return failure(raised, path)

    async def _no_route(self, request: Request, fault: Any) -> Response:
        asked = f"{request.method} {request.url.path[:200]}"
        if fault.status_code == 404 and request.scope["path"] not in self._routes:
            return Response(as_json(NotFound(f"There is no route {asked}. See /docs.")), 404, media_type=JSON)
        error = InvalidInput(f"{asked} has the wrong method. The routes under /v1 take POST, and pages GET.")
        return Response(as_json(error), 405, fault.headers or {"Allow": "POST"}, JSON)


async def _reply(
    send: Send, status: int, kind: str, body: bytes, more: list[tuple[bytes, bytes]] | None = None
) -> None:
    headers = [(b"content-type", kind.encode()), (b"content-length", b"%d" % len(body)), *(more or ())]
    start: Message = {"type": "http.response.start", "status": status, "headers": headers}
    await send(start)
    await send({"type": "http.response.body", "body": body})


def _busy() -> Refused:
    return Refused(429, Unavailable("The server is too busy, and did nothing. Try again shortly."))


def _large() -> Refused:
    return Refused(413, InvalidInput(f"The body is over the limit of {limits.SERVER_BODY_BYTES:,} bytes. Split it."))


def failure(raised: Exception, path: str) -> Answer:
    error = as_error(raised, path)
    return as_json(error), path, error


def status_of(error: Error) -> int:
    return 403 if isinstance(error, Forbidden) else _STATUS_OF.get(wire.kind_of(error), 500)


def as_json(error: Error) -> bytes:
    return msgspec.json.encode({"error": wire.kind_of(error), "message": str(error).encode(errors="replace").decode()})
