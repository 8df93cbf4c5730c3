"""Passes an erased node's edges to the successors that stood in for it, so that queries still find them."""

from collections.abc import Iterator
from contextlib import suppress

from pyroaring import BitMap

from worlddb.write.programs import BUILT_IN, Program, link
from worlddb.write.writer import Writer
from worlddb_ledger.entries import REGISTERED_LINKS, Kind, Link
from worlddb_ledger.errors import Rejected
from worlddb_ledger.graph import closure

# The other built-in types tell of the very node that they were linked to.
_PASSED_ON = {Link.REFERS_TO, Link.INSTANCE_OF, Link.SUBTYPE_OF, Link.CAUSES, Link.PRECEDES}


def pass_on_edges(writer: Writer, erased: BitMap) -> None:
    """Call it once the nodes are erased. An edge that a successor could not be given by hand is left out."""
    draft, graph = writer.draft, writer.graph

    def successors(node: int) -> Iterator[int]:
        later = graph.sources(node, Link.SUPERSEDES) if node in erased else ()
        return (each for each in later if draft.node(each).entry.home == draft.node(node).entry.home)

    def heirs(node: int) -> list[int]:
        return [each for each in closure([node], successors) if draft.node(each).body is not None]

    def world_of(node: int) -> tuple[str, ...]:
        return writer.store.worlds.at(draft, draft.node(node).entry.home or 0).path

    for node in filter(heirs, erased):
        # A reference from another world was given this one node, and must not come to show its successor.
        edges = [
            (other, code, node)
            for code, other in graph.edges(node, outgoing=False)
            if code != Link.REFERS_TO or world_of(other) == world_of(node)
        ]
        if draft.node(node).entry.kind is Kind.EVENT:
            edges += [(node, code, other) for code, other in graph.edges(node, outgoing=True)]
        for source, code, target in (edge for edge in edges if edge[1] in _PASSED_ON or edge[1] >= REGISTERED_LINKS):
            for one, other in ((one, other) for one in heirs(source) for other in heirs(target) if one != other):
                # A registered handler has already had its say on this edge.
                with suppress(Rejected):
                    link(writer, one, BUILT_IN.get(code) or Program(code), other)
