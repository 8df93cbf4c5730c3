"""The commands that write: import and add."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from rich.progress import Progress
from rich.text import Text
from typer import Argument, Option

from worlddb import limits
from worlddb.importers.driver import stage
from worlddb.importers.jsonl import read_jsonl, read_opening
from worlddb.inputs.messages import read_items
from worlddb.inputs.values import as_path
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, counted, hint, print_json, progress_bar
from worlddb.surfaces.cli.stores import open_to_write
from worlddb.surfaces.cli.views import show_time
from worlddb.upkeep.exports.reading import ExportReader, is_header
from worlddb_ledger.errors import InvalidInput, Unavailable

# Below this, the indexes are as good without `optimize`.
_LARGE_IMPORT_EVENTS = 10_000


def import_file(
    store: options.Store,
    file: Annotated[str, Argument(metavar="FILE", help="JSON Lines, or - for standard input.", show_default=False)],
    world: options.WorldName = "",
    speaker: options.Speaker = None,
    at: options.At = None,
    session: options.Session = None,
    metadata: options.Metadata = None,
    node_type: options.NodeType = "event",
    embedder: options.Embedder = None,
    as_json: options.AsJson = False,
) -> None:
    """Import a file of messages, or an export. A bad file adds nothing, and nor does a second import."""
    defaults = _keywords(speaker, at, session, metadata, node_type)
    # Checked here, so that a bad flag is not blamed on the file's first line.
    read_items([], **defaults)
    as_path(world)
    with progress_bar() as progress, _open_source(file, progress) as source:
        opening = read_opening(source)
        if is_header(opening):
            if any(value is not None for value in (speaker, at, session, metadata)) or node_type != "event":
                raise InvalidInput("An export is restored as it is. Leave out every option but --world and --embedder.")
            with _as_plain_file(file, opening, source) as export:
                added = _restore(store, export, world, embedder, progress)
            progress.stop()
            _show_restored(added, as_json)
            return
        with stage(read_jsonl(source, opening, **defaults)) as staged, open_to_write(store, embedder) as database:
            task = progress.add_task("Storing", total=staged.events)
            imported = staged.write(database.world(world), lambda events: progress.advance(task, events))
            if imported.added >= _LARGE_IMPORT_EVENTS:
                progress.add_task("Indexing", total=None)
                database.optimize()
    if not staged.events and not imported.skipped:
        hint("The file holds no messages. Check the export that made it.")
    if as_json:
        print_json(imported)
        return
    line = Text(f"Added {counted(imported.added, 'event')}.", "bold green" if imported.added else "bold")
    notes = f" {imported.duplicates:,} already stored." if imported.duplicates else ""
    if imported.skipped:
        notes += f" Skipped {counted(imported.skipped, 'message')}: system prompts, thinking or empty."
    console().print(Text.assemble(line, notes))


def add(
    store: options.Store,
    text: Annotated[str, Argument(metavar="TEXT", help="What to store, or - for standard input.", show_default=False)],
    world: options.WorldName = "",
    speaker: options.Speaker = None,
    role: Annotated[str | None, Option("--role", metavar="ROLE", help="user, assistant or tool.")] = None,
    at: options.At = None,
    session: options.Session = None,
    key: Annotated[str | None, Option("--key", metavar="KEY", help="Your name for it; makes a retry safe.")] = None,
    metadata: options.Metadata = None,
    node_type: options.NodeType = "event",
    embedder: options.Embedder = None,
    as_json: options.AsJson = False,
) -> None:
    """Store one message."""
    message = {"content": _read_standard_input() if text == "-" else text, "role": role, "key": key}
    keywords = _keywords(speaker, at, session, metadata, node_type)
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


def _restore(store: Path, export: Path, world: str, embedder: str | None, progress: Progress) -> int:
    with export.open("rb") as file:
        has_model = ExportReader(file).header.embedder.name is not None
    # A new store goes without a model if the exported one did. A file never chooses which model is fetched.
    if embedder is None and not has_model and not (store.is_dir() and any(store.iterdir())):
        embedder = "none"
    for earlier in progress.task_ids:
        progress.update(earlier, visible=False)
    task = progress.add_task("Checking", total=None)

    def report(step: str, done: int, total: int) -> None:
        progress.update(task, description=step, completed=done, total=total)

    # No `optimize` follows, as it does a large import: it would apply the retention rules that the file brings.
    with open_to_write(store, embedder) as database:
        return database.world(world).restore(export, progress=report)


def _show_restored(added: int, as_json: bool) -> None:
    if as_json:
        print_json({"restored": added})
    else:
        noun = "memory" if added == 1 else "memories"
        console().print(Text(f"Restored {added:,} {noun}.", "bold green" if added else "bold"))


@contextmanager
def _as_plain_file(name: str, opening: bytes, rest: BinaryIO) -> Iterator[Path]:
    """An export is read twice, which a pipe cannot be."""
    if name != "-" and Path(name).is_file():
        yield Path(name)
        return
    with ExitStack() as stack:
        try:
            copy = stack.enter_context(tempfile.NamedTemporaryFile())
            copy.write(opening)
            shutil.copyfileobj(rest, copy)
            copy.flush()
        except OSError as error:
            raise Unavailable(
                f"The file could not be copied to the temporary folder ({error}). Free some space, or set TMPDIR."
            ) from error
        yield Path(copy.name)


def _keywords(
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


@contextmanager
def _open_source(name: str, progress: Progress) -> Iterator[BinaryIO]:
    path = Path(name)
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InvalidInput(f"Cannot read {name}: {error.strerror}. The order is: import STORE FILE.") from None
        if progress.disable:
            yield file
        elif name != "-" and path.is_file():
            yield progress.wrap_file(file, path.stat().st_size, description="Checking")
        else:
            progress.add_task("Checking", total=None)
            yield file
