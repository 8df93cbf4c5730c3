"""Writes to the terminal: text that stays text, JSON, errors and progress."""

import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from worlddb.results import Head
from worlddb_ledger import Error, OnProgress

# Controls that a terminal obeys, and the overrides that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object, style: str = "") -> Text:
    """Text from a store or a user, with each control character written out as an escape."""
    return Text(_ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n")), style)


def label(text: object, style: str = "") -> Text:
    """As `plain`, kept to one line."""
    return plain(str(text).replace("\n", "\\n"), style)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def console(*, stderr: bool = False) -> Console:
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # Lines sent to a file or a pipe are not folded, so that grep finds a phrase.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=not terminal)


def hint(message: str) -> None:
    console(stderr=True).print(plain(message, "dim"), soft_wrap=True)


def print_json(value: object) -> None:
    """Print one line of JSON. It is ASCII, so it survives any console and holds no control character."""
    print(json.dumps(msgspec.to_builtins(value, enc_hook=np.ndarray.tolist)), flush=True)


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Turn an `Error` into one message and the exit status 1."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except Error as error:
            if arguments.get("as_json"):
                print_json({"error": type(error).__name__, "message": str(error)})
            else:
                console(stderr=True).print(Text.assemble(("Error: ", "bold red"), plain(error)), soft_wrap=True)
            raise typer.Exit(1) from None

    return run


def show_head(head: Head) -> str:
    return f"{head.tx}:{head.root}"


@contextmanager
def showing_progress(first_step: str = "Opening") -> Iterator[OnProgress]:
    with progress_bar() as bar:
        task = bar.add_task(first_step, total=None)
        yield lambda step, done, total: bar.update(task, description=step.capitalize(), completed=done, total=total)


def report(result: object, message: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        console().print(message, style="bold green")
