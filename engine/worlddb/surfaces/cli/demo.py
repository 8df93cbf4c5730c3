"""The demo: imports an invented history into a temporary store, states some facts, and asks about them."""

import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

import worlddb
from worlddb.importers.driver import stage
from worlddb.results import Period, Recall, State, Status
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, counted, plain, print_json, progress_bar
from worlddb.surfaces.cli.timeline import show_history, show_state

# Room for the best few lines, so that each answer can be read at a glance.
_MAX_TOKENS = 130


class _Answer(NamedTuple):
    title: str | None
    command: str
    result: Recall | State | list[Period]


def demo(embedder: options.Embedder = None, as_json: options.AsJson = False) -> None:
    """Import a small invented history into a temporary store, and ask about it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        progress_bar() as progress,
        files(__package__).joinpath("history.jsonl").open("rb") as history,
        stage(history) as staged,
        worlddb.open(Path(folder, "demo.wdb"), **options.read_embedder(embedder)) as database,
    ):
        progress.add_task("Remembering (a first run fetches the model and compiles the kernels)", total=None)
        imported = staged.write(database._executor.run, ("nia",))
        sessions = database.stats().sessions
        answers = list(_story(database.world("nia")))
    if as_json:
        print_json({"imported": imported, "answers": [answer._asdict() for answer in answers]})
        return
    out = console()
    out.print(
        f"Imported {counted(imported.added, 'event')} from {counted(sessions, 'session')} of an invented history."
        " STORE stands for a temporary store, which is gone again."
    )
    for answer in answers:
        _show(out, answer)
    out.print("\nNow with your own:", style="bold")
    out.print('  worlddb import memory.wdb chat.jsonl\n  worlddb recall memory.wdb "your question"')


def _story(nia: worlddb.World) -> Iterator[_Answer]:
    said = {node.key: [node.id] for node in nia.list().nodes}

    def recall(title: str, question: str) -> _Answer:
        return _Answer(title, f'recall STORE "{question}"', nia.recall(question, max_tokens=_MAX_TOKENS))

    yield recall("An answer is dated evidence, with citations", "What is Nia allergic to?")

    nia.define("lives_in", single=True)
    moved = nia.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2025-06-01", sources=said["jun-1"])
    nia.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2025-01-10", sources=said["jan-1"])
    yield recall("A move: the ledger says which fact holds", "Where does Nia live?")

    in_march = "state STORE Nia lives_in --valid-at 2025-03-15"
    believed = nia.state("Nia", "lives_in", valid_at="2025-03-15", known_at=moved.tx)
    yield _Answer("A fact learnt late: March, as known before and after", f"{in_march} --known-at {moved.tx}", believed)
    yield _Answer(None, in_march, nia.state("Nia", "lives_in", valid_at="2025-03-15"))
    yield _Answer(None, "history STORE Nia lives_in", nia.history("Nia", "lives_in"))

    nia.define("rehearses_on", single=True)
    nia.assert_fact("the choir", "rehearses_on", "Tuesday", valid_from="2025-09-01", sources=said["sep-1"])
    mistake = nia.assert_fact("the choir", "rehearses_on", "Thursday", valid_from="2025-09-01", sources=said["sep-3"])
    yield recall("A conflict: both sides are kept, and it refuses", "When does the choir rehearse?")
    nia.retract(mistake.ids[0])
    settled = nia.state("the choir", "rehearses_on")
    yield _Answer("Once one side is retracted, it answers", 'state STORE "the choir" rehearses_on', settled)

    yield recall("With no evidence, it refuses", "What is Nia's blood type?")


def _show(out: Console, answer: _Answer) -> None:
    if answer.title is not None:
        out.print()
        out.rule(Text(answer.title, "bold"), align="left", style="dim")
    out.print(f"$ worlddb {answer.command}", style="cyan")
    if isinstance(answer.result, list):
        show_history(out, answer.result)
    elif isinstance(answer.result, State):
        show_state(out, answer.result)
    else:
        text = plain("\n  ".join([answer.result.text, *(side.text for side in answer.result.conflicts)]))
        text.highlight_regex(r"(?m)^\[\d+\]", "bold cyan")
        text.highlight_words([Status.INSUFFICIENT_EVIDENCE.value], "bold yellow")
        out.print(text)
