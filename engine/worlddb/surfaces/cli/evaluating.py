"""The `eval` command."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from typer import Argument, Option

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, label, print_json, progress_bar
from worlddb.surfaces.evaluation.cached import CachedEmbedder
from worlddb.surfaces.evaluation.scoring import Settings, score_set
from worlddb.surfaces.evaluation.sets import read_set


def evaluate(
    folders: Annotated[list[Path], Argument(metavar="SET...", help="Labelled folders.", show_default=False)],
    embedder: options.Embedder = None,
    reranker: options.Reranker = None,
    cache: Annotated[Path | None, Option("--cache", metavar="FILE", help="Keep the vectors for the next run.")] = None,
    fusion: options.Fusion = "context",
    lanes: options.Lanes = None,
    strictness: options.Strictness = 0.5,
    budgets: Annotated[list[int] | None, Option("--max-tokens", metavar="N", help="A pack's size. Repeatable.")] = None,
    histories: Annotated[int | None, Option("--histories", metavar="N", min=1, help="Only the first N.")] = None,
    consolidate: Annotated[bool, Option("--consolidate", help="Consolidate before asking.")] = False,
    probes: Annotated[bool, Option("--probes", help="Also bury changes, and take evidence away.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Score search, the packs and the gate on your own histories and labelled questions."""
    sets = {str(folder): read_set(folder)[:histories] for folder in folders}
    model: object = None if embedder and embedder.lower() == "none" else embedder or DEFAULT_MODEL
    models: dict[str, Any] = {
        "embedder": CachedEmbedder(model, cache) if cache and model else model,
        "reranker": reranker,
    }
    settings = Settings(
        fusion, options.read_lanes(lanes), strictness, budgets or Settings().budgets, consolidate, probes
    )
    scores = {}
    with progress_bar() as progress:
        for name, chosen in sets.items():
            task = progress.add_task("Scoring", total=sum(len(history.questions) for history in chosen))
            with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, sync=False, **models) as database:
                scores[name] = score_set(database, chosen, settings, partial(progress.advance, task))
    if as_json:
        print_json(scores)
        return
    table = Table("", box=None)
    for name in scores:
        table.add_column(label(Path(name).resolve().name), justify="right")
    for measure in dict.fromkeys(measure for each in scores.values() for measure in each):
        figures = (each.get(measure) for each in scores.values())
        table.add_row(measure, *("" if n is None else f"{n:,}" if isinstance(n, int) else f"{n:.1f}%" for n in figures))
    console().print(table)
