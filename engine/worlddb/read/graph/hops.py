"""One hop of a graph query, with each edge type's rule for reading."""

from collections.abc import Collection, Iterable, Iterator
from itertools import filterfalse
from typing import TypeVar

from worlddb import limits
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identity_of
from worlddb.read.graph import fact_edges
from worlddb.read.graph.edges import SIDES
from worlddb.read.select.selection import Reading
from worlddb.requests import Traverse
from worlddb_ledger import ABOUT, LINKS, FactEntry, Kind, Link, closure

T = TypeVar("T")

# A source, a type's name and a target.
Triple = tuple[int, str, int]

# These tell of the very node that they were linked to, so no successor stands in at either end.
_LITERAL = {"supersedes", "contradicts", "same_as", "derived_from", "implies", ABOUT}


class Effort:
    """Bounds how many edges one query follows, and remembers whether anything was left out."""

    def __init__(self) -> None:
        self.is_cut = False
        self.types_met: set[str] = set()
        self._left = limits.RESULTS

    def spend(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if not self._left:
                self.is_cut = True
                return
            self._left -= 1
            yield item


class Hops:
    def __init__(self, reading: Reading, effort: Effort, outer: Reading | None = None) -> None:
        """A step that leaves the scope stays inside `outer`."""
        self._outer = outer
        self.reading, self.effort, self.authority = reading, effort, Authority(reading)
        self._graph, self._shows_all = reading.graph, reading.filter.include_superseded
        self._shown: dict[int, bool] = {}

    def is_kind(self, node: int, kind: Kind) -> bool:
        return node in self.reading.view.tagged(Tag.KIND.of(kind))

    def shows(self, node: int) -> bool:
        """Whether the node is in sight and, unless the query includes what is superseded, holds."""
        if node not in self._shown:
            is_there = self.reading.sees(node) and self._has_happened(node)
            self._shown[node] = is_there and (self._shows_all or self.authority.holds(node))
        return self._shown[node]

    def standing_for(self, node: int) -> list[int]:
        """The node if it shows, else the successors that do."""
        if self.shows(node):
            return [node]
        reading, authority, found = self.reading, self.authority, []
        if not reading.has_seen(node) or not self._has_happened(node):
            return []
        for each in closure([node], lambda old: () if self.shows(old) else self._versions(old, later=True)):
            if self.shows(each):
                found.append(each)
            elif isinstance(entry := reading.snapshot.ledger.node(each).entry, FactEntry):
                timeline = authority.timeline_with(entry.timeline)
                if timeline.single and each not in reading.withdrawn.retracted:
                    found += authority.facts_of(authority.holding(timeline))
        return list(dict.fromkeys(found))

    def identity(self, node: int) -> list[int]:
        return list(filter(self.shows, identity_of(self.reading, node))) if self.is_kind(node, Kind.ENTITY) else [node]

    def linked(self, node: int, link: Link, *, outgoing: bool = False) -> Iterator[int]:
        others = self._graph.targets(node, link) if outgoing else self._graph.sources(node, link)
        return self.effort.spend(filter(self.reading.sees, others))

    def hop(self, node: int, step: Traverse) -> Iterator[tuple[Triple, int]]:
        """Yield each edge, and the node that it leads to. A node outside the scope leads nowhere."""
        if not self.reading.sees(node):
            return
        for name in ("contradicts", "same_as"):
            if step.types is None or name in step.types:
                yield from self.disputes(node) if name == "contradicts" else self.merges(node)
        for outgoing in SIDES[step.direction]:
            for name, other in self._arrivals(node, step, outgoing):
                yield (node, name, other) if outgoing else (other, name, node), other

    def disputes(self, node: int) -> Iterator[tuple[Triple, int]]:
        """A source comes along though it may have ended, and then disputes nothing."""
        if not self.shows(node):
            return
        linked = self._both_ways(node, Link.CONTRADICTS, "contradicts")
        yield from ((edge, other) for edge, other in linked if not self.authority.has_lapsed(node, other))
        for rival in self.effort.spend(fact_edges.rivals(self.authority, node)):
            if not any(self._graph.state(a, Link.CONTRADICTS, b) for a, b in ((node, rival), (rival, node))):
                yield (max(node, rival), "contradicts", min(node, rival)), rival

    def merges(self, node: int) -> Iterator[tuple[Triple, int]]:
        """A `same_as` edge counts only once it is accepted."""
        return self._both_ways(node, Link.MERGED, "same_as")

    def support(self, node: int) -> Iterator[tuple[Triple, int]]:
        """Support is subject only to scope and `known_at`."""
        for source in filter(self.reading.believes, self.linked(node, Link.DERIVED_FROM, outgoing=True)):
            yield (node, "derived_from", source), source
        for premise in filter(self.reading.believes, self.linked(node, Link.IMPLIES)):
            yield (premise, "implies", node), premise

    def types_of(self, node: int) -> Iterator[int]:
        """What the node is an instance of, and every type above those."""

        def above(nodes: Iterable[int], link: Link) -> list[int]:
            voices = (voice for each in nodes for voice in self._voices(each))
            types = self.effort.spend(kind for voice in voices for kind in self._graph.targets(voice, link))
            return [same for kind in types for now in self.standing_for(kind) for same in self.identity(now)]

        return closure(above(self.identity(node), Link.INSTANCE_OF), lambda kind: above([kind], Link.SUBTYPE_OF))

    def _both_ways(self, node: int, link: Link, name: str) -> Iterator[tuple[Triple, int]]:
        for outgoing in (True, False):
            for other in filter(self.shows, self.linked(node, link, outgoing=outgoing)):
                yield (node, name, other) if outgoing else (other, name, node), other

    def _arrivals(self, node: int, step: Traverse, outgoing: bool) -> Iterator[tuple[str, int]]:
        reading = self.reading
        for voice in self._voices(node):
            for name, other in self._edges(voice, step.types, outgoing):
                if name in ("contradicts", "same_as") or (voice != node and name in _LITERAL):
                    continue
                is_foreign = not (reading.sees if name in _LITERAL else reading.has_seen)(other)
                if is_foreign and not (step.leave_scope and outgoing and name == "refers_to"):
                    continue
                if is_foreign and self._outer is not None and not self._outer.sees(other):
                    continue
                self.effort.types_met.add(name)
                if not any(self.effort.spend([True])):
                    return
                speaker = voice if reading.sees(voice) else node
                ends = self._abroad(other) if is_foreign else self._ends(speaker, name, other, outgoing)
                yield from ((name, end) for end in ends)

    def _edges(self, node: int, names: Collection[str] | None, outgoing: bool) -> Iterator[tuple[str, int]]:
        """Stored edges, and those that follow from timelines and from types."""
        authority = self.authority
        yield from self._graph.named_edges(node, names, outgoing=outgoing)
        if names is None or ABOUT in names:
            others = (fact_edges.entities_of if outgoing else fact_edges.newest_facts_of)(authority, node)
            yield from ((ABOUT, other) for other in others)
        if names is None or "supersedes" in names:
            facts = (fact_edges.superseded_by if outgoing else fact_edges.successors)(authority, node)
            yield from (("supersedes", fact) for fact in facts)
        if names is not None and "instance_of" in names and not outgoing:
            for subtype in closure([node], self._subtypes):
                if subtype != node:
                    yield from (("instance_of", each) for each in self._graph.sources(subtype, Link.INSTANCE_OF))

    def _subtypes(self, kind: int) -> list[int]:
        subtypes = filter(self.shows, self.linked(kind, Link.SUBTYPE_OF))
        return [same for subtype in subtypes for same in self.identity(subtype)]

    def _ends(self, node: int, name: str, other: int, outgoing: bool) -> list[int]:
        reading = self.reading
        if (name, outgoing) in (("derived_from", True), ("implies", False)):
            return [other] if reading.believes(other) or self._shows_all else []
        if name in _LITERAL:
            return [other] if self.shows(other) else []
        # A handler is never given an erased node.
        others = [other] if reading.sees(other) else self.standing_for(other)
        if name not in LINKS and (handler := reading.snapshot.edge_types.find(reading.filter.world, name)):
            edges = (((node, each) if outgoing else (each, node), each) for each in others)
            others = [end for edge, reached in edges for end in handler.rewrite(reading, *edge, reached)]
        return [end for each in others for end in self.standing_for(each)]

    def _abroad(self, node: int) -> list[int]:
        """Nothing stands in for a foreign node: that would show what was never referred to."""
        is_withdrawn = node in self.reading.withdrawn.hidden and not self._shows_all
        is_erased = self.reading.snapshot.ledger.node(node).body is None
        return [node] if self._has_happened(node) and not is_withdrawn and not is_erased else []

    def _voices(self, node: int) -> Iterable[int]:
        """The node, and the events that it replaced, whose edges it takes over."""
        if not self.is_kind(node, Kind.EVENT):
            return [node]
        is_itself = self.reading.sees if self._shows_all else self.shows
        return closure([node], lambda new: filterfalse(is_itself, self._versions(new, later=False)))

    def _versions(self, node: int, *, later: bool) -> Iterator[int]:
        """With the erased ones, which still join those before them to those after."""
        others = (self._graph.sources if later else self._graph.targets)(node, Link.SUPERSEDES)
        return self.effort.spend(filter(self.reading.has_seen, others))

    def _has_happened(self, node: int) -> bool:
        valid_at = self.reading.filter.valid_at
        return valid_at is None or bool(self.reading.view.columns["times"].row(node) <= valid_at.us)
