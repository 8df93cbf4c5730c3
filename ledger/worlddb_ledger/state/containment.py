"""What holds a node: the worlds around its home, and whatever `contains` edges place it in."""

from collections.abc import Callable, Iterator

from worlddb_ledger.log.entries import Link
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Stored
from worlddb_ledger.state.graph import Graph
from worlddb_ledger.state.worlds import Worlds


def containers(
    reader: Reader,
    graph: Graph,
    worlds: Worlds,
    number: int,
    stored: Stored,
    counts_erased: Callable[[int], bool] | None = None,
) -> Iterator[int]:
    """Yield all that contains the node, its own worlds first. Some may repeat.

    An erased container holds nothing, unless `counts_erased` says so of it.
    """
    seen, waiting = {number}, [(number, stored)]
    while waiting:
        number, stored = waiting.pop()
        home = stored.entry.home
        around = [] if home is None else worlds.at(reader, home).lineage
        yield from around
        for inner in (number, *(place for place in around if place not in seen)):
            seen.add(inner)
            for container in graph.sources(inner, Link.CONTAINS):
                if container in seen:
                    continue
                if (outer := reader.node(container)).body is not None or (counts_erased and counts_erased(container)):
                    seen.add(container)
                    yield container
                    waiting.append((container, outer))
