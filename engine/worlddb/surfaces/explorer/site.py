"""Puts the page, its files and its calls under /ui."""

from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from worlddb.surfaces.explorer.calls import CALLS, PageOptions, about, answer, own_memories
from worlddb.surfaces.http.routes import Routes

_ASSETS = Path(__file__).with_name("assets")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # With no trusted type allowed, the browser refuses every way of turning a string into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def mount(routes: Routes, options: PageOptions) -> None:
    """The files hold nothing of the store, so they need no token."""
    routes.add_json("/ui/api/about", partial(about, options))
    routes.add_json("/ui/api/own-memories", own_memories)
    for name in CALLS:
        routes.add_json(f"/ui/api/{name}", partial(answer, name))
    files = {
        file.relative_to(_ASSETS).as_posix(): (file.read_bytes(), _TYPES[file.suffix])
        for file in _ASSETS.rglob("*")
        if file.suffix in _TYPES
    }

    async def send(request: Request) -> Response:
        if (found := files.get(request.path_params["name"] or "index.html")) is None:
            return Response("Not found", 404, _HEADERS, "text/plain")
        return Response(found[0], 200, _HEADERS, found[1])

    routes.pages.add_route("/ui/{name:path}", send)
    # Relative, so that it holds behind a proxy.
    routes.pages.add_route("/ui", lambda _: RedirectResponse("ui/"))
