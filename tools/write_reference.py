"""Writes docs/api.md from the public names' signatures and docstrings. With --check, exits 1 if it is out of date."""

import enum
import inspect
import sys
from pathlib import Path

import worlddb
import worlddb.langgraph

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
OPENING = """\
# API reference

Every public name. `tools/write_reference.py` makes this page from the source. The [guide](guide.md) explains the
ideas, and [the command](cli.md) has a reference of its own.

## One verb on each surface

An [HTTP route](server.md#routes) is named for its method. So are commands and MCP tools, but for these:

| Python | Command | MCP |
|---|---|---|
| `add` | `add` | `memory_write` |
| `get` | `get` | `memory_read` |
| `assert_fact` | `assert` | `memory_assert` |
| `import_file` | `import` | |
| `erase_all` | `erase --all` | `memory_purge_scope` |
| `worlds` | | `memory_list_scopes` |
| `accept_merge`, `reject_merge`, `undo_merge` | `merges --accept`, `--reject`, `--undo` | `memory_decide_merge` |

`assert` and `import` are keywords in Python, and nine of the tools keep the names of the WorldDB paper.
"""
RESULTS = "All are frozen. Ids are hex strings. What a `trace` holds is for inspection, and may change."
WITH_METHODS = ("Database", "World", "Transaction", "Query", "EdgeType", "LLMExtractor", "LLMSummarizer")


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


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit("docs/api.md is out of date. Run: python tools/write_reference.py")
