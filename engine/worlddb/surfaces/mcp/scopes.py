"""Reads and writes in the scopes that a tool was given."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from worlddb.api.database import Database
from worlddb.api.world import World
from worlddb.inputs.scopes import SCOPES, scope_paths
from worlddb.requests import Define, Path
from worlddb.results import Node, Receipt
from worlddb_ledger import InvalidInput, NotFound

_KINDS = tuple(name.removesuffix("_id") for name in SCOPES)


class Scoped(NamedTuple):
    database: Database
    root: Path
    given: dict[str, str]

    @classmethod
    def of(cls, database: Database, root: Path, *ids: str | None) -> "Scoped":
        return cls(database, root, {name: id for name, id in zip(SCOPES, ids, strict=True) if id is not None})

    @property
    def paths(self) -> list[Path]:
        return scope_paths(self.root, self.given)

    @property
    def world(self) -> World:
        """To read from."""
        return self._apart(self.database.world(self.paths[0]))

    def _apart(self, world: World) -> World:
        """With no scope, what was written with one is out of sight, and out of a definition's reach."""
        return world if self.given else _narrowed(world, outside=_KINDS)

    @property
    def owner(self) -> World:
        """To change what `find` gave. A scope that a memory was only placed in has no right to."""
        return self.database.world(self.root)

    @property
    def where(self) -> dict[str, Any] | None:
        """A read in several scopes sees what is in all of them."""
        return dict(list(self.given.items())[1:]) or None

    def covers(self, node: Node) -> bool:
        """Whether a node of the first scope is in the others too."""
        return all(node.metadata.get(name) == id for name, id in (self.where or {}).items())

    @property
    def timelines(self) -> World:
        """For `state` and `history`. A timeline is the first scope's, and the others choose among its facts."""
        return _narrowed(self.world, where=self.where)

    def find(self, id: str) -> Node:
        """The memory with that id, or start of one, if it is in all the scopes given."""
        with suppress(NotFound):
            if self.covers(node := self.world.get(prefix=id)):
                return node
        raise NotFound(f"This scope has no memory {id!r}. Check the id, and pass the scopes that it was written with.")

    def hint(self) -> str | None:
        """For an agent that has forgotten to name its scope."""
        if self.given:
            return None
        used = [name for name, kind in zip(SCOPES, _KINDS, strict=True) if self.owner.world(kind).worlds(limit=1)]
        if not used:
            return None
        return (
            f"No scope was given, so this call left out every memory that has one. Pass {' or '.join(used)} to reach "
            "those. memory_list_scopes names them."
        )

    def require_one(self) -> None:
        if not self.given:
            raise InvalidInput(f"Name a scope: one or more of {', '.join(SCOPES)}.")

    def write(
        self, store: Callable[[World, dict[str, Any]], Receipt], metadata: dict[str, Any] | None = None
    ) -> Receipt:
        """`store` gets the memory's home and its metadata."""
        if reserved := [name for name in SCOPES if name in (metadata or ())]:
            raise InvalidInput(f"{reserved[0]} is a scope. Pass it as an argument, and not in metadata.")
        with self.database.transaction() as tx:
            if not (ids := store(self._apart(tx.world(self.paths[0])), (metadata or {}) | self.given).ids):
                raise InvalidInput("The text is empty. Give it some words.")
            for path in self.paths[1:]:
                tx.world(self.root).link(tx.world(path), "contains", ids[0])
        return tx.receipt

    def change_all(self, change: Callable[[World, list[str]], object], *, include_superseded: bool) -> int:
        """Apply a change that takes memories out of the listing, a page in each commit. Return how many there were."""
        count = 0
        while nodes := self.world.list(where=self.where, include_superseded=include_superseded, limit=1000).nodes:
            with self.database.transaction() as tx:
                change(tx.world(self.root), [node.id for node in nodes])
            count += len(nodes)
        return count


def _narrowed(world: World, **fields: Any) -> World:
    """The same world, whose reads get these fields of `Filter`. Its definitions keep to `outside` too."""

    def run(request: Any) -> Any:
        if hasattr(request, "filter") and request.filter.world == world._path:
            request = replace(request, filter=replace(request.filter, **fields))
        elif isinstance(request, Define) and request.world == world._path:
            request = replace(request, outside=fields.get("outside", ()))
        return world._run(request)

    return World(run, world._path)
