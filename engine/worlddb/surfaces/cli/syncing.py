"""The command that syncs a world to another store."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import worlddb
from worlddb.remote.client import RemoteExecutor
from worlddb.remote.over_http import HttpTransport
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, counted, hint, print_json, showing_progress
from worlddb.surfaces.cli.stores import check_exists, open_beside, open_to_write

_To = Annotated[str | None, Option("--to", metavar="PATH", help="The world there. Left out, the same as --world.")]
_Token = Annotated[
    str | None,
    Option("--token", metavar="TOKEN", envvar="WORLDDB_TOKEN", help="For the server; of two, for the target."),
]
_SourceToken = Annotated[
    str | None,
    Option("--source-token", metavar="TOKEN", envvar="WORLDDB_SOURCE_TOKEN", help="For the source, of two servers."),
]


def sync(
    source: Annotated[str, Argument(metavar="SOURCE", help="A store's folder, or a server's URL.", show_default=False)],
    target: Annotated[str, Argument(metavar="TARGET", help="The same. A folder may be new.", show_default=False)],
    world: options.WorldName = "",
    to: _To = None,
    token: _Token = None,
    source_token: _SourceToken = None,
    embedder: options.Embedder = None,
    as_json: options.AsJson = False,
) -> None:
    """Send what is new in a world to another store. If it is cut short, run it again."""
    with ExitStack() as stack:
        if _is_url(source):
            sender = (
                _connect(source, source_token, "--source-token")
                if source_token or _is_url(target)
                else _connect(source, token, "--token")
            )
        else:
            check_exists(Path(source))
            sender = open_beside(Path(source))
        scope = stack.enter_context(sender).world(world)
        receiver = stack.enter_context(
            _connect(target, token, "--token") if _is_url(target) else open_to_write(Path(target), embedder)
        )
        with showing_progress("Syncing") as progress:
            synced = scope.sync_to(receiver.world(world if to is None else to), progress=progress)
        if synced == worlddb.Synced() and not scope.count(include_superseded=True):
            hint(f"The world {world!r} is empty. Check --world.")
    if as_json:
        print_json(synced)
    else:
        done = (
            f"Added {counted(synced.added, 'node')}, made {counted(synced.changed, 'change')}, erased {synced.erased:,}"
        )
        console().print(done + (f", skipped {synced.skipped:,}." if synced.skipped else "."), style="bold green")


def _connect(url: str, token: str | None, flag: str) -> worlddb.Database:
    return worlddb.Database(RemoteExecutor(HttpTransport(url, token, flag)))


def _is_url(text: str) -> bool:
    return "://" in text
