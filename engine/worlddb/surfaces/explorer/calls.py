"""The calls under /ui/api, for what the page needs and no public route gives. They change with the page."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from worlddb import requests
from worlddb.api.arguments import as_filter
from worlddb.api.database import Database
from worlddb.inputs.values import as_path
from worlddb.read.inspection import browsing
from worlddb.remote.access import Access
from worlddb.remote.checking import checked
from worlddb.results import MergeStatus
from worlddb.surfaces.http.bodies import read_body
from worlddb.surfaces.http.routes import Caller
from worlddb.surfaces.http.verbs import ROUTES
from worlddb.upkeep.conflicts import Settle

_WORLDS, _MERGES = 25, 10


class PageOptions(NamedTuple):
    """What `worlddb ui` tells its page: the store's name, the world to start in, and why it cannot write."""

    name: str | None = None
    start: requests.Path = ()
    read_only: str | None = None


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    world: tuple[str, ...] = ()
    id: str = ""
    ids: list[str] = []
    predicate: str = ""
    cursor: str | None = None
    valid_at: str | None = None
    known_at: int | str | None = None
    tx: int | None = None
    status: MergeStatus = MergeStatus.PENDING
    query: str = ""
    retracts: bool = False
    newest_first: bool = False

    def filter(self) -> requests.Filter:
        return as_filter(as_path(self.world), None, self.valid_at, self.known_at)


def about(options: PageOptions, caller: Caller, _: bytes) -> bytes:
    access = caller.access
    read_only = options.read_only if access.can_write else "This token can only read."
    return msgspec.json.encode(
        {"name": options.name, "top": access.world, "start": options.start or access.world, "read_only": read_only}
    )


def answer(name: str, caller: Caller, data: bytes) -> bytes:
    return msgspec.json.encode(CALLS[name](caller, read_body(f"/ui/api/{name}", data, _Body)))


def _worlds(caller: Caller, body: _Body) -> dict[str, Any]:
    world = Database(caller).world(body.world)
    names = world.worlds(limit=_WORLDS + 1, cursor=body.cursor)
    inner = {name: world.world((name,)) for name in names[:_WORLDS]}
    rows = [{"name": name, "count": each.count(), "is_leaf": not each.worlds(limit=1)} for name, each in inner.items()]
    return {"worlds": rows, "cursor": names[_WORLDS - 1] if len(names) > _WORLDS else None}


def _merges(caller: Caller, body: _Body) -> dict[str, Any]:
    merges = caller.run(checked(requests.ListMerges(body.filter(), body.status, _MERGES + 1, body.cursor)))
    return {"merges": merges[:_MERGES], "cursor": merges[_MERGES - 1].id if len(merges) > _MERGES else None}


def _sending(build: Callable[[_Body], requests.Request]) -> Callable[[Caller, _Body], Any]:
    return lambda caller, body: caller.run(checked(build(body)))


def own_memories(caller: Caller, data: bytes) -> bytes:
    """As the route `list`, without the worlds inside."""

    def send(request: requests.Request, access: Access, once: bytes) -> Any:
        assert isinstance(request, requests.List)
        return caller.run(replace(request, filter=replace(request.filter, is_shallow=True)))

    return next(each for each in ROUTES if each.path == "/v1/list").answer(caller._replace(send=send), data)


CALLS: dict[str, Callable[[Caller, _Body], Any]] = {
    "worlds": _worlds,
    "hash": lambda caller, body: Database(caller).world(body.world).hash,
    "exists": _sending(lambda body: browsing.InspectWorld(body.filter())),
    "names": _sending(lambda body: browsing.InspectNames(body.filter(), body.query)),
    "turns": _sending(lambda body: browsing.InspectTurns(body.filter(), body.id, body.newest_first)),
    "settle": _sending(lambda body: Settle(body.world, body.id, body.retracts)),
    "merges": _merges,
    "nodes": _sending(lambda body: requests.InspectNodes(body.filter(), body.ids)),
    "subject": _sending(lambda body: requests.InspectSubject(body.filter(), body.id)),
    "point": _sending(lambda body: requests.InspectSubject(body.filter(), body.id, body.predicate)),
    "beliefs": _sending(lambda body: requests.InspectBeliefs(body.filter(), body.id, body.predicate)),
    "neighbours": _sending(lambda body: requests.InspectNeighbours(body.filter(), body.id, cursor=body.cursor)),
    "conflicts": _sending(lambda body: requests.InspectConflicts(body.filter(), cursor=body.cursor)),
    "commits": _sending(lambda body: requests.InspectCommits(body.tx)),
}
