"""The `consolidate` command."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import msgspec
import typer
from typer import Option

from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, hint, print_json, showing_progress
from worlddb.surfaces.cli.stores import open_to_change
from worlddb.surfaces.model_names import FORMS, load_models


def _model(flag: str, help: str) -> Any:
    return Option(flag, metavar="MODEL", help=help, show_default=False)


def consolidate(
    store: options.Store,
    dry_run: Annotated[bool, Option("--dry-run", help="Count what would be done, and write nothing.")] = False,
    extractor: Annotated[str | None, _model("--extractor", f"Extract again with {FORMS}.")] = None,
    summarizer: Annotated[str | None, _model("--summarizer", "Summarize again: the same, or extractive.")] = None,
    embedder: Annotated[str | None, _model("--embedder", "Embed again with a hub name or a folder.")] = None,
    base_url: options.BaseUrl = None,
    ray: Annotated[str | None, Option("--ray", metavar="ADDRESS", help="Run the models on this Ray cluster.")] = None,
    ray_workers: Annotated[int | None, Option("--ray-workers", metavar="N", help="Left out, one a CPU.")] = None,
    ray_gpus: Annotated[float, Option("--ray-gpus", metavar="N", help="GPUs for each worker, such as 0.5.")] = 0,
    world: options.WholeStore = "",
    as_json: options.AsJson = False,
) -> None:
    """Summarize, infer, sweep and apply retention. If it is cut short, run it again. A model's failure exits 1."""
    models = load_models(extractor, summarizer, base_url)
    # Ray, and a caller's own model, may print.
    with open_to_change(store) as database, showing_progress() as progress, redirect_stdout(sys.stderr):
        cluster: dict[str, Any] = {"ray": ray, "ray_workers": ray_workers, "ray_gpus": ray_gpus}
        report = database.consolidate(dry_run=dry_run, embedder=embedder, progress=progress, **models, **cluster)
        error = database.stats().consolidation_error
    counts = {name.replace("_", " "): count for name, count in msgspec.structs.asdict(report).items() if count}
    if as_json:
        print_json(report)
    elif counts:
        heading = "A run would begin with:" if dry_run else "Consolidated in part." if error else "Consolidated."
        console().print(heading, style="bold yellow" if error else "bold green")
        for name, count in counts.items():
            console().print(f"{count:>12,}  {name}")
    else:
        console().print("There is nothing new to consolidate.")
    if error:
        hint(error)
        raise typer.Exit(1)
