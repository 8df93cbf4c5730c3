"""The commands for backups: backup, backups, restore and drop-backups."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from rich.filesize import decimal
from rich.table import Table
from typer import Argument, Option

import worlddb
from worlddb.api.arguments import as_destination, as_file_path
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, counted, hint, print_json, report, show_head, showing_progress
from worlddb.surfaces.cli.stores import check_exists, open_to_change
from worlddb.upkeep.backup import backup_unconverted
from worlddb.upkeep.backups.making import back_up
from worlddb_ledger import Folder, InvalidInput

Place = Annotated[str, Argument(metavar="PLACE", help="A folder, or s3://bucket/prefix.", show_default=False)]
Name = Annotated[str | None, Argument(metavar="[NAME]", help="A backup's name or number.", show_default=False)]
Keep = Annotated[int | None, Option("--keep", metavar="N", help="Drop all but the newest N.", show_default=False)]


def backup(
    store: options.Store,
    target: Annotated[
        str | None, Argument(metavar="[FOLDER]", help="A new folder, for a whole copy.", show_default=False)
    ] = None,
    to: Annotated[
        str | None,
        Option("--to", metavar="PLACE", help="Send what has changed to a folder, or to s3://bucket/prefix."),
    ] = None,
    keep: Keep = None,
    world: options.NoWorld = "",
    as_json: options.AsJson = False,
) -> None:
    """Add a backup to those in a place, or make a whole copy, which opens as a store."""
    if world:
        raise InvalidInput("A backup holds every world. Leave out --world, or use worlddb export for one.")
    check_exists(store)
    source, (copy, place, keep) = Path(as_file_path(store)), as_destination(target, to, keep)
    if copy is not None:
        _copy(source, Path(copy), as_json)
    elif place is not None:
        with closing(Folder(source, read_only=True)) as folder, showing_progress("Backing up"):
            made = back_up(folder, place, keep)
        sizes = f"{decimal(made.sent_bytes)} sent of {decimal(made.size_bytes)}"
        report(made, f"Backed up as {made.name}: {sizes}, with the head {show_head(made.head)}", as_json)
    else:
        raise InvalidInput("Say where the backup goes: --to PLACE, or a new folder for a whole copy.")


def backups(place: Place, as_json: options.AsJson = False) -> None:
    """List the backups in a place, oldest first."""
    found = worlddb.Backups(place).list()
    if as_json:
        print_json(found)
    elif not found:
        hint("There is no backup there. Check the place, or make one with worlddb backup --to.")
    else:
        table = Table("Name", "Last commit", "Size", "Sent", box=None, pad_edge=False)
        for each in found:
            table.add_row(each.name, f"{each.head.tx:,}", decimal(each.size_bytes), decimal(each.sent_bytes))
        console().print(table)


def restore(
    place: Place,
    store: Annotated[Path, Argument(metavar="STORE", help="A new folder.", show_default=False)],
    name: Name = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a store from a backup, the newest unless one is named, and verify it."""
    with showing_progress("Fetching") as progress:
        used = worlddb.Backups(place).restore(store, name, progress=progress)
    report(used, f"Restored {used.name} and verified it. Its head is {show_head(used.head)}", as_json)


def drop_backups(place: Place, name: Name = None, keep: Keep = None, as_json: options.AsJson = False) -> None:
    """Delete one backup, or all but the newest few, with all that no other needs."""
    dropped = worlddb.Backups(place).drop(name, keep=keep)
    report({"dropped": dropped}, f"Dropped {counted(len(dropped), 'backup')}.", as_json)


def _copy(store: Path, target: Path, as_json: bool) -> None:
    with suppress(worlddb.StoreLocked), showing_progress("Copying"):
        if backup_unconverted(store, target):
            report({"converted": False}, "Backed up as it is, in its older format", as_json)
            return
    try:
        database = open_to_change(store)
    except worlddb.StoreLocked:
        database = worlddb.open(store, read_only=True)
    with database, showing_progress("Copying"):
        head = database.backup(target)
    report(head, f"Backed up, with the head {show_head(head)}", as_json)
