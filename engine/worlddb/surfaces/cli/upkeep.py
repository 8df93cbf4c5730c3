"""The commands that look after a store: verify, prove, erase, delete-tenant, migrate, export and the like."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text
from typer import Argument, Option

import worlddb
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import (
    console,
    counted,
    hint,
    label,
    print_json,
    report,
    show_head,
    showing_progress,
)
from worlddb.surfaces.cli.stores import check_exists, open_to_change
from worlddb_ledger import InvalidInput

_Yes = Annotated[bool, Option("--yes", help="Do not ask first.")]


def verify(
    store: options.Store,
    since: Annotated[str | None, Option("--since", metavar="TX:ROOT", help="A head that you kept.")] = None,
    world: options.WholeStore = "",
    as_json: options.AsJson = False,
) -> None:
    """Check the store against its log, and print its head. Damage exits 1."""
    earlier = options.read_head(since, "--since")
    with worlddb.open(store, read_only=True) as database, showing_progress() as progress:
        head, found = database.head(), database.verify(earlier, progress=progress)
    if as_json:
        print_json({"ok": found.ok, "problems": found.problems, "notes": found.notes, "head": head})
    elif found.ok:
        console().print(Text.assemble(("The store is whole.", "bold green"), f" Its head is {show_head(head)}"))
    else:
        for problem in found.problems:
            console().print(Text.assemble(("Damaged: ", "bold red"), label(problem)))
    for note in () if as_json else found.notes:
        console().print(Text.assemble(("Not checked: ", "bold yellow"), label(note)))
    if not found.ok:
        raise typer.Exit(1)


def prove(
    store: options.Store,
    node: options.Id,
    at_head: Annotated[str | None, Option("--head", metavar="TX:ROOT", help="Left out, the latest.")] = None,
    world: options.WorldName = "",
    as_json: options.AsJson = False,
) -> None:
    """Print, as JSON, a proof that a memory is in the ledger."""
    with worlddb.open(store, read_only=True) as database:
        proof = database.prove(database.world(world).get(prefix=node).id, head=options.read_head(at_head, "--head"))
    print_json(proof)


def erase(
    store: options.Store,
    nodes: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Whole ids.", show_default=False)] = None,
    everything: Annotated[bool, Option("--all", help="Erase the world, and all inside it.")] = False,
    yes: _Yes = False,
    reach: options.AffectedWorlds = None,
    as_json: options.AsJson = False,
) -> None:
    """Destroy memories for good, with what was made from them, and remove their bytes from every file."""
    if bool(nodes) == everything:
        raise InvalidInput("Give the ids to erase, or --all for the whole world, and not both.")
    world = options.read_reach(reach) if everything else reach or ""
    with open_to_change(store) as database:
        scope = database.world(world)
        if not yes:
            count = len(set(nodes)) if nodes else scope.count(include_superseded=True)
            place = f"the world {world!r}" if world else "the whole store"
            _confirm(f"Erase {counted(count, 'node')} of {place}, and what was made from them? It cannot be undone.")
        receipt = scope.erase(nodes) if nodes else scope.erase_all()
        with showing_progress("Removing the bytes"):
            database.close()
    with worlddb.open(store, read_only=True) as database:
        if database.stats().erased_awaiting_optimize:
            hint("Their bytes remain for now. A server removes them within a minute; if the disk is full, make room.")
    if as_json:
        print_json(receipt)
    else:
        console().print(f"Erased {counted(receipt.erased, 'node')}.", style="bold green")


def delete_tenant(
    store: options.Store,
    name: Annotated[str, Argument(metavar="NAME", help="The tenant's name.", show_default=False)],
    yes: _Yes = False,
    world: options.NoWorld = "",
    as_json: options.AsJson = False,
) -> None:
    """Revoke a tenant's tokens, and erase its world for good."""
    options.check_no_world(world)
    with open_to_change(store) as database:
        if not yes:
            nodes = counted(database.world((name,)).count(include_superseded=True), "node")
            _confirm(f"Delete the tenant {name!r}, revoke its tokens and erase its {nodes}? It cannot be undone.")
        erased = database.delete_tenant(name)
    report(erased, f"Deleted the tenant {name!r}, and erased {counted(erased, 'node')}.", as_json)


def migrate(store: options.Store, as_json: options.AsJson = False) -> None:
    """Convert a store of an older format. Any command that writes does so too."""
    check_exists(store)
    with showing_progress("Converting") as progress, worlddb.open(store, progress=progress) as database:
        version = database.stats().format_version
    report({"format_version": version}, f"The store has format {version}", as_json)


def export(
    store: options.Store,
    target: Annotated[Path, Argument(metavar="FILE", help="JSON Lines, or NAME.parquet.", show_default=False)],
    world: options.WorldName = "",
    as_json: options.AsJson = False,
) -> None:
    """Write a world to a file that import reads back, with both time axes."""
    with worlddb.open(store, read_only=True) as database, showing_progress() as progress:
        count = database.world(world).export(target, progress=progress)
    report({"exported": count}, f"Exported {counted(count, 'node')}.", as_json)


def optimize(store: options.Store, world: options.WholeStore = "", as_json: options.AsJson = False) -> None:
    """Apply retention, remove erased bytes and merge the indexes."""
    with open_to_change(store) as database, showing_progress("Optimizing"):
        database.optimize()
        figures = database.stats()
    report(figures, "Optimized.", as_json)


def rebuild(store: options.Store, world: options.WholeStore = "", as_json: options.AsJson = False) -> None:
    """Make every index again from the ledger."""
    with open_to_change(store) as database, showing_progress("Rebuilding"):
        database.rebuild()
        figures = database.stats()
    report(figures, f"Rebuilt the indexes of {counted(figures.nodes, 'node')}.", as_json)


def reembed(
    store: options.Store,
    model: Annotated[str, Argument(metavar="MODEL", help="A Hugging Face name or a folder.", show_default=False)],
    world: options.WholeStore = "",
    as_json: options.AsJson = False,
) -> None:
    """Embed every memory with another model. If it is cut short, run it again."""
    with open_to_change(store) as database, showing_progress() as progress:
        database.reembed(model, progress=progress)
        figures = database.stats()
    report(figures, f"Embedded {counted(figures.nodes, 'node')} again.", as_json)


def _confirm(question: str) -> None:
    hint(f"{question} Type yes to go on.")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InvalidInput("Nothing was erased. To go on without being asked, pass --yes.")
