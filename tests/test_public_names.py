"""Lists the signatures, fields, flags, routes and MCP tools, so that none changes unawares.

A program that follows the user docs keeps working, unless CHANGELOG.md gives the upgrade step. All else may change.
After a change that is meant, run this file as a script.
"""

import asyncio
import enum
import inspect
import subprocess
import sys
from pathlib import Path

import msgspec
from typer.main import get_command

import worlddb
import worlddb.langgraph
from worlddb.surfaces.cli import app
from worlddb.surfaces.http.verbs import ROUTES
from worlddb.surfaces.mcp.server import make_server

PINNED = Path(__file__).with_name("public_names.txt")


def of_function(name, function):
    yield f"{name}()"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{name}({'' if each.kind is each.KEYWORD_ONLY else f'{place}: '}{each.name}{default})"


def of_class(name, kind):
    yield name
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:] if base.__name__ in worlddb.__all__)
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
    elif issubclass(kind, msgspec.Struct | tuple):
        yield from (f"{name}.{field}" for field in getattr(kind, "__struct_fields__", None) or kind._fields)
    if name.startswith(("LLM", "WorldDB", "AsyncDatabase")):
        yield from of_function(name, kind.__init__)
    for member, value in vars(kind).items():
        if not member.startswith("_") and inspect.isfunction(value) and not name.startswith(("Async", "WorldDB")):
            yield from of_function(f"{name}.{member}", value)
        elif not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
            yield f"{name}.{member}"


def public_names():
    for module in (worlddb, worlddb.langgraph):
        for name in module.__all__:
            value = getattr(module, name)
            yield from (of_class if inspect.isclass(value) else of_function)(name, value)
    for name, command in get_command(app).commands.items():
        yield f"worlddb {name}"
        for place, each in enumerate(command.params):
            for flag in (*each.opts, *each.secondary_opts):
                spelt = flag if flag.startswith("-") else f"argument {place}"
                yield f"worlddb {name} {spelt}{' (required)' if each.required else ''}"
    for route in ROUTES:
        yield f"POST {route.path}"
        for field in msgspec.structs.fields(route.body):
            yield f"POST {route.path} {field.name}{' (required)' if field.required else ''}"
    for tool in asyncio.run(make_server(lambda: None, ()).list_tools()):
        required = tool.input_schema.get("required", ())
        for name in tool.input_schema["properties"]:
            yield f"MCP {tool.name} {name}{' (required)' if name in required else ''}"
        yield from (f"MCP {tool.name} gives {name}" for name in tool.output_schema["properties"])


def test_nothing_public_is_lost_and_nothing_is_added_unawares():
    pinned, found = set(PINNED.read_text(encoding="utf-8").splitlines()), set(public_names())
    assert sorted(pinned - found) == [], "if the docs showed these, keep them or give the upgrade step in CHANGELOG.md"
    assert sorted(found - pinned) == [], "if these are meant to be public, run this file as a script"


def test_the_reference_is_up_to_date():
    script = PINNED.parent.parent / "tools" / "write_reference.py"
    assert subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True).stderr == ""


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(public_names()))), encoding="utf-8")
