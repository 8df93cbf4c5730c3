"""Builds the MCP server. The store is opened by the first call, so that the list of tools never waits for it."""

import inspect
import threading
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from worlddb.api.database import Database
from worlddb.inputs.scopes import SCOPES
from worlddb.requests import Path
from worlddb.surfaces.mcp import tools
from worlddb.surfaces.mcp.scopes import Scoped
from worlddb_ledger.errors import Error

_INSTRUCTIONS = (
    "A long-term memory. Store what is said with memory_write, and the facts that you draw from it with memory_assert. "
    "Call memory_recall before you answer about the past, and believe INSUFFICIENT_EVIDENCE. Pass the same user_id, "
    "agent_id, app_id or run_id to write and to read; a read with none sees every scope."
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


class _Server(MCPServer[Any]):
    async def call_tool(self, name: str, arguments: dict[str, Any], *rest: Any, **more: Any) -> Any:
        """The library drops an argument that it does not know, and a misspelt scope would then mean every scope."""
        for tool in await self.list_tools():
            if tool.name == name and (unknown := arguments.keys() - (known := tool.input_schema["properties"]).keys()):
                raise ToolError(f"{name} has no argument {min(unknown)!r}. Its arguments are {', '.join(known)}.")
        return await super().call_tool(name, arguments, *rest, **more)


def make_server(open_store: Callable[[], Database], root: Path) -> MCPServer[Any]:
    server = _Server("worlddb", instructions=_INSTRUCTIONS, version=version("worlddb"), log_level="WARNING")
    opening, opened = threading.Lock(), cache(open_store)

    def database() -> Database:
        with opening:
            return opened()

    for function in (*tools.READING, *tools.ADDING, *tools.CHANGING):
        is_reading = function in tools.READING
        hints = ToolAnnotations(
            read_only_hint=is_reading,
            destructive_hint=function in tools.CHANGING,
            idempotent_hint=function not in (*tools.ADDING, tools.memory_amend),
            open_world_hint=False,
        )
        tool = _bound(function, database, root)
        server.add_tool(tool, function.__name__, description=inspect.getdoc(function), annotations=hints)
    return server


def _bound(function: Callable[..., Any], database: Callable[[], Database], root: Path) -> Callable[..., Any]:
    signature = inspect.signature(function)
    first, *parameters = signature.parameters.values()
    is_scoped = first.name == "scope"

    def tool(**arguments: Any) -> Any:
        try:
            if is_scoped:
                return function(Scoped.of(database(), root, *(arguments.pop(name) for name in SCOPES)), **arguments)
            return function(database().world(root), **arguments)
        except Error as error:
            # Only this kind's text reaches the client.
            raise ToolError(f"{type(error).__name__}: {error}") from None

    tool.__name__ = function.__name__
    tool.__signature__ = signature.replace(parameters=parameters + _SCOPE_PARAMETERS * is_scoped)  # type: ignore[attr-defined]
    return tool
