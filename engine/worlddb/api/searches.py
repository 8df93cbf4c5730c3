"""Reads the rows of `Database.search_many`."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, cast

from msgspec.structs import replace

from worlddb import requests
from worlddb.api.world import ONE_VECTOR, World
from worlddb.inputs.values import as_one_vector, as_path
from worlddb_ledger import InvalidInput

_SEARCH_FIELDS = {"world", *inspect.signature(World.search).parameters} - {"self"}


def search_request(world: requests.Path, arguments: Mapping[str, Any]) -> requests.Search:
    """The request that `World.search` would make, so that a batch has the very same rules."""
    return cast(requests.Search, World(lambda request: [request], world).search(**arguments))


def as_searches(rows: Iterable[object]) -> list[requests.Search]:
    """A row that differs from the one before only in its world and its vector is not read in full again."""
    batch: list[requests.Search] = []
    earlier: dict[str, object] = {}
    for place, row in enumerate(rows):
        try:
            if type(row) is dict and row.keys() == earlier.keys() and _is_alike(row, earlier):
                wanted = replace(batch[-1].filter, world=as_path(row["world"]))
                batch.append(replace(batch[-1], filter=wanted, vectors=as_one_vector(row["vector"], ONE_VECTOR)))
            else:
                batch.append(_as_search(row))
                earlier = row if type(row) is dict and "vector" in row else {}
        except InvalidInput as error:
            raise InvalidInput(f"Search {place}: {error}") from None
    return batch


def _is_alike(row: dict[str, object], earlier: dict[str, object]) -> bool:
    return len(row) == 2 or (bool(row) and all(row[name] is earlier[name] for name in row.keys() - {"world", "vector"}))


def _as_search(row: object) -> requests.Search:
    if not isinstance(row, Mapping) or "world" not in row:
        raise InvalidInput("A search is a dict with a world, and a query or a vector.")
    if unknown := [name for name in row if name not in _SEARCH_FIELDS]:
        raise InvalidInput(f"A search has no field {unknown[0]!r}. Its fields are {', '.join(sorted(_SEARCH_FIELDS))}.")
    arguments = dict(row)
    return search_request(as_path(arguments.pop("world")), arguments)
