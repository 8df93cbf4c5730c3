"""Runs a caller's edge handlers, and the calls that they make on their context."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from worlddb import requests
from worlddb.core.store import Store
from worlddb.index.arrays import Damaged
from worlddb.inputs.values import as_batch, as_id
from worlddb.read.graph.edges import list_edges, stored_edges
from worlddb.read.nodes import get, locate, node_fields
from worlddb.read.select.selection import Reading
from worlddb.results import Edge, Node, NodeStatus, Receipt
from worlddb.write.writer import Write, Writer
from worlddb_ledger import (
    ABOUT,
    LINKS,
    MEMORIES,
    InvalidInput,
    Kind,
    Link,
    Rejected,
    StoreCorrupt,
    Stored,
    Unavailable,
    could_correct,
)

# How many handlers may run one inside another.
_DEPTH = 32

# The writes that a context may make.
_Writes = Mapping[type[requests.Request], Callable[[Store, Any], Write]]


def register_edge_type(store: Store, request: requests.RegisterEdgeType, writes: _Writes) -> None:
    if request.name in LINKS or request.name == ABOUT:
        raise InvalidInput(f"The edge type {request.name!r} is built in, and cannot be replaced. Choose another name.")
    store.edge_types.register(request.world, request.name, _Handler(store, request, writes))


class _Handler:
    def __init__(self, store: Store, request: requests.RegisterEdgeType, writes: _Writes) -> None:
        self._store, self._name, self._writes = store, request.name, writes
        self._hooks, self._make_context = request.handler, request.make_context

    def changed(self, writer: Writer, source: int, target: int, linked: bool) -> None:
        if writer.depth >= _DEPTH:
            raise Rejected(f"Handlers are nested more than {_DEPTH} deep at {self._name!r}. End the recursion.")
        edge = Edge(writer.draft.node(source).entry.id.hex(), self._name, writer.draft.node(target).entry.id.hex())
        calls = _CallsInCommit(writer, self._writes)
        with self._context(calls.run, writer.path) as context:
            (self._hooks.on_insert if linked else self._hooks.on_delete)(edge, context)
            if calls.failure is not None:
                raise calls.failure

    def rewrite(self, reading: Reading, source: int, target: int, reached: int) -> list[int]:
        ids = [stored.entry.id.hex() for stored in self._store.ledger.nodes([source, target, reached])]
        with self._context(lambda request: _read_in_query(reading, request), reading.filter.world) as context:
            others = self._hooks.on_query_rewrite(Edge(ids[0], self._name, ids[1]), ids[2], context)
            if others is None:
                return [reached]
            return [locate(reading, as_id(other)) for other in as_batch(others, "What on_query_rewrite returns")]

    @contextmanager
    def _context(self, run: requests.Run, world: requests.Path) -> Iterator[Any]:
        is_alive = True

        def run_while_alive(request: requests.Request) -> Any:
            if not is_alive:
                raise InvalidInput("This context ended when its handler returned. Use db.world(...) instead.")
            return run(request)

        try:
            with self._store.edge_types.running():
                yield self._make_context(run_while_alive, world)
        except (Unavailable, StoreCorrupt, Damaged):
            raise
        except Exception as error:
            prefix = f"The handler of the edge type {self._name!r} refused. "
            cause = str(error) if isinstance(error, Rejected) else f"{type(error).__name__}: {error}"
            raise Rejected(prefix + cause.removeprefix(prefix)) from error
        finally:
            is_alive = False


class _CallsInCommit:
    def __init__(self, writer: Writer, writes: _Writes) -> None:
        self._outer, self._writes = writer, writes
        # A write that raised may be half applied, so the commit fails even if the handler catches the error.
        self.failure: BaseException | None = None

    def run(self, request: requests.Request) -> Any:
        if self.failure is not None:
            raise self.failure
        if isinstance(request, requests.Get | requests.GetEdges) and request.filter.known_at is None:
            return self._read(request)
        if type(request) not in self._writes:
            raise InvalidInput(
                "In a commit, a context has get by id, edges, add, assert_fact, assert_facts, retire, retract, link, "
                "link_many and unlink, and no known_at. Make other calls before or after the commit."
            )
        write = self._writes[type(request)](self._outer.store, request)
        try:
            write.prepare()
            outcome = write.apply(self._writer(write.world))
        except BaseException as error:
            self.failure = error
            raise
        ids = [(item.entry.id if isinstance(item, Stored) else item).hex() for item in outcome]
        matched = sum(isinstance(item, Stored) for item in outcome)
        return Receipt(ids, 0, None, matched + write.duplicates, write.skipped + write.passed_over)

    def _read(self, request: requests.Get | requests.GetEdges) -> Node | list[Edge]:
        writer = self._writer(request.filter.world)
        number, stored = writer.locate(request.id)
        if isinstance(request, requests.Get):
            return Node(*node_fields(writer.store.worlds, writer.draft, stored, _status(writer, number, stored)))

        def sees(other: int) -> bool:
            found = writer.draft.node(other)
            return found.entry.kind in MEMORIES and found.body is not None and writer.holds(other, found)

        return stored_edges(writer.draft, writer.graph, sees, number, request)

    def _writer(self, world: requests.Path) -> Writer:
        outer = self._outer
        return Writer(outer.store, outer.draft, world, outer.notes, outer.depth + 1)


def _status(writer: Writer, number: int, stored: Stored) -> NodeStatus:
    """What was done to this very node. Timelines are worked out only from what is committed."""
    draft = writer.draft
    successors = draft.nodes(list(writer.graph.sources(number, Link.SUPERSEDES)))
    if draft.is_retracted(number):
        return NodeStatus.AMENDED if any(could_correct(each, stored) for each in successors) else NodeStatus.RETRACTED
    if successors:
        is_amended = stored.entry.kind is not Kind.DOCUMENT and any(could_correct(each, stored) for each in successors)
        return NodeStatus.AMENDED if is_amended else NodeStatus.SUPERSEDED
    is_retired = any(at.us <= draft.recorded_at for at in draft.retirements(number))
    return NodeStatus.RETIRED if is_retired else NodeStatus.HOLDS


def _read_in_query(reading: Reading, request: requests.Request) -> Node | list[Edge]:
    if not isinstance(request, requests.Get | requests.GetEdges) or request.filter.known_at is not None:
        raise InvalidInput("In a query, a context has only get by id and edges, as of the query's own known_at.")
    then = requests.Filter(request.filter.world, known_at=reading.known.tx)
    if isinstance(request, requests.Get):
        return get(reading.snapshot, requests.Get(then, request.id))
    return list_edges(reading.snapshot, requests.GetEdges(then, request.id, request.type, request.direction))
