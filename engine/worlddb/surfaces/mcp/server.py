"""Builds the MCP server. The store is opened by the first call, so that the list of tools never waits for it."""

import inspect
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from worlddb.api.database import Database
from worlddb.dispatch.executor import Batch, Executor
from worlddb.dispatch.verbs import VERBS, Effect
from worlddb.inputs.scopes import SCOPES
from worlddb.remote.access import Access, Forbidden, allowed
from worlddb.requests import Path, Request
from worlddb.surfaces.mcp import tools
from worlddb.surfaces.mcp.scopes import Scoped
from worlddb.surfaces.mcp.shapes import Hinted
from worlddb_ledger import Error

_INSTRUCTIONS = (
    "A long-term memory. Begin a conversation with memory_profile. "
    "Store what is said with memory_write, and the facts that you draw from it with memory_assert. "
    "Call memory_recall before you answer about the past, and believe INSUFFICIENT_EVIDENCE. Pass the same user_id, "
    "agent_id, app_id or run_id to every tool: a call with none sees only what was written with none."
)
_SCOPE_PARAMETERS = [
    inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None,
        annotation=Annotated[str | None, Field(description=f"The {name.removesuffix('_id')}'s scope.")],
    )
    for name in SCOPES
]
# What clients send for an argument that they mean to leave out.
_BLANKS = frozenset({"", "null", "none", "nil", "undefined"})


class _Server(MCPServer[Any]):
    async def call_tool(self, name: str, arguments: dict[str, Any], *rest: Any, **more: Any) -> Any:
        """The library drops an argument that it does not know, and a misspelt scope would then mean no scope."""
        for schema in (tool.input_schema for tool in await self.list_tools() if tool.name == name):
            if unknown := arguments.keys() - (known := schema["properties"]).keys():
                raise ToolError(f"{name} has no argument {min(unknown)!r}. Its arguments are {', '.join(known)}.")
            required = schema.get("required", ())
            arguments = {
                each: value if each in required else _without_blanks(value)
                for each, value in arguments.items()
                if each in required or not _is_absent(each, value)
            }
        return await super().call_tool(name, arguments, *rest, **more)


class _Reading(NamedTuple):
    """The executor of a tool that says it only reads."""

    inner: Executor

    def run(self, request: Request) -> Any:
        return self.inner.run(allowed(request, Access(can_write=False)))

    def batch(self) -> Batch:
        raise Forbidden("This tool can only read.")

    def close(self) -> None:
        pass


def _is_absent(name: str, value: object) -> bool:
    # No write has the tx 0.
    return _is_blank(value) or _without_blanks(value) in ([], {}) or (name == "known_at" and value == 0)


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _BLANKS)


def _without_blanks(value: object) -> object:
    return [each for each in value if not _is_blank(each)] if isinstance(value, list) else value


def make_server(open_store: Callable[[], Database], root: Path) -> MCPServer[Any]:
    server = _Server("worlddb", instructions=_INSTRUCTIONS, version=version("worlddb"), log_level="WARNING")
    opening, opened = threading.Lock(), cache(open_store)

    def database(effect: Effect) -> Database:
        with opening:
            return Database(_Reading(opened()._executor)) if effect is Effect.READ else opened()

    for function, request in tools.TOOLS.items():
        effect = VERBS[request].effect
        hints = ToolAnnotations(
            read_only_hint=effect is Effect.READ,
            destructive_hint=effect not in (Effect.READ, Effect.ADD),
            idempotent_hint=effect in (Effect.READ, Effect.CHANGE, Effect.ERASE),
            open_world_hint=False,
        )
        tool = _bound(function, partial(database, effect), root)
        server.add_tool(tool, function.__name__, description=inspect.getdoc(function), annotations=hints)
    return server


def _bound(function: Callable[..., Any], database: Callable[[], Database], root: Path) -> Callable[..., Any]:
    signature = inspect.signature(function)
    first, *parameters = signature.parameters.values()
    is_scoped = first.name == "scope"

    def tool(**arguments: Any) -> Any:
        try:
            if not is_scoped:
                return function(database().world(root), **arguments)
            scope = Scoped.of(database(), root, *(arguments.pop(name) for name in SCOPES))
            reply = function(scope, **arguments)
            return reply.model_copy(update={"hint": scope.hint()}) if isinstance(reply, Hinted) else reply
        except Error as error:
            # Only this kind's text reaches the client.
            raise ToolError(f"{type(error).__name__}: {error}") from None

    tool.__name__ = function.__name__
    tool.__signature__ = signature.replace(parameters=parameters + _SCOPE_PARAMETERS * is_scoped)  # type: ignore[attr-defined]
    return tool
