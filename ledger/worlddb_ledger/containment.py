"""What holds a node: the worlds around its home, and whatever `contains` edges place it in."""

from collections.abc import Iterator

from worlddb_ledger.entries import Link
from worlddb_ledger.graph import Graph
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Stored
from worlddb_ledger.worlds import Worlds


def containers(reader: Reader, graph: Graph, worlds: Worlds, number: int, stored: Stored) -> Iterator[int]:
    """Yield all that contains the node, its own worlds first. Some may repeat."""
    seen, waiting = {number}, [(number, stored)]
    while waiting:
        number, stored = waiting.pop()
        home = stored.entry.home
        around = [] if home is None else worlds.at(reader, home).lineage
        yield from around
        for inner in (number, *(place for place in around if place not in seen)):
            seen.add(inner)
            for container in graph.sources(inner, Link.CONTAINS):
                if container not in seen and (outer := reader.node(container)).body is not None:
                    seen.add(container)
                    yield container
                    waiting.append((container, outer))
