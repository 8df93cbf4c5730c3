"""Reading named values in bulk, as both the store and the checkpointer do."""

from collections.abc import Iterator
from typing import Any

from worlddb.api.world import World
from worlddb.results import Document, Node, NodeStatus
from worlddb_ledger import InvalidInput, NotFound


def each_document(world: World, where: dict[str, Any] | None = None, **options: Any) -> Iterator[Node]:
    """Pages grow, since most callers want only the first few."""
    page, limit = None, 16
    while page is None or page.cursor:
        page = world.list(type="document", where=where, limit=limit, cursor=page and page.cursor, **options)
        limit = min(4 * limit, 1024)
        yield from page.nodes


def document(world: World, name: str) -> Document | None:
    try:
        return world.get(name=name)
    except NotFound:
        return None


def active(world: World, name: str) -> list[Document]:
    """One version or none, but all the rivals if a sync has brought some."""
    try:
        return [found] if (found := document(world, name)) else []
    except InvalidInput:
        return [version for version in world.versions(name) if version.status is NodeStatus.HOLDS]


def erase(world: World, ids: list[str]) -> None:
    for first in range(0, len(ids), 10_000):
        world.erase(ids[first : first + 10_000])
