"""Export and import over HTTP.

Each passes through a file that has no name, so none is ever left behind, and a slow client holds up nothing.

An import that meets a tenant's limit on bytes keeps its commits so far. Sending it again adds the rest.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from worlddb import limits, requests
from worlddb.inputs.values import as_path
from worlddb.remote.access import Access, allowed
from worlddb.remote.gateway import as_error
from worlddb.surfaces.http.admission import Refused
from worlddb.surfaces.http.bodies import OWN_WORLD, arguments_in, body_type, read_body
from worlddb.surfaces.http.routes import IDLE_S, JSON, Routes, Run, as_json, status_of
from worlddb.upkeep.export import ExportStream
from worlddb.upkeep.restore import RestoreStream
from worlddb_ledger import InvalidInput, Unavailable

EXPORT, IMPORT, BYTES = "/v1/export", "/v1/import", "application/octet-stream"
EXPORT_BODY = body_type("ExportRequest", [OWN_WORLD])

_PIECE_BYTES = 128 << 10


class _Call(NamedTuple):
    request: Request
    access: Access
    # It is empty at first.
    file: BinaryIO
    # Closes the file.
    opened: ExitStack
    run: Callable[[requests.Request], Awaitable[object]]


def mount(routes: Routes, run: Run) -> None:
    answer = _Streams(routes, run).answer
    routes.add_streaming(EXPORT, JSON, partial(answer, _export))
    routes.add_streaming(IMPORT, BYTES, partial(answer, _import))


class _Streams:
    """Only the event loop's thread calls it."""

    def __init__(self, routes: Routes, run: Run) -> None:
        self._routes, self._run, self._under_way = routes, run, list[str]()

    async def answer(
        self, handler: Callable[[_Call], Awaitable[Response]], request: Request, access: Access
    ) -> Response:
        if access.tenant and self._under_way.count(access.tenant) >= limits.TENANT_STREAMS:
            cause = f"This tenant has {limits.TENANT_STREAMS} exports and imports under way, which is its limit."
            raise Refused(429, Unavailable(f"{cause} Try again when one has ended."))
        # The file is the server's own choice. The token's world, and whether it may write, still hold.
        access = access._replace(is_local=True)
        try:
            with ExitStack() as opened:
                self._under_way.append(access.tenant)
                opened.callback(self._under_way.remove, access.tenant)
                file = opened.enter_context(tempfile.TemporaryFile())
                return await handler(_Call(request, access, file, opened, partial(self._schedule, access)))
        except Refused:
            raise
        except Exception as raised:
            error = _no_room(raised) if isinstance(raised, OSError) else as_error(raised, request.url.path)
            return Response(as_json(error), status_of(error), media_type=JSON)

    def _schedule(self, access: Access, request: requests.Request) -> Awaitable[object]:
        return self._routes.schedule(access, partial(self._run, request, access, b""))


async def _export(call: _Call) -> Response:
    data = b"".join([piece async for piece in _pieces(call.request, _PIECE_BYTES)])
    world = arguments_in(read_body(EXPORT, data, EXPORT_BODY), call.access.world)["world"]
    await call.run(ExportStream(as_path(world), call.file))
    return _Download(call.file, call.opened)


async def _import(call: _Call) -> Response:
    given = call.request.query_params.multi_items()
    if [name for name, _ in given] not in ([], ["world"]):
        raise InvalidInput(f"{IMPORT} takes one parameter, as in ?world=acme, or none.")
    # Checked before the body is read, which may take long.
    asked = allowed(RestoreStream(as_path(given[0][1]) if given else call.access.world, call.file), call.access)
    async for piece in _pieces(call.request, limits.SERVER_IMPORT_BYTES):
        await run_in_threadpool(call.file.write, piece)
    return Response(msgspec.json.encode(await call.run(asked)), media_type=JSON)


async def _pieces(request: Request, limit: int) -> AsyncIterator[bytes]:
    large, size = Refused(413, InvalidInput(f"The body is over this route's limit of {limit:,} bytes.")), 0
    if int(request.headers.get("content-length", 0)) > limit:
        raise large
    try:
        pieces = request.stream()
        while piece := await asyncio.wait_for(anext(pieces, b""), IDLE_S):
            if (size := size + len(piece)) > limit:
                raise large
            yield piece
    except (ClientDisconnect, TimeoutError):
        raise InvalidInput(f"The body was cut short, or paused for {IDLE_S:.0f} s. Send it again.") from None


class _Download(StreamingResponse):
    """It gives its length, so a client can tell when it is cut short. It closes the file however it ends."""

    def __init__(self, file: BinaryIO, opened: ExitStack) -> None:
        length = file.tell()
        file.seek(0)
        self._opened = opened.pop_all()
        pieces = iter(partial(file.read, _PIECE_BYTES), b"")
        super().__init__(pieces, headers={"Content-Length": str(length)}, media_type=BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # uvicorn drops a connection whose reply is left unfinished.
        with self._opened, suppress(TimeoutError):
            await super().__call__(scope, receive, lambda message: asyncio.wait_for(send(message), IDLE_S))


def _no_room(error: OSError) -> Unavailable:
    return Unavailable(f"The server cannot use its temporary folder: {error.strerror}. Free some space, or set TMPDIR.")
