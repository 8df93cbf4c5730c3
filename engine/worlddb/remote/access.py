"""What a caller may do: which world it is bound to, and whether it may write."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from worlddb import requests
from worlddb.executor import is_write
from worlddb.inputs.values import show_path
from worlddb.requests import Path, Request
from worlddb_ledger.errors import InvalidInput, Rejected


class Forbidden(Rejected):
    """The token does not allow the call."""


class Access(NamedTuple):
    world: Path = ()
    can_write: bool = True
    # Whether it came by the store's own socket, and so may name files on this machine.
    is_local: bool = False


# They show nothing but the log's length and hashes.
_FOR_ANYONE = (requests.GetHead, requests.ProveConsistency)
_CHANGING = (
    requests.Rebuild,
    requests.Optimize,
    requests.Consolidate,
    requests.Reembed,
    requests.Restore,
    requests.DefineSpace,
)
_WITH_FILES = (requests.Backup, requests.Export, requests.Restore)
_WITH_REACH = (requests.Add, requests.Amend, requests.ChangeLinks, requests.RunQuery, requests.Prove)


def allowed(request: Request, access: Access) -> Request:
    """Return the request, bound to the caller's world. One that names no world is about the whole store."""
    if not access.is_local and (isinstance(request, _WITH_FILES) or getattr(request, "cluster", None)):
        raise InvalidInput("Files and clusters cannot be named over HTTP. Run the command on the server's machine.")
    if not access.can_write and (is_write(request) or isinstance(request, _CHANGING)):
        raise Forbidden("This token can only read. Use one that can write.")
    if isinstance(request, _WITH_REACH):
        request = replace(request, within=access.world)
    if not isinstance(request, _FOR_ANYONE):
        paths = list(_paths(request)) or [()]
        if any(path[: len(access.world)] != access.world for path in paths):
            raise Forbidden(f"This token reaches only the world {show_path(access.world)!r}. Name that, or one inside.")
    return request


def _paths(request: Request) -> Iterator[Path]:
    if hasattr(request, "world"):
        yield request.world
    if hasattr(request, "filter"):
        yield request.filter.world
    match request:
        case requests.Prove(within=within):
            yield within
        case requests.SearchAcross(searches):
            yield from (search.filter.world for search in searches)
        case requests.RunQuery(steps=steps):
            yield from (step.world for step in steps if isinstance(step, requests.EnterWorld))
