"""Turns each candidate into the set of nodes that must be shown with it, for it to be read rightly."""

from functools import cache

from msgspec import Struct

from worlddb.read.evidence.repeats import Run
from worlddb.read.facts.authority import Authority, is_abridged
from worlddb.read.facts.repeats import count_of, facts_in
from worlddb_ledger import FOREVER, Link, Timeline

# Of more than this many, only the earliest and the latest are shown, with a count.
_SOURCES_SHOWN = 3
LATER = "see later"


class Piece(Struct):
    """A node in a pack, and what is said beside it."""

    node: int
    # For a fact: the period that it is part of.
    period: tuple[int, int] | None = None
    outdated: bool = False
    source_count: int = 0
    # How many facts its period has, if they are too many for their sources to be counted.
    times_stated: int = 0
    # Whether it is there only as the turn that asked for another.
    only_asks: bool = False
    # The repeats that it stands for.
    run: Run | None = None
    # The other nodes of its set, under the words that introduce them.
    related: dict[str, list[int]] = {}


class EvidenceSets:
    def __init__(self, authority: Authority) -> None:
        self._authority, self._reading = authority, authority.reading
        self._has_edges = self._reading.graph.has_edges()
        self._pieces: dict[int, Piece | None] = {}
        self._first_of: dict[int, int] = {}
        self._support = cache(authority.support)

    def of(self, node: int) -> list[Piece]:
        """Return the node's set, itself first; or nothing if its provenance is incomplete."""
        if not self._has_edges and node not in self._authority.facts:
            return [Piece(node, outdated=node in self._reading.withdrawn.hidden)]
        found: dict[int, Piece] = {}
        waiting = [self._standing_for(node)]
        while waiting:
            number = waiting.pop(0)
            if number not in found and (piece := self._piece(number)) is not None:
                found[number] = piece
                waiting += (other for others in piece.related.values() for other in others)
        return list(found.values())

    def _standing_for(self, node: int) -> int:
        """Facts that restate one another hold for one period, and the first to be offered is shown for them all."""
        authority = self._authority
        period = authority.held(timeline).get(node) if (timeline := authority.timeline_of(node)) else None
        if period is None or count_of(period) == 1 or authority.contradictions(node):
            return node
        return self._first_of.setdefault(period.stretches[0].assertion.fact, node)

    def _piece(self, node: int) -> Piece | None:
        if node not in self._pieces:
            timeline = self._authority.timeline_of(node)
            self._pieces[node] = self._plain(node) if timeline is None else self._fact(node, timeline)
        return self._pieces[node]

    def _plain(self, node: int) -> Piece | None:
        authority, reading = self._authority, self._reading
        piece = Piece(node, outdated=node in reading.withdrawn.hidden)
        if not self._has_edges:
            return piece
        incoming = [
            (link, other) for link, other in reading.graph.edges(node, outgoing=False) if reading.believes(other)
        ]
        successors = [other for link, other in incoming if link == Link.SUPERSEDES and piece.outdated]
        rivals = authority.contradictions(node)
        for drawn in (other for link, other in incoming if link == Link.DERIVED_FROM):
            timeline = authority.timeline_of(drawn)
            if timeline and not authority.holds(drawn) and reading.snapshot.ledger.node(drawn).start <= reading.time:
                piece.outdated = True
                successors += self._current(timeline)
            elif timeline and timeline.single and authority.holds(drawn):
                own = authority.held(timeline)[drawn]
                rivals += authority.firsts_of(each for each in authority.holding(timeline) if each is not own)
        piece.related = {"see": _ends(successors), "contradicts": list(dict.fromkeys(rivals))}
        return self._with_sources(piece, [node])

    def _fact(self, node: int, timeline: Timeline) -> Piece | None:
        """The other facts of its period say the same, so their sources are counted as its own."""
        authority, time = self._authority, self._reading.time
        holds = (period := authority.held(timeline).get(node)) is not None
        if period is None:
            start = self._reading.snapshot.ledger.node(node).start
            periods = authority.during(timeline, start, start + 1)
            period = next((each for each in periods if node in facts_in(each)), None)
        if period is None:
            return None
        piece = Piece(node, (period.start, period.end), outdated=not holds and period.end <= time)
        rivals = (
            [each for each in authority.holding(timeline) if each is not period] if timeline.single and holds else []
        )
        piece.related = {
            "see": self._current(timeline) if piece.outdated and period.end != FOREVER else [],
            "contradicts": [
                *authority.firsts_of(rivals),
                *authority.contradictions(node),
            ],
        }
        piece.times_stated = count_of(period) if is_abridged(period) else 0
        return self._with_sources(piece, authority.cited(period, lambda fact: self._support(fact).is_complete))

    def _current(self, timeline: Timeline) -> list[int]:
        """The other end of a change: what holds instead, where one value replaces another."""
        periods = self._authority.holding(timeline) if timeline.single else []
        return self._authority.firsts_of(periods)

    def _with_sources(self, piece: Piece, nodes: list[int]) -> Piece | None:
        supports = list(map(self._support, nodes))
        sources = list(dict.fromkeys(source for support in supports for source in support.sources))
        piece.source_count, piece.related["from"] = len(sources), _ends(sources)
        return piece if any(support.is_complete for support in supports) else None


def _ends(nodes: list[int]) -> list[int]:
    nodes = list(dict.fromkeys(nodes))
    return nodes if len(nodes) <= _SOURCES_SHOWN else [nodes[0], nodes[-1]]
