"""Reads the rows of `Database.search_many`."""

import inspect
from collections.abc import Mapping
from typing import cast

from worlddb import requests
from worlddb.api.world import World
from worlddb.inputs.values import as_path
from worlddb_ledger import InvalidInput

_SEARCH_FIELDS = {"world", *inspect.signature(World.search).parameters} - {"self"}


def as_search(row: object) -> requests.Search:
    """The request that `World.search` would make, so that a batch has the very same rules."""
    if not isinstance(row, Mapping) or "world" not in row:
        raise InvalidInput("A search is a dict with a world, and a query or a vector.")
    if unknown := [name for name in row if name not in _SEARCH_FIELDS]:
        raise InvalidInput(f"A search has no field {unknown[0]!r}. Its fields are {', '.join(sorted(_SEARCH_FIELDS))}.")
    arguments = dict(row)
    world = World(lambda request: [request], as_path(arguments.pop("world")))
    return cast(requests.Search, world.search(**arguments))
