"""The commands that serve a store: serve, promote, ui and mcp."""

import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from worlddb.api.arguments import as_file_path
from worlddb.api.opening import open_local
from worlddb.dispatch.executor import LocalExecutor
from worlddb.inputs.values import as_path
from worlddb.remote.gateway import Gateway
from worlddb.remote.local_server import LocalServer
from worlddb.remote.over_http import HttpTransport
from worlddb.remote.standby import Standby
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import hint, print_json
from worlddb.surfaces.cli.stores import check_exists, created_notice, has_store, open_to_change
from worlddb.surfaces.http.tokens import TokensFile
from worlddb.surfaces.model_names import load_models, load_verifier
from worlddb.upkeep.standby.messages import Promote
from worlddb_ledger import InvalidInput, Unavailable

if TYPE_CHECKING:
    from worlddb.surfaces.http.running import Tls

Port = Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes any that is free.")]
Extractor = Annotated[str | None, Option("--extractor", metavar="MODEL", help="As for consolidate.")]
Summarizer = Annotated[str | None, Option("--summarizer", metavar="MODEL", help="As for consolidate.")]
ConsolidateAfter = Annotated[
    float | None, Option("--consolidate-after", metavar="DAYS", min=0, max=1e6, help="In the background.")
]
Device = Annotated[str, Option("--device", metavar="NAME", help="auto, cpu or cuda.")]

_SHUTDOWN_S = 30


def serve(
    store: options.Store,
    host: Annotated[str, Option("--host", metavar="ADDRESS", help="Any but loopback needs tokens.")] = "127.0.0.1",
    port: Port = 7411,
    tokens: Annotated[Path | None, Option("--tokens", metavar="FILE", help="A file made by worlddb token.")] = None,
    embedder: options.Embedder = None,
    reranker: options.Reranker = None,
    extractor: Extractor = None,
    summarizer: Summarizer = None,
    verifier: options.Verifier = None,
    base_url: options.BaseUrl = None,
    consolidate_after: ConsolidateAfter = None,
    half_life: options.HalfLife = None,
    device: Device = "auto",
    batching: Annotated[bool, Option("--batching/--no-batching", help="Gather concurrent searches.")] = True,
    follow: Annotated[str | None, Option("--follow", metavar="URL", help="Be a standby of that server.")] = None,
    follow_token: Annotated[str | None, Option("--follow-token", metavar="TOKEN", help="For its root world.")] = None,
    backup_to: Annotated[
        str | None, Option("--backup-to", metavar="PLACE", help="For the root token's backups: a folder, or s3://.")
    ] = None,
    ssl_certfile: Annotated[Path | None, Option("--ssl-certfile", metavar="FILE", help="Serve HTTPS.")] = None,
    ssl_keyfile: Annotated[Path | None, Option("--ssl-keyfile", metavar="FILE")] = None,
    ssl_keyfile_password: Annotated[str | None, Option("--ssl-keyfile-password", metavar="TEXT")] = None,
    ssl_ca_certs: Annotated[
        Path | None, Option("--ssl-ca-certs", metavar="FILE", help="Ask each client for a certificate from these.")
    ] = None,
    log_calls: Annotated[bool, Option("--log-calls", help="Log a line for each call.")] = False,
    shutdown_seconds: Annotated[int, Option("--shutdown-seconds", metavar="N", min=1, max=86_400)] = _SHUTDOWN_S,
    world: options.NoWorld = "",
    as_json: options.AsJson = False,
) -> None:
    """Serve the store over HTTP, and to this machine's shared=True clients, until it is interrupted.

    Each option can also be set in the environment, as WORLDDB_SERVE_PORT sets --port.
    """
    if world:
        raise InvalidInput("serve offers every world. To confine a client, give it one of worlddb token --world.")
    _require("server", "starlette", "prometheus_client", "uvicorn")
    from worlddb.surfaces.http.admission import Admission, is_loopback
    from worlddb.surfaces.http.app import Server
    from worlddb.surfaces.http.logs import log_as_json
    from worlddb.surfaces.http.running import Tls, configure

    known, folder = None if tokens is None else TokensFile(tokens), Path(as_file_path(store))
    # A standby that needs a token to follow asks for one too, even before it has heard from its primary.
    is_guarded = known is not None or (follow is not None and follow_token is not None)
    unguarded = InvalidInput(
        f"Anyone who can reach {host} could use the store. First run worlddb create-token, or pass --tokens."
    )
    if not (is_guarded or is_loopback(host) or follow or folder.exists()):
        raise unguarded
    chosen: dict[str, Any] = options.read_embedder(embedder) | {
        "reranker": reranker,
        "verifier": load_verifier(verifier, base_url),
        **load_models(extractor, summarizer, base_url),
        "consolidate_after": None if consolidate_after is None else timedelta(consolidate_after),
        "half_life": options.read_half_life(half_life),
    }
    tls = Tls(ssl_certfile, ssl_keyfile, ssl_keyfile_password, ssl_ca_certs)
    # So that a wrong file is found before a store is made.
    configure(lambda scope, receive, send: None, tls, shutdown_seconds)
    log_as_json(with_calls=log_calls)
    opening: Callable[[], LocalExecutor] = partial(open_local, folder, device=device, **chosen)
    if follow is not None:
        opening = partial(Standby, opening, HttpTransport(follow, follow_token, "--follow-token"))
    is_new = not has_store(store)
    with _listen(host, port) as listener, closing(opening()) as executor:
        if is_new:
            logging.getLogger("worlddb").warning("%s", created_notice(store))
        gateway = Gateway(executor, batches=batching, backup_to=backup_to)
        admission = Admission(gateway.tenancy, known, always_asks=is_guarded or not is_loopback(host))
        if not (is_guarded or is_loopback(host) or gateway.tenancy.table.needs_tokens):
            raise unguarded
        server = Server(gateway, admission)
        with closing(LocalServer(folder, gateway, may_leave=False)):
            _run(server.app, listener, "", as_json, tls, shutdown_seconds, server.stop)


