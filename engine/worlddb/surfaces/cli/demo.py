"""The demo: imports an invented history into a temporary store, and asks about it."""

import tempfile
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from worlddb.importers.driver import stage
from worlddb.importers.jsonl import read_jsonl
from worlddb.results import Recall, Status
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, counted, plain, print_json, progress_bar
from worlddb.surfaces.cli.stores import open_to_write

# Room for the best few messages, so that the whole demo fits on a screen.
_MAX_TOKENS = 110


class _Step(NamedTuple):
    title: str
    question: str
    valid_at: str | None = None


_STEPS = (
    _Step("An answer is dated evidence, with citations", "What is Nia allergic to?"),
    _Step("It can span sessions", "Where is the spare key?"),
    _Step("The same question, as of an earlier day", "Where is the spare key?", "2025-03-01"),
    _Step("With no evidence, it refuses", "What is the melting point of tungsten?"),
)


def demo(embedder: options.Embedder = None, as_json: options.AsJson = False) -> None:
    """Import a small invented history into a temporary store, and ask about it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        progress_bar() as progress,
        files(__package__).joinpath("history.jsonl").open("rb") as history,
        stage(read_jsonl(history)) as staged,  # type: ignore[arg-type]
        open_to_write(Path(folder, "demo.wdb"), embedder) as database,
    ):
        progress.add_task("Remembering (a first run fetches the model and compiles the kernels)", total=None)
        world = database.world("nia")
        imported = staged.write(world)
        sessions = database.stats().sessions
        answers = [
            (step, world.recall(step.question, max_tokens=_MAX_TOKENS, valid_at=step.valid_at)) for step in _STEPS
        ]
    if as_json:
        asked = [{"question": step.question, "valid_at": step.valid_at, "recall": recall} for step, recall in answers]
        print_json({"imported": imported, "answers": asked})
        return
    out = console()
    out.print(
        f"Imported {counted(imported.added, 'event')} from {counted(sessions, 'session')} of an invented history."
    )
    for step, recall in answers:
        _show_step(out, step, recall)
    out.print("\nNow with your own:", style="bold")
    out.print('  worlddb import memory.wdb chat.jsonl\n  worlddb recall memory.wdb "your question"')


def _show_step(out: Console, step: _Step, recall: Recall) -> None:
    out.print()
    out.rule(Text(step.title, "bold"), align="left", style="dim")
    as_of = f" --valid-at {step.valid_at}" if step.valid_at else ""
    out.print(f'$ worlddb recall demo.wdb "{step.question}" --max-tokens {_MAX_TOKENS}{as_of}', style="cyan")
    text = plain(recall.text)
    text.highlight_regex(r"(?m)^\[\d+\]", "bold cyan")
    text.highlight_words([Status.INSUFFICIENT_EVIDENCE.value], "bold yellow")
    out.print(text)
