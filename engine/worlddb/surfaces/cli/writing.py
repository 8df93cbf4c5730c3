"""The command that stores one message."""

import sys
from typing import Annotated, Any

from rich.text import Text
from typer import Argument, Option

from worlddb import limits
from worlddb.inputs.messages import read_items
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, print_json
from worlddb.surfaces.cli.stores import open_to_write
from worlddb.surfaces.cli.views import show_time
from worlddb_ledger import InvalidInput


def add(
    store: options.Store,
    text: Annotated[str, Argument(metavar="TEXT", help="What to store, or - for standard input.", show_default=False)],
    world: options.WorldName = "",
    speaker: options.Speaker = None,
    role: Annotated[str | None, Option("--role", metavar="ROLE", help="user, assistant or tool.")] = None,
    at: options.At = None,
    session: options.Session = None,
    key: options.Key = None,
    metadata: options.Metadata = None,
    node_type: options.NodeType = "event",
    embedder: options.Embedder = None,
    as_json: options.AsJson = False,
) -> None:
    """Store one message."""
    message = {"content": _read_standard_input() if text == "-" else text, "role": role, "key": key}
    keywords = message_keywords(speaker, at, session, metadata, node_type)
    if not read_items(message, **keywords).events:
        raise InvalidInput("There is nothing to store: the text is empty, or its role is system or developer.")
    with open_to_write(store, embedder) as database:
        receipt = database.world(world).add(message, **keywords)
    if as_json:
        print_json(receipt)
        return
    console().print(Text.assemble(("Already stored " if receipt.duplicates else "Added ", "bold green"), *receipt.ids))
    if not receipt.duplicates and receipt.recorded_at:
        console().print(f"tx {receipt.tx}, recorded {show_time(receipt.recorded_at)}", style="dim")


def message_keywords(
    speaker: str | None, at: str | None, session: str | None, metadata: str | None, node_type: str
) -> dict[str, Any]:
    fields = options.read_object(metadata, "--metadata")
    return {"speaker": speaker, "at": at, "session": session, "metadata": fields, "type": node_type}


def _read_standard_input() -> str:
    most_bytes = 4 * limits.TEXT_CHARACTERS
    given = sys.stdin.buffer.read(most_bytes + 1)
    limits.check_limit(len(given), most_bytes, "Bytes on standard input", "Split or shorten the text.")
    try:
        return given.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InvalidInput("Standard input is not UTF-8 text. Convert it first.") from None