def promote(store: options.Store, as_json: options.AsJson = False) -> None:
    """Make a standby the owner, whether or not it is being served. Stop the old primary first."""
    with open_to_change(store) as database:
        epoch, head = database._executor.run(Promote()), database.head()
    if as_json:
        print_json({"epoch": epoch, "head": head})
    else:
        print(f"This store is now the owner, in epoch {epoch}, after commit {head.tx}.")
        hint("The next time that you serve it, leave out --follow.")


def ui(
    store: options.Store,
    world: Annotated[str, Option("--world", metavar="PATH", help="The world to start in.")] = "",
    port: Port = 7413,
    as_json: options.AsJson = False,
) -> None:
    """Show the store in a browser, on this machine alone, until it is interrupted."""
    _require("server", "starlette", "uvicorn")
    from worlddb.surfaces.explorer.standalone import exploring

    check_exists(store)
    with _listen("127.0.0.1", port) as listener, exploring(Path(as_file_path(store)), as_path(world)) as app:
        _run(app, listener, "/ui/", as_json)


def mcp(
    store: options.Store,
    world: Annotated[str, Option("--world", metavar="PATH", help="Confine the tools to this world.")] = "",
    embedder: options.Embedder = None,
    reranker: options.Reranker = None,
    extractor: Extractor = None,
    summarizer: Summarizer = None,
    verifier: options.Verifier = None,
    base_url: options.BaseUrl = None,
    after: ConsolidateAfter = None,
    half_life: options.HalfLife = None,
    device: Device = "auto",
    http: Annotated[bool, Option("--http", help="Use streamable HTTP on loopback, and not stdio.")] = False,
    port: Port = 7412,
    as_json: options.AsJson = False,
) -> None:
    """Serve the store as MCP tools. Any number of these can share one store."""
    _require("mcp", "mcp")
    from worlddb.surfaces.mcp.opening import Opener
    from worlddb.surfaces.mcp.server import make_server

    chosen = {
        "extractor": extractor,
        "summarizer": summarizer,
        "verifier": verifier,
        "base_url": base_url,
        "consolidate_after": None if after is None else timedelta(after),
        "half_life": options.read_half_life(half_life),
        "device": device,
    }
    models = options.read_embedder(embedder) | {"reranker": reranker}
    server = make_server(Opener(Path(as_file_path(store)), models, chosen), as_path(world))
    if not has_store(store):
        hint(f"There is no store at {as_file_path(store)} yet. The first call of a tool creates it.")
    if not http:
        server.run()
        return
    with _listen("127.0.0.1", port) as listener:
        _run(server.streamable_http_app(), listener, "/mcp", as_json)


def _require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise Unavailable(f"This command needs an extra. Install it with pip install 'worlddb[{extra}]'.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise Unavailable(f"Cannot listen at {host}:{port}: {error.strerror}. Choose another --port.") from None
    # Connections inherit it. Without it a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _run(
    app: Any,
    listener: socket.socket,
    path: str,
    as_json: bool,
    tls: "Tls | None" = None,
    shutdown_s: int = _SHUTDOWN_S,
    on_signal: Callable[[], None] = lambda: None,
) -> None:
    from worlddb.surfaces.http.running import Running, Tls, configure

    config = configure(app, tls or Tls(), shutdown_s)
    # uvicorn raises the signal again once it has finished, and the store must still be closed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    host, port = listener.getsockname()[:2]
    url = f"http{'s' * config.is_ssl}://{f'[{host}]' if ':' in host else host}:{port}{path}"
    if as_json:
        print_json({"url": url})
    else:
        where = "" if path else f". The routes are at {url}/docs, and the explorer at {url}/ui/"
        print(f"Serving at {url}{where}", flush=True)
    Running(config, shutdown_s, on_signal).serve_on(listener)
