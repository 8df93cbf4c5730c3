"""The command that imports a file."""

import sys
from pathlib import Path
from typing import Annotated

from rich.text import Text
from typer import Argument, Option

from worlddb.api.arguments import as_file_path
from worlddb.api.files import open_import
from worlddb.importers.sources import as_settings
from worlddb.inputs.values import as_path
from worlddb.results import Imported
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, hint, label, print_json, showing_progress
from worlddb.surfaces.cli.stores import has_store, open_to_write
from worlddb.surfaces.cli.writing import message_keywords
from worlddb.upkeep.optimize import FinishIndexes
from worlddb_ledger import InvalidInput

# Below this, the indexes need no merging.
_LARGE_IMPORT = 10_000
_BAD_SHOWN = 10
_UNREAD_SHOWN = 12


def import_file(
    store: options.Store,
    file: Annotated[
        str, Argument(metavar="FILE", help="A file, a folder, or - for standard input.", show_default=False)
    ],
    world: options.WorldName = "",
    skip_bad: Annotated[bool, Option("--skip-bad", help="Go on past bad records, and list them.")] = False,
    columns: Annotated[
        list[str] | None, Option("--column", metavar="FIELD=NAME", help="A table's column for a field. Repeat it.")
    ] = None,
    predicate: Annotated[
        str | None, Option("--predicate", metavar="NAME", help="The predicate of all a table's rows, or its column.")
    ] = None,
    date_order: Annotated[str | None, Option("--date-order", metavar="dmy|mdy", help="How to read 03/04/2026.")] = None,
    inclusive_end: Annotated[
        bool | None, Option("--inclusive-end/--exclusive-end", help="Whether an end covers its year, month or day.")
    ] = None,
    format: Annotated[
        str | None, Option("--format", metavar="json|table|text", help="Only if the content misleads.")
    ] = None,
    topics: Annotated[
        list[str] | None, Option("--topic", metavar="NAME", help="Only this topic of an MCAP file. Repeat it.")
    ] = None,
    pose_topic: Annotated[
        str | None, Option("--pose-topic", metavar="NAME", help="The topic with the robot's pose, if several have one.")
    ] = None,
    rate: Annotated[
        float | None, Option("--rate", metavar="HZ", help="At most this many events a second from each topic.")
    ] = None,
    speaker: options.Speaker = None,
    at: options.At = None,
    session: options.Session = None,
    metadata: options.Metadata = None,
    node_type: options.NodeType = "event",
    embedder: options.Embedder = None,
    as_json: options.AsJson = False,
) -> None:
    """Import chats, memories, a table, notes, MCAP or an export. A bad file adds nothing, nor does a second import."""
    defaults = message_keywords(speaker, at, session, metadata, node_type)
    mapped = dict(map(_as_pair, columns or ()))
    path = as_path(world)
    if store.is_file() and not Path(file).is_file():
        raise InvalidInput(f"{store} is a file. The order is: import STORE FILE.")

    settings = as_settings(
        format, skip_bad, date_order, inclusive_end, defaults, topics or None, pose_topic, rate, predicate
    )
    source = sys.stdin.buffer if file == "-" else Path(as_file_path(file))
    with showing_progress("Checking") as progress, open_import(source, settings, mapped, progress) as checked:
        if embedder is None and not has_store(store) and checked.has_own_vectors:
            embedder = "none"
        with open_to_write(store, embedder) as database:
            imported = checked.write(database._executor.run, path)
            if imported.added >= _LARGE_IMPORT:
                progress("indexing", 0, 1)
                database._executor.run(FinishIndexes())
    if imported == Imported(0):
        hint("The file holds no messages or facts that the store lacks.")
    if as_json:
        print_json(imported)
    else:
        _show(imported)


def _as_pair(column: str) -> tuple[str, str]:
    field, sign, name = column.partition("=")
    if not sign:
        raise InvalidInput(f"--column takes FIELD=NAME, such as subject=Person, not {column!r}.")
    return field, name


def _show(imported: Imported) -> None:
    added = f"Added {imported.added:,} {'memory' if imported.added == 1 else 'memories'}"
    if imported.entities:
        added += f" and {imported.entities:,} {'entity' if imported.entities == 1 else 'entities'}"
    line = Text.assemble((f"{added}.", "bold green" if imported.added else "bold"))
    console().print(line + (f" {imported.duplicates:,} already stored." if imported.duplicates else ""))
    if imported.superseded:
        console().print(f"Superseded {imported.superseded:,} from an earlier import.")
    for reason, count in imported.reasons.items():
        console().print(label(f"Skipped {count:,}: {reason}."))
    for fault in imported.bad[:_BAD_SHOWN]:
        console().print(label(f"  {fault}"))
    if len(imported.bad) > _BAD_SHOWN:
        hint(f"--json lists {len(imported.bad):,} of the bad records.")
    if names := sorted(imported.unread, key=lambda name: -imported.unread[name]):
        more = f", and {len(names) - _UNREAD_SHOWN:,} more that --json lists" if names[_UNREAD_SHOWN:] else ""
        console().print(label(f"Fields not kept: {', '.join(names[:_UNREAD_SHOWN])}{more}."))
    if imported.cut_off:
        console().print("The recording is cut off, or is still being written. It was read as far as it goes.")
