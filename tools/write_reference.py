"""Writes what follows from the public methods: docs/api.md, the awaitable twins, and the list of generated commands.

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
# API reference

Every public name. `tools/write_reference.py` makes this page from the source. The [guide](guide.md) explains the
ideas, and [the command](cli.md) has a reference of its own.

## One verb on each surface

An [HTTP route](server.md#routes) is named for its method. So are commands, with `-` for `_`, and MCP tools,
but for these:

| Python | Command | MCP |
|---|---|---|
| `add` | `add` | `memory_write` |
| `get` | `get` | `memory_read` |
| `assert_fact` | `assert` | `memory_assert` |
| `import_file` | `import` | |
| `sync_to` | `sync` | |
| `erase_all` | `erase --all` | `memory_purge_scope` |
| `worlds` | | `memory_list_scopes` |
| `accept_merge`, `reject_merge`, `undo_merge` | `merges --accept`, `--reject`, `--undo` | `memory_decide_merge` |

`assert` and `import` are keywords in Python, and nine of the tools keep the names of the WorldDB paper.
"""
RESULTS = "All are frozen. Ids are hex strings. What a `trace` holds is for inspection, and may change."
WITH_METHODS = (
    "Database",
    "World",
    "Transaction",
    "Query",
    "Backups",
    "EdgeType",
    "LLMExtractor",
    "LLMSummarizer",
    "LLMVerifier",
)


def described(value):
    return " ".join(inspect.cleandoc(value.__doc__ or "").replace("|", "\\|").split())


def call(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def table(title, heading, rows, lead=""):
    body = "".join(f"| {left} | {right} |\n" for left, right in rows)
    return f"\n## {title}\n\n{lead}{chr(10) * 2 if lead else ''}| {heading} |\n|---|---|\n{body}"


def methods(name):
    kind = getattr(worlddb, name)
    if name.startswith("LLM"):
        yield call(name, kind.__init__), "See [Extraction](extraction.md)."
    for member, value in vars(kind).items():
        if not member.startswith("_"):
            yield f"`{member}`" if isinstance(value, property) else call(member, value), described(value)


def page():
    public = {name: getattr(worlddb, name) for name in worlddb.__all__}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    functions = [(call(name, value), described(value)) for name, value in public.items() if name not in classes]
    text = OPENING + table("Functions", "Call | Does", functions)
    for name in WITH_METHODS:
        text += table(name, "Call | Does", methods(name), described(classes.pop(name)))
    twins = [(f"`{name}`", described(classes.pop(name))) for name in public if name.startswith("Async")]
    errors = [(f"`{name}`", described(value)) for name, value in classes.items() if issubclass(value, Exception)]
    results = [
        (f"`{name}`", ", ".join(f"`{field}`" for field in fields_of(value)))
        for name, value in classes.items()
        if not issubclass(value, Exception)
    ]
    graphs = [getattr(worlddb.langgraph, name) for name in worlddb.langgraph.__all__]
    return (
        text
        + table("asyncio", "Class | Is", twins)
        + table("Results", "Type | Fields, or values", results, RESULTS)
        + table("Errors", "Error | Means", errors)
        + table("worlddb.langgraph", "Class | Is", [(call(c.__name__, c.__init__), described(c)) for c in graphs])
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
    rows, made = "", get_command(cli.app).commands
    for name, command in cli.GENERATED.items():
        spelt = [
            (f"[{each.metavar}]" if not each.required else each.metavar) if each.param_type_name == "argument" else ""
            for each in made[name].params
        ]
        flags = [flag for each in made[name].params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"]
        own = ", ".join(f"`{flag}`" for flag in flags if flag not in ("--world", "--json"))
        rows += f"| `{' '.join(filter(None, [name, *spelt]))}` | {own} | {described(command)} |\n"
    return with_lines(manual, "| Command | Flags | Does |\n|---|---|---|\n", rows)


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
