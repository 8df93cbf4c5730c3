"""The commands that need no question: facts, profile and changes-since."""

from typing import Annotated

from rich.text import Text
from typer import Argument

from worlddb.results import Fact, Recall
from worlddb.surfaces.cli import options, views
from worlddb.surfaces.cli.facts import read_subject
from worlddb.surfaces.cli.output import console, hint, label, print_json
from worlddb.surfaces.cli.stores import open_to_read
from worlddb.surfaces.cli.timeline import show_value

Subject = Annotated[str | None, Argument(metavar="[SUBJECT]", help="A name or an entity's id.", show_default=False)]


def facts(
    store: options.Store,
    subject: Subject = None,
    world: options.WorldName = "",
    valid_at: options.When = None,
    known_at: options.KnownAt = None,
    where: options.Where = None,
    limit: options.Limit = 100,
    cursor: options.Cursor = None,
    as_json: options.AsJson = False,
) -> None:
    """List the facts that hold, of one subject or of all, a page at a time."""
    keywords = options.read_filter(where, valid_at, known_at)
    with open_to_read(store, world) as scope:
        page = scope.facts(subject and read_subject(scope, subject), limit=limit, cursor=cursor, **keywords)
    if as_json:
        print_json(page._asdict())
        return
    for node in page.nodes:
        if node.fact is not None:
            console().print(_line(node.id, node.fact))
    if page.cursor is not None:
        hint(f"\nThere are more. For the next page, add: --cursor {page.cursor}")
    elif not page.nodes:
        hint("No fact holds. For what was said, run worlddb profile.")


def profile(
    store: options.Store,
    subject: Subject = None,
    world: options.WorldName = "",
    max_tokens: options.MaxTokens = 1000,
    valid_at: options.ValidAt = None,
    known_at: options.KnownAt = None,
    where: options.Where = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what matters about someone, or about the world's user, with its evidence."""
    keywords = options.read_filter(where, valid_at, known_at)
    with open_to_read(store, world) as scope:
        _show(
            scope.profile(subject and read_subject(scope, subject), max_tokens=max_tokens, **keywords), world, as_json
        )


def changes_since(
    store: options.Store,
    since: Annotated[str, Argument(metavar="TIME", help="In ISO 8601, such as 2026-08.", show_default=False)],
    subject: Subject = None,
    world: options.WorldName = "",
    until: options.Until = None,
    max_tokens: options.MaxTokens = 1000,
    known_at: options.KnownAt = None,
    where: options.Where = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what has begun, ended or been told as news since a time, with its evidence."""
    known, wanted = options.read_known_at(known_at), options.read_object(where, "--where")
    with open_to_read(store, world) as scope:
        who = subject and read_subject(scope, subject)
        changes = scope.changes_since(since, who, until=until, max_tokens=max_tokens, known_at=known, where=wanted)
        _show(changes, world, as_json)


def _show(pack: Recall, world: str, as_json: bool) -> None:
    if as_json:
        print_json(pack)
    else:
        views.show_recall(console(), pack, world)


def _line(id: str, fact: Fact) -> Text:
    period = f"since {views.show_time(fact.valid_from)}"
    period += f", until {views.show_time(fact.valid_to)}" if fact.valid_to else ""
    parts = label(fact.subject), label(fact.predicate, "cyan"), label(show_value(fact.value), "bold")
    return Text("  ").join([*parts, Text(f"{period}  id {id[:12]}", "dim")])
