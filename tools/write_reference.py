"""Writes what follows from the public methods: docs/api.md, the awaitable twins, and the table in docs/cli.md.

With --check, exits 1 if any is out of date.
"""

import enum
import inspect
import re
import sys
from pathlib import Path

from typer.main import get_command

import worlddb
import worlddb.langgraph
from worlddb.api.methods import METHODS
from worlddb.surfaces import cli

ROOT = Path(__file__).parent.parent
# Their twins are written by hand: an overloaded method, a property and an iterator.
OWN_TWINS = ("get", "hash", "changes")
OPENING = """\
# Python API

This page lists every public name. `help()` has the full text of each, and the [guide](guide.md) has the ideas.

In a signature, `**filters` stands for [the filters](guide.md#filters) and [the two times](guide.md#time):
{filters}.
`**as_search` stands for the keywords of `search`. `progress` is a function that is told how far a long call has got.
`clock` is a function that returns an aware `datetime`, for `recorded_at`.
"""
FILTERS = ("where", "since", "until", "speaker", "role", "session", "valid_at", "known_at")
RESULTS = "All are frozen. Ids are hex strings. What a `trace` holds is for inspection, and may change."
WITH_METHODS = ("Database", "World", "Transaction", "Query", "Backups", "EdgeType")
CLIENTS = ("LLMExtractor", "LLMSummarizer", "LLMVerifier")
# Sections of docs/cli.md whose flags are not repeated in each command's row.
SHARED_FLAGS = ("Filter flags", "Model flags")


def described(value):
    return " ".join(inspect.cleandoc(value.__doc__ or "").split())


def summary(value):
    """The first sentence of the docstring."""
    return re.split(r"(?<=\.) ", described(value))[0]


def call(name, function, like=None):
    """The signature, without the filters or the keywords that it shares with the function `like`."""
    own = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    names = {each.name for each in own}
    if like:
        shared, rest = set(inspect.signature(like).parameters), f"as_{like.__name__}"
    else:
        shared, rest = set(FILTERS) if names >= set(FILTERS) else set(), "filters"
    kept = [each for each in own if each.name not in {"self", *shared}]
    more = [inspect.Parameter(rest, inspect.Parameter.VAR_KEYWORD)] if shared else []
    return f"`{name}{inspect.Signature(kept + more)}`"


def section(title, rows, lead=""):
    body = "".join(f"- {name}: {text}\n" for name, text in rows)
    return f"\n## {title}\n\n" + "\n".join(filter(None, [lead and lead + "\n", body]))


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def methods(kind):
    for name, value in vars(kind).items():
        if not name.startswith("_"):
            like = worlddb.World.search if value is worlddb.World.search_many else None
            yield f"`{name}`" if isinstance(value, property) else call(name, value, like), summary(value)


def fields(kind):
    parent = next((each for each in kind.__mro__[1:] if each.__name__ in worlddb.__all__), None)
    if parent is None:
        return quoted(fields_of(kind))
    return f"a `{parent.__name__}` with " + quoted(name for name in fields_of(kind) if name not in fields_of(parent))


def page():
    public = {name: getattr(worlddb, name) for name in worlddb.__all__}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    functions = [(call(name, value), summary(value)) for name, value in public.items() if name not in classes]
    text = OPENING.format(filters=quoted(FILTERS)) + section("Functions", functions)
    for name in WITH_METHODS:
        kind = classes.pop(name)
        text += section(name, methods(kind), described(kind) if kind is worlddb.EdgeType else "")
    (arguments,) = {call("", classes.pop(name).__init__) for name in CLIENTS}
    twins = [name for name in public if name.startswith("Async") and classes.pop(name)]
    errors = [(f"`{name}`", described(value)) for name, value in classes.items() if issubclass(value, Exception)]
    results = [(f"`{name}`", fields(value)) for name, value in classes.items() if not issubclass(value, Exception)]
    graphs = [getattr(worlddb.langgraph, name) for name in worlddb.langgraph.__all__]
    return (
        text
        + section("LLM clients", [], f"{quoted(CLIENTS)} each take {arguments}. See [LLMs](models.md#llms).")
        + section("asyncio", [], f"{quoted(twins)} mirror the plain classes. See [asyncio](for-servers.md#asyncio).")
        + section("worlddb.langgraph", [(call(each.__name__, each.__init__), summary(each)) for each in graphs])
        + section("Results", results, RESULTS)
        + section("Errors", errors)
    )


def fields_of(kind):
    return kind.__members__ if issubclass(kind, enum.Enum) else getattr(kind, "__struct_fields__", None) or kind._fields


def twins(source):
    for owner in (worlddb.World, worlddb.Database):
        lines = ""
        for each in METHODS:
            if each.owner is owner and each.name not in OWN_TWINS:
                wrapper = "_chained" if each.reply is worlddb.Query else "_awaited"
                lines += f"    {each.name} = {wrapper}({owner.__name__}.{each.name})\n"
        source = with_lines(source, f"writes these, from {owner.__name__}.\n", lines)
    return source


def commands(manual):
    sections = dict(re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", manual))
    shared = {title: set(re.findall(r"`(--[a-z-]+)", sections[title])) for title in SHARED_FLAGS}
    rows = ""
    for name, command in sorted(get_command(cli.app).commands.items()):
        spelt = [
            each.metavar if each.required or each.metavar.startswith("[") else f"[{each.metavar}]"
            for each in command.params
            if each.param_type_name == "argument"
        ]
        flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"]
        groups = [title for title in shared if shared[title] <= set(flags)]
        said = {"--world", "--json"}.union(*(shared[title] for title in groups))
        own = [f"`{flag}`" for flag in flags if flag not in said] + [title.lower() for title in groups]
        rows += f"| `{' '.join([name, *spelt])}` | {', '.join(own)} |\n"
    return with_lines(manual, "| Command | Flags |\n|---|---|\n", rows)


def with_lines(text, opening, lines):
    """The text, with these in place of the lines from `opening` to the next blank one."""
    before, after = text.split(opening)
    return before + opening + lines + re.sub(r"\A(.+\n)*", "", after)


if __name__ == "__main__":
    for name, made in {
        "docs/api.md": lambda _: page(),
        "docs/cli.md": commands,
        "engine/worlddb/api/awaitable.py": twins,
    }.items():
        old = (ROOT / name).read_text(encoding="utf-8")
        if sys.argv[1:] != ["--check"]:
            (ROOT / name).write_text(made(old), encoding="utf-8")
        elif made(old) != old:
            sys.exit(f"{name} is out of date. Run: python tools/write_reference.py")
