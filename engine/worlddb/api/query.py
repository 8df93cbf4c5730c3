"""`Query`: builds a graph query step by step, as one plain request."""

from collections.abc import Iterable
from typing import Any, cast

from msgspec.structs import replace
from numpy.typing import ArrayLike

from worlddb import limits, requests
from worlddb.api.arguments import KnownAt, Where, as_filter, as_known_at, as_query, as_range
from worlddb.inputs.values import (
    Time,
    WorldPath,
    as_batch,
    as_count,
    as_id,
    as_name,
    as_one_vector,
    as_optional_moment,
    as_path,
)
from worlddb.results import Entity, Node, Subgraph
from worlddb_ledger import InvalidInput

Id = str | Node | Entity


class Query:
    """Each method returns a new query, and nothing is read until `run`. Get one from `World.query`."""

    def __init__(self, run: requests.Run, request: requests.RunQuery) -> None:
        self._run, self._request = run, request

    def traverse(
        self,
        *types: str,
        direction: requests.Direction = "out",
        depth: int = 1,
        keep_start: bool = True,
        leave_scope: bool = False,
    ) -> "Query":
        """Add the nodes within `depth` edges, following these types or, with none given, all.

        `leave_scope` follows `refers_to` into other worlds.
        """
        way = _as_way(types, direction, depth)
        return self._then(replace(way, keep_start=bool(keep_start), leave_scope=bool(leave_scope)))

    def filter(
        self,
        *,
        type: str | Entity | Node | None = None,
        where: Where | None = None,
        since: Time | None = None,
        until: Time | None = None,
    ) -> "Query":
        """Keep the nodes that match every filter given.

        An entity as `type` matches its instances, and those of its subtypes.
        """
        is_instance = isinstance(type, Entity | Node)
        wanted = as_filter((), where, type=None if is_instance else cast(str | None, type))
        first, last = as_range(since, until)
        return self._then(requests.Keep(wanted.type, as_id(type) if is_instance else None, wanted.where, first, last))

    def connected(
        self, *types: str, to: Id | None = None, direction: requests.Direction = "both", depth: int = 1
    ) -> "Query":
        """Keep the nodes from which `to`, or any other node, is within `depth` edges of these types."""
        return self._then(requests.Connected(_as_way(types, direction, depth), None if to is None else as_id(to, "to")))

    def enter(self, world: WorldPath | None = None) -> "Query":
        """Continue in an inner world, keeping only its nodes. With no path, replace each node by all it contains."""
        if world is None:
            return self._then(requests.EnterNodes())
        entered = [step.world for step in self._request.steps if isinstance(step, requests.EnterWorld)]
        outer = entered[-1] if entered else self._request.filter.world
        return self._then(requests.EnterWorld(as_path(outer + as_path(world))))

    def prefer_summaries(self) -> "Query":
        """Replace each node by the summary that is derived from it, if there is one."""
        return self._then(requests.PreferSummaries())

    def limit(self, count: int) -> "Query":
        """Keep the first `count` nodes. Their support, and the other side of a conflict, still come with them."""
        return self._then(requests.Limit(as_count(count, "limit")))

    def as_of(self, *, valid_at: Time | None = None, known_at: KnownAt | None = None) -> "Query":
        """Read the whole query at these times, wherever in the chain this comes."""
        times = {"valid_at": as_optional_moment(valid_at, "valid_at"), "known_at": as_known_at(known_at)}
        return self._reading(**{axis: time for axis, time in times.items() if time is not None})

    def include_superseded(self) -> "Query":
        """Keep nodes that no longer hold, which would otherwise be replaced by their successors or dropped.

        It applies throughout the query.
        """
        return self._reading(include_superseded=True)

    def run(self, *, max_nodes: int = 1000) -> Subgraph:
        """Run the query, and return at most `max_nodes` nodes with their edges.

        The result's `truncated` says whether any was left out.
        """
        subgraph: Subgraph = self._run(replace(self._request, max_nodes=as_count(max_nodes, "max_nodes")))
        return subgraph

    def _then(self, step: requests.Step) -> "Query":
        return Query(self._run, replace(self._request, steps=(*self._request.steps, step)))

    def _reading(self, **changes: Any) -> "Query":
        return Query(self._run, replace(self._request, filter=replace(self._request.filter, **changes)))


def as_start(
    world: requests.Path, ids: Id | Iterable[Id] | None, text: str | None, vector: ArrayLike | None, k: int, space: str
) -> requests.RunQuery:
    if ids is not None and (text is not None or vector is not None):
        raise InvalidInput("A query starts either from ids, or from text=, vector= or both.")
    rows = as_one_vector(vector)
    given = None if ids is None else [ids] if isinstance(ids, Id) else as_batch(ids, "ids")
    return requests.RunQuery(
        requests.Filter(world),
        None if given is None else [as_id(each, "An id to start from (for words, pass text=)") for each in given],
        None if text is None else as_query(text, "text"),
        rows,
        as_count(k, "k"),
        space=as_name(space, "space"),
    )


def as_direction(direction: object) -> requests.Direction:
    if not isinstance(direction, str) or direction not in ("out", "in", "both"):
        raise InvalidInput(f"direction is {direction!r}. Use 'out', 'in' or 'both'.")
    return cast(requests.Direction, direction)


def _as_way(types: tuple[str, ...], direction: object, depth: int) -> requests.Traverse:
    names = tuple(dict.fromkeys(as_name(name, "An edge type") for name in types))
    return requests.Traverse(names or None, as_direction(direction), as_count(depth, "depth", limits.RESULTS))
