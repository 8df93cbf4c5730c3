"""The command that puts a model into a folder."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from worlddb.models.files import DEFAULT_MODEL
from worlddb.models.shipping import ship_model
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, hint, label, print_json


def download_model(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A new or empty folder.", show_default=False)],
    model: Annotated[str, Option("--model", metavar="NAME", help="A hub name, or multilingual.")] = DEFAULT_MODEL,
    world: options.NoWorld = "",
    as_json: options.AsJson = False,
) -> None:
    """Put a model into a folder, to ship to a machine with no network."""
    name = ship_model(model, folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if as_json:
        print_json({"model": name, "folder": str(folder), "bytes": size})
    else:
        console().print(label(f"Put {name} into {folder} ({size / 1e6:,.0f} MB)."))
        hint(f"Use it with embedder={str(folder)!r}, or --embedder {shlex.quote(str(folder))}.")
