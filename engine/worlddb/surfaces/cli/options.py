"""The arguments and flags that commands share, and how their text becomes the library's values."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from worlddb.results import Head
from worlddb.surfaces.cli.output import hint
from worlddb_ledger import InvalidInput


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"worlddb {version('worlddb')}")
        raise typer.Exit


def _on_the_whole_store(world: str) -> str:
    if world:
        hint("--world has no effect here: this command acts on the whole store.")
    return world


def _text(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, show_default=False)


Version = Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")]
Store = Annotated[Path, Argument(metavar="STORE", help="The store's folder.", show_default=False)]
WorldName = Annotated[str, _text("--world", "PATH", "The world, such as acme/nia. Left out, the root.")]
WholeStore = Annotated[
    str, Option("--world", metavar="PATH", callback=_on_the_whole_store, help="No effect: this acts on all worlds.")
]
NoWorld = Annotated[str, Option("--world", hidden=True)]
AffectedWorlds = Annotated[str | None, _text("--world", "PATH", "The world. Left out, the whole store.")]
Id = Annotated[str, Argument(metavar="ID", help="An id, or its first four or more digits.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
Embedder = Annotated[
    str | None, _text("--embedder", "NAME|FOLDER|none", "A new store's model; none searches by words alone.")
]

Speaker = Annotated[str | None, _text("--speaker", "NAME", "Who said it.")]
At = Annotated[str | None, _text("--at", "TIME", "When it happened, in ISO 8601.")]
Session = Annotated[str | None, _text("--session", "NAME", "The conversation that it belongs to.")]
Metadata = Annotated[str | None, _text("--metadata", "JSON", "An object to store with it, for --where.")]
NodeType = Annotated[str, Option("--type", metavar="NAME", help="The kind of node.")]

Where = Annotated[str | None, _text("--where", "JSON", """A filter on metadata: '{"floor": {"$gte": 5}}'.""")]
Since = Annotated[str | None, _text("--since", "TIME", "Only what happened at this time or later.")]
Until = Annotated[str | None, _text("--until", "TIME", "Only what happened before this time.")]
Speakers = Annotated[list[str] | None, _text("--speaker", "NAME", "Only what this speaker said. Repeat for several.")]
Roles = Annotated[list[str] | None, _text("--role", "ROLE", "Only turns with this role. Repeat for several.")]
Sessions = Annotated[list[str] | None, _text("--session", "NAME", "Only this conversation. Repeat for several.")]
ValidAt = Annotated[str | None, _text("--valid-at", "TIME", "Leave out what happened after this time.")]
KnownAt = Annotated[str | None, _text("--known-at", "TIME|TX", "Read the store as it stood then. Digits are a tx.")]
AskedAt = Annotated[str | None, _text("--asked-at", "TIME", "What 'last week' in the question counts from.")]
Lanes = Annotated[str | None, _text("--lanes", "LIST", "Any of words,vectors,entities,state,dates.")]
Fusion = Annotated[str, Option("--fusion", metavar="NAME", help="context, scores or rank.")]
Reranker = Annotated[str | None, _text("--reranker", "NAME|FOLDER", "A cross-encoder for the best candidates.")]
Verifier = Annotated[str | None, _text("--verifier", "MODEL", "An LLM or a function that may refuse a pack.")]
BaseUrl = Annotated[str | None, _text("--base-url", "URL", "Your own LLM server.")]
Key = Annotated[str | None, _text("--key", "KEY", "Your name for it; makes a retry safe.")]
When = Annotated[str | None, _text("--valid-at", "TIME", "When. Left out, now.")]
Limit = Annotated[int, Option("--limit", metavar="N", help="How many on a page.")]
Cursor = Annotated[str | None, _text("--cursor", "CURSOR", "Where the last page ended.")]
MaxTokens = Annotated[int, Option("--max-tokens", metavar="N", help="The budget for the pack.")]
HalfLife = Annotated[float | None, _text("--half-life", "DAYS", "Prefer what is recent.")]
Strictness = Annotated[float, Option("--strictness", metavar="0..1", help="How readily to refuse.")]


def read_embedder(text: str | None) -> dict[str, Any]:
    """The keyword for `open`, if there is one."""
    return {} if text is None else {"embedder": None if text.lower() == "none" else text}


def read_lanes(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(text.lower().replace(",", " ").split())


def read_half_life(days: float | None) -> timedelta | None:
    if days is not None and not 0 < days < 3e6:
        raise InvalidInput(f"--half-life is {days}. Give a positive number of days.")
    return None if days is None else timedelta(days)


def read_object(text: str | None, flag: str) -> dict[str, Any] | None:
    if text is None:
        return None
    advice = f"""Write an object, in quotes for the shell: {flag} '{{"site": "east"}}'"""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{flag} is not valid JSON ({error}). {advice}") from None
    if not isinstance(value, dict):
        raise InvalidInput(f"{flag} is JSON, but not an object. {advice}")
    return value


def read_vector(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"--vector is not valid JSON ({error}). Write a list: --vector '[0.6, 0.8]'") from None


def read_known_at(text: str | None) -> int | str | None:
    if text is None or not text.isdecimal() or len(text) >= 20:
        return text
    if 1970 <= int(text) <= 2100:
        hint(f"--known-at {text} is read as a tx. For the year, write {text}-01.")
    return int(text)


def read_head(text: str | None, flag: str) -> Head | None:
    if text is None:
        return None
    tx, _, root = text.strip().partition(":")
    if not tx.isdecimal() or len(tx) > 19:
        raise InvalidInput(f"{flag} takes a head as verify prints it: the tx, a colon and the root.")
    return Head(int(tx), root)


def read_reach(world: str | None) -> str:
    """For a command that is dangerous on the root, which a shell's unset variable would otherwise name."""
    if world == "":
        raise InvalidInput("--world is empty. Name a world, or leave the flag out to mean the whole store.")
    return world or ""


def check_no_world(world: str | None) -> None:
    """For a command on tenants, where to ignore --world would make a token for more, or delete more, than was meant."""
    if world:
        raise InvalidInput("This command takes no --world. Name the tenant as its --help says.")


def read_filter(where: str | None, valid_at: str | None, known_at: str | None) -> dict[str, Any]:
    """The keywords that every read takes."""
    return {"where": read_object(where, "--where"), "valid_at": valid_at, "known_at": read_known_at(known_at)}
