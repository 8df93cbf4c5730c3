"""The scopes of Mem0 and of the MCP tools, as worlds: the user_id "nia" is the world user/nia."""

from collections.abc import Mapping

from worlddb.inputs.values import as_path
from worlddb.requests import Path

SCOPES = ("user_id", "agent_id", "app_id", "run_id")


def scope_paths(root: Path, scopes: Mapping[str, str]) -> list[Path]:
    """A memory lives in the first and is placed in the rest, so one user's are never ranked beside another's."""
    return [as_path((*root, name.removesuffix("_id"), id)) for name, id in scopes.items()] or [root]
