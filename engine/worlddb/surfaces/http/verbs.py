"""The JSON routes, made from the public methods: a body holds a method's arguments, and the reply is its result."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import or_
from typing import Annotated, Any, NamedTuple, get_origin, get_overloads, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta, Struct

from worlddb import limits, requests
from worlddb.api.database import Database
from worlddb.api.methods import METHODS, Method, json_arguments
from worlddb.api.query import Query
from worlddb.api.world import World
from worlddb.dispatch.verbs import Effect
from worlddb.inputs.values import as_count
from worlddb.results import Page, Receipt, Subgraph
from worlddb.surfaces.http import transactions
from worlddb.surfaces.http.bodies import (
    OWN_WORLD,
    PATH,
    Field,
    arguments_in,
    body_type,
    call_with,
    class_name,
    fields_of,
    one_of,
    read_body,
    tag_of,
)
from worlddb.surfaces.http.routes import Caller
from worlddb.upkeep.changes import Commit
from worlddb_ledger import InvalidInput

_encode = msgspec.json.Encoder(enc_hook=np.ndarray.tolist).encode
_FROM_THE_START, _FROM_A_COMMIT = "all", "since"


class Changes(Struct, frozen=True):
    """Commits in order. Pass `cursor` back for the next ones; it is None when there are no more."""

    commits: list[Commit]
    cursor: str | None


class Route(NamedTuple):
    path: str
    about: str
    body: Any
    reply: Any
    run: Callable[[Caller, dict[str, Any]], Any]
    # Whether it keeps to an `Idempotency-Key`.
    commits: bool

    def answer(self, caller: Caller, data: bytes) -> bytes:
        return self.encode(self.run(caller, arguments_in(read_body(self.path, data, self.body), caller.access.world)))

    def encode(self, result: object) -> bytes:
        return _encode(result._asdict() if isinstance(result, Page) else result)


def _route(name: str, about: str, fields: list[Field], reply: Any, run: Any, commits: bool = False) -> Route:
    return Route(f"/v1/{name}", about, body_type(class_name(f"{name}_request"), fields), reply, run, commits)


def _call(method: Method, caller: Caller, arguments: dict[str, Any]) -> Any:
    return method.call(Database(caller), arguments.pop("world") if method.owner is World else "", arguments)


def _fields(method: Method) -> list[Field]:
    fields = fields_of(method.arguments())
    if method.owner is not World:
        return fields
    # An empty body must not erase all that the token reaches.
    is_required = method.verb.effect is Effect.ERASE and all(len(field) == 3 for field in fields)
    return [("world", PATH) if is_required else OWN_WORLD, *fields]


def _reply(method: Method) -> Any:
    """Subclasses come first, since a client takes the first that fits."""
    kinds = [get_type_hints(each)["return"] for each in get_overloads(method.function)] or [method.reply]
    return reduce(or_, sorted(dict.fromkeys(kinds), key=lambda kind: kind == method.reply))


def _query_route() -> Route:
    steps = {
        name: fields_of(json_arguments(function))
        for name, function in vars(Query).items()
        if not name.startswith("_") and function is not Query.run
    }
    listed = Annotated[list[one_of("step", steps)], Meta(max_length=limits.SERVER_QUERY_STEPS)]  # type: ignore[misc,valid-type]
    start, end = (fields_of(json_arguments(function)) for function in (World.query, Query.run))

    def run(caller: Caller, arguments: dict[str, Any]) -> Subgraph:
        world, steps = Database(caller).world(arguments.pop("world")), arguments.pop("steps")
        bounds = {field[0]: arguments.pop(field[0]) for field in end}
        query = world.query(**arguments)
        for place, step in enumerate(steps):
            try:
                query = call_with(getattr(Query, tag_of(step)), query, msgspec.structs.asdict(step))
            except InvalidInput as error:
                raise InvalidInput(f"Step {place}: {error}") from None
        return query.run(**bounds)

    about = f"{inspect.getdoc(World.query)} Each of `steps` names a method of `Query`, and holds its arguments."
    return _route("query", about, [OWN_WORLD, *start, ("steps", listed, []), *end], Subgraph, run)


def _changes(caller: Caller, arguments: dict[str, Any]) -> Changes:
    """A reading that began at 0 takes what pruning has left of the old commits, so its cursors say so."""
    since = getattr(arguments["since"], "tx", arguments["since"])
    start = _FROM_A_COMMIT if since else _FROM_THE_START
    if (cursor := arguments["cursor"]) is not None:
        start, _, tx = cursor.partition("-")
        if start not in (_FROM_THE_START, _FROM_A_COMMIT) or not tx.isdecimal() or len(tx) > 19:
            raise InvalidInput(f"The cursor is {cursor!r:.80}. Pass the one that the last page gave.")
        since = int(tx)
    commits = caller.run(requests.GetChanges(as_count(since, "since", 2**63, least=0), start == _FROM_THE_START))
    return Changes(commits, f"{start}-{commits[-1].tx}" if commits else None)


def _routes() -> Iterator[Route]:
    # An iterator's reply would have no bound.
    plain = [each for each in METHODS if each.arguments() is not None and get_origin(each.reply) is not Iterator]
    for method in plain:
        name, about = method.name if method.owner is World else f"store/{method.name}", inspect.getdoc(method.function)
        yield _route(name, about or "", _fields(method), _reply(method), partial(_call, method), method.verb.commits)
    yield _query_route()
    writes = {each.name: _fields(each) for each in plain if each.owner is World and each.verb.commits}
    fields = [OWN_WORLD, transactions.writes_field(writes)]
    yield _route("transaction", transactions.ABOUT, fields, Receipt, transactions.run, commits=True)
    fields = [*fields_of(json_arguments(Database.changes)), ("cursor", str | None, None)]
    yield _route("store/changes", "Return a page of the commits after `since`, in order.", fields, Changes, _changes)


ROUTES = list(_routes())
