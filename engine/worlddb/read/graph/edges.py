"""`edges`: a node's edges as they were linked, with no rule of a query applied."""

from collections.abc import Callable

from worlddb import limits
from worlddb.core.snapshot import Snapshot
from worlddb.limits import check_limit
from worlddb.read.nodes import locate
from worlddb.read.select.selection import Reading
from worlddb.requests import Direction, GetEdges
from worlddb.results import Edge
from worlddb_ledger import Graph, Reader

# For each direction, whether to read outgoing edges, incoming ones, or both.
SIDES: dict[Direction, tuple[bool, ...]] = {"out": (True,), "in": (False,), "both": (True, False)}


def list_edges(snapshot: Snapshot, request: GetEdges) -> list[Edge]:
    reading = Reading(snapshot, request.filter)
    return stored_edges(snapshot.ledger, reading.graph, reading.sees, locate(reading, request.id), request)


def stored_edges(reader: Reader, graph: Graph, sees: Callable[[int], bool], node: int, request: GetEdges) -> list[Edge]:
    own_id, names = reader.node(node).entry.id.hex(), None if request.type is None else [request.type]
    edges: dict[Edge, None] = {}
    for outgoing in SIDES[request.direction]:
        for name, other in graph.named_edges(node, names, outgoing=outgoing):
            if sees(other):
                other_id = reader.node(other).entry.id.hex()
                edges[Edge(own_id, name, other_id) if outgoing else Edge(other_id, name, own_id)] = None
                check_limit(len(edges), limits.RESULTS, "Edges of the node", "Name a type, or use a query.")
    return list(edges)
