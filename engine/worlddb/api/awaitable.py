"""Awaitable twins of the public classes. Each call is the plain one, run on a thread, so no rule is written again."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from worlddb.api.database import Database
from worlddb.api.query import Query
from worlddb.api.transaction import Transaction
from worlddb.api.world import Addressed, World, no_such_method
from worlddb.inputs.values import WorldPath
from worlddb.results import Head, Receipt
from worlddb.upkeep.changes import Commit

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class _Twin(Generic[T]):
    def __init__(self, plain: T) -> None:
        self._plain = plain


def awaited(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        return await asyncio.to_thread(method, self, *arguments, **keywords)

    return call


def _awaited(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        return method(self._plain, *arguments, **keywords)

    return awaited(call)


def _chained(method: Callable[Concatenate[Any, P], Query]) -> Callable[Concatenate[Any, P], "AsyncQuery"]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> "AsyncQuery":
        return AsyncQuery(method(self._plain, *arguments, **keywords))

    return call


class AsyncQuery(_Twin[Query]):
    """`Query`, of which only `run` is awaited."""

    traverse, filter, connected = _chained(Query.traverse), _chained(Query.filter), _chained(Query.connected)
    enter, prefer_summaries, limit = _chained(Query.enter), _chained(Query.prefer_summaries), _chained(Query.limit)
    as_of, include_superseded = _chained(Query.as_of), _chained(Query.include_superseded)
    run = _awaited(Query.run)


class AsyncWorld(_Twin[World], Addressed):
    """`World`, with every call that reaches the store awaited, `hash` included."""

    # tools/write_reference.py writes these, from World.
    add = _awaited(World.add)
    add_table = _awaited(World.add_table)
    define = _awaited(World.define)
    assert_fact = _awaited(World.assert_fact)
    assert_facts = _awaited(World.assert_facts)
    amend = _awaited(World.amend)
    retire = _awaited(World.retire)
    retract = _awaited(World.retract)
    erase = _awaited(World.erase)
    erase_all = _awaited(World.erase_all)
    retain = _awaited(World.retain)
    export = _awaited(World.export)
    sync_to = _awaited(World.sync_to)
    import_file = _awaited(World.import_file)
    link = _awaited(World.link)
    link_many = _awaited(World.link_many)
    unlink = _awaited(World.unlink)
    register_edge_type = _awaited(World.register_edge_type)
    edges = _awaited(World.edges)
    query = _chained(World.query)
    entity = _awaited(World.entity)
    identity = _awaited(World.identity)
    merges = _awaited(World.merges)
    accept_merge = _awaited(World.accept_merge)
    reject_merge = _awaited(World.reject_merge)
    undo_merge = _awaited(World.undo_merge)
    put = _awaited(World.put)
    versions = _awaited(World.versions)
    state = _awaited(World.state)
    history = _awaited(World.history)
    facts = _awaited(World.facts)
    profile = _awaited(World.profile)
    changes_since = _awaited(World.changes_since)
    search = _awaited(World.search)
    search_many = _awaited(World.search_many)
    search_worlds = _awaited(World.search_worlds)
    recall = _awaited(World.recall)
    worlds = _awaited(World.worlds)
    list = _awaited(World.list)
    count = _awaited(World.count)
    to_arrow = _awaited(World.to_arrow)

    # Overloads do not pass through.
    get: Callable[..., Coroutine[Any, Any, Any]] = _awaited(World.get)

    def __init__(self, plain: World) -> None:
        super().__init__(plain)
        self._path, self._run = plain._path, plain._run

    @property
    def path(self) -> WorldPath:
        return self._plain.path

    @property
    def hash(self) -> Coroutine[Any, Any, str]:
        return asyncio.to_thread(lambda: self._plain.hash)

    def world(self, path: WorldPath) -> "AsyncWorld":
        return AsyncWorld(self._plain.world(path))


class AsyncTransaction(_Twin[Transaction]):
    """`Transaction`, for `async with`. Its writes are awaited."""

    async def __aenter__(self) -> Self:
        self._plain.__enter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await asyncio.to_thread(self._plain.__exit__, kind, error, trace)

    if not TYPE_CHECKING:
        __getattr__ = no_such_method

    def world(self, path: WorldPath = "") -> AsyncWorld:
        return AsyncWorld(self._plain.world(path))

    @property
    def receipt(self) -> Receipt:
        return self._plain.receipt


class AsyncDatabase(_Twin[Database]):
    """Wraps what `open` or `connect` returned. A write that is cancelled may still be stored, so give it a key."""

    # tools/write_reference.py writes these, from Database.
    search_many = _awaited(Database.search_many)
    head = _awaited(Database.head)
    prove = _awaited(Database.prove)
    prove_consistency = _awaited(Database.prove_consistency)
    verify = _awaited(Database.verify)
    backup = _awaited(Database.backup)
    define_space = _awaited(Database.define_space)
    reembed = _awaited(Database.reembed)
    stats = _awaited(Database.stats)
    consolidate = _awaited(Database.consolidate)
    retain_log = _awaited(Database.retain_log)
    optimize = _awaited(Database.optimize)
    rebuild = _awaited(Database.rebuild)
    create_tenant = _awaited(Database.create_tenant)
    tenants = _awaited(Database.tenants)
    tenant = _awaited(Database.tenant)
    limit_tenant = _awaited(Database.limit_tenant)
    suspend_tenant = _awaited(Database.suspend_tenant)
    resume_tenant = _awaited(Database.resume_tenant)
    delete_tenant = _awaited(Database.delete_tenant)
    create_token = _awaited(Database.create_token)
    tokens = _awaited(Database.tokens)
    revoke_token = _awaited(Database.revoke_token)

    close = _awaited(Database.close)

    def __init__(self, database: Database) -> None:
        super().__init__(database)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._plain.close)

    if not TYPE_CHECKING:
        __getattr__ = no_such_method

    def world(self, path: WorldPath = "") -> AsyncWorld:
        return AsyncWorld(self._plain.world(path))

    def transaction(self) -> AsyncTransaction:
        """Use as `async with db.transaction() as tx:`."""
        return AsyncTransaction(self._plain.transaction())

    async def changes(self, since: int | Head = 0) -> AsyncIterator[Commit]:
        commits = self._plain.changes(since)
        while (commit := await asyncio.to_thread(next, commits, None)) is not None:
            yield commit
