"""The vector lane: finds the nearest eligible nodes for a batch of queries, in one call of a kernel."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Ordinals
from worlddb.index.vectors.space import Space
from worlddb.read.lanes.gpu_lane import nearest_on_either
from worlddb.read.lanes.hnsw import propose
from worlddb.read.lanes.question import Question
from worlddb.read.lanes.routes import direct_route, route_to
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import Order
from worlddb_kernels import Nearest, Route
from worlddb_kernels.ann import has_faiss
from worlddb_ledger import InvalidInput, Unavailable, usable_cores

Scores = NDArray[np.float32]

# A batch over this many nodes in all takes far longer than starting threads for it.
_THREADS_FROM_NODES = 1_000_000


def nearest(reading: Reading, eligible: Eligible, question: Question, k: int, plan: str) -> tuple[Ordinals, Scores]:
    """Return the `k` nodes nearest the question's vector, best first, with their exact scores."""
    if (ahead := question.found_ahead) is not None and ahead[0] is eligible and ahead[1] >= k:
        return ahead[2][:k], ahead[3][:k]
    return nearest_many(reading.snapshot, question.space, [eligible], np.asarray([question.vector]), k, plan).row(0)


def nearest_many(
    snapshot: Snapshot, space: Space, scopes: Sequence[Eligible], queries: Scores, k: int, plan: str
) -> Nearest:
    """As `nearest`, for each query in its own scope."""
    if not (k := min(k, max([each.size for each in scopes]))) or not len(space.vectors):
        return Nearest.room(len(scopes), 0)
    if plan == "ivf" and (lists := snapshot.forced_ann(space, "ivf")) not in (None, space.anns.get("ivf")) and lists:
        space = replace(space, anns={"ivf": lists})
    if plan in ("auto", "exact") and snapshot.device.problem is None:
        finish = partial(_on_cpu, snapshot, space, scopes, queries, k, plan)
        return nearest_on_either(snapshot, space, scopes, queries, k, plan == "exact", finish)
    return _on_cpu(snapshot, space, scopes, queries, k, plan, None)


def _on_cpu(
    snapshot: Snapshot,
    space: Space,
    scopes: Sequence[Eligible],
    queries: Scores,
    k: int,
    plan: str,
    found: Nearest | None,
) -> Nearest:
    """All of the search, or what a GPU that has `found` the best saved nodes leaves of it."""
    if found is not None:
        routes = _to_unsaved(space, scopes)
    elif plan == "hnsw":
        routes = [_through_hnsw(snapshot, space, *each, k) for each in zip(scopes, queries, strict=True)]
    else:
        routes = [route_to(snapshot.caches, space, each, plan, k) for each in scopes]
    searched, check = space.searched(max([route.needs for route in routes])), space.vectors.sealed.check_rows
    found, threads = found or Nearest.room(len(scopes), k), 1
    if len(scopes) > 1 and sum([each.size for each in scopes]) >= _THREADS_FROM_NODES and not found.counts.any():
        threads = min(len(scopes), usable_cores())
    if threads == 1:
        snapshot.kernels.search(searched, routes, queries, found, check)
        return found

    def search_share(thread: int) -> None:
        own = slice(thread * len(scopes) // threads, (thread + 1) * len(scopes) // threads)
        share = Nearest(found.nodes[own], found.scores[own], found.counts[own])
        snapshot.kernels.search(searched, routes[own], queries[own], share, check)

    with ThreadPoolExecutor(threads, "worlddb-search") as pool:
        list(pool.map(search_share, range(threads)))
    return found


def plan_of(order: Order, space: Space) -> str:
    """Raises unless the plan can run here, however small the scope is."""
    plan = "exact" if order.exact else order.plan
    if plan in ("ivf", "hnsw") and space.record.metric != "cosine":
        raise InvalidInput(
            f"plan={plan!r} serves only cosine, and this space's metric is {space.record.metric!r}. Use plan='auto'."
        )
    if plan == "hnsw" and not has_faiss():
        raise Unavailable(
            "plan='hnsw' needs FAISS. Install the extra with pip install 'worlddb[ann]', or use plan='auto'."
        )
    return plan


def _to_unsaved(space: Space, scopes: Sequence[Eligible]) -> list[Route]:
    """A GPU has searched the other nodes."""
    saved_nodes, nowhere = space.spans.sealed_rows, Route(np.empty(0, np.uint32))
    if not len(space.spans.tail):
        return [nowhere] * len(scopes)
    recent = (each for each in set(scopes) if each.size and each.bitmap.max() >= saved_nodes)
    routes = {each: Route(each.after(each.bitmap.range_cardinality(0, saved_nodes))) for each in recent}
    return [routes.get(each, nowhere) for each in scopes]


def _through_hnsw(snapshot: Snapshot, space: Space, eligible: Eligible, query: Scores, k: int) -> Route:
    graph, nodes = snapshot.forced_ann(space, "hnsw"), eligible.nodes
    covered = int(nodes.searchsorted(np.uint32(graph.coverage.nodes))) if graph else 0
    proposed = propose(snapshot.kernels, space, graph, nodes[:covered], query, k) if graph and covered else None
    if proposed is None:
        return route_to(snapshot.caches, space, eligible, "auto", k)
    newer = direct_route(space, nodes[covered:], "auto")
    return Route(np.concatenate([proposed, newer.exact]), newer.coded)
