"""Which `causes` and `subtype_of` edges follow from the stated ones, and which no longer do."""

from collections.abc import Iterable, Iterator
from itertools import chain

from worlddb.write.writer import Writer
from worlddb_ledger import INFERRED, Kind, Link, Setting

# From one node, nearest first.
STEPS_MAX, EDGES_MAX = 8, 64


class Inference:
    """Of one stated type, inside one commit. A path stays in its source's own world, so it shows nothing foreign."""

    def __init__(self, writer: Writer, stated: Link) -> None:
        self._writer, self._stated, self.inferred = writer, stated, INFERRED[stated]
        self._nodes: dict[int, tuple[int | None, int | None]] = {}
        self._targets: dict[int, list[int]] = {}

    def stored(self, source: int) -> set[int]:
        return set(self._writer.graph.targets(source, self.inferred))

    def following(self, source: int) -> set[int]:
        world, at = self._about(source)
        frontier = [] if world is None else self._next(source, world)
        seen, found = {source, *frontier}, list[int]()
        for _ in range(STEPS_MAX - 1):
            reached = chain.from_iterable(self._next(node, world) for node in frontier)
            frontier = []
            for node in (node for node in reached if node not in seen):
                if len(found) == EDGES_MAX:
                    break
                seen.add(node)
                frontier.append(node)
                found.append(node)
        # An undated node may lie between a cause and something earlier.
        is_ordered = self._stated is Link.CAUSES and at is not None
        return {
            node for node in found if not is_ordered or (later := self._about(node)[1]) is None or later >= (at or 0)
        }

    def leading_to(self, nodes: Iterable[int], steps: int) -> set[int]:
        """The nodes, and those from which so many stated or inferred edges lead to one."""
        graph, frontier = self._writer.graph, set(nodes)
        found = set(frontier)
        for _ in range(steps):
            frontier = {
                s for n in frontier for link in (self._stated, self.inferred) for s in graph.sources(n, link)
            } - found
            found |= frontier
        return found

    def _next(self, node: int, world: int | None) -> list[int]:
        if node not in self._targets:
            self._targets[node] = list(self._writer.graph.targets(node, self._stated))
        return [target for target in self._targets[node] if self._about(target)[0] == world]

    def _about(self, node: int) -> tuple[int | None, int | None]:
        """Its world, or None if it is erased or retracted; and its date."""
        if node not in self._nodes:
            draft = self._writer.draft
            stored = draft.node(node)
            home = draft.node(world := stored.entry.home or 0).entry
            stands = stored.body is not None and not draft.is_retracted(node)
            self._nodes[node] = (home.home if home.kind is Kind.SESSION else world) if stands else None, stored.entry.at
        return self._nodes[node]


def unfounded(writer: Writer, nodes: Iterable[int]) -> Iterator[tuple[int, Link, int]]:
    """Yield the inferred edges that went with these nodes, or with an edge from one."""
    # It is set with the first inferred edge, so a store with none never looks for them.
    if writer.draft.setting(Setting.HAS_INFERRED) is None:
        return
    for stated in INFERRED:
        inference = Inference(writer, stated)
        # Whatever has an edge inferred through a node has an edge to that node too, since the nearest come first.
        for source in sorted(inference.leading_to(nodes, 1)):
            if stored := inference.stored(source):
                yield from (
                    (source, inference.inferred, target) for target in sorted(stored - inference.following(source))
                )
