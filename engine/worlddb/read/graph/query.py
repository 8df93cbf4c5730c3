"""Runs a graph query: finds its start, applies each step, then adds what the result must not be read without.

Nodes flow through the steps one at a time and are cut only at the end, so no cut comes before a filter.
"""

from collections.abc import Iterable, Iterator
from functools import partial, reduce
from itertools import chain, islice, takewhile

from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.tags import Tag
from worlddb.read.graph.hops import Effort, Hops, Triple
from worlddb.read.lanes.question import read_questions
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.search import rank_holding
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.scope import Scope
from worlddb.read.select.selection import Reading
from worlddb.requests import (
    Connected,
    EnterNodes,
    EnterWorld,
    Keep,
    Limit,
    Order,
    PreferSummaries,
    RunQuery,
    Step,
    Traverse,
)
from worlddb.results import Edge, Subgraph
from worlddb_ledger import ABOUT, LINKS, REGISTERED_LINKS, InvalidInput, Kind, Link, closure

_DEEPENING = 4


def run_query(snapshot: Snapshot, request: RunQuery) -> Subgraph:
    return _Run(snapshot, request).run()


class _Run:
    def __init__(self, snapshot: Snapshot, request: RunQuery) -> None:
        self._snapshot, self._request, self._effort = snapshot, request, Effort()
        reading = Reading(snapshot, request.filter)
        self._outer = Reading(snapshot, replace(request.filter, world=request.within)) if request.within else None
        self._hops = Hops(reading, self._effort, self._outer)
        self._edges: dict[Triple, None] = {}
        self._ways: list[tuple[Hops, Traverse]] = []
        self._summaries_stand_alone = False
        self._passed: BitMap | None = None

    def run(self) -> Subgraph:
        steps = self._request.steps
        leading = list(takewhile(lambda step: isinstance(step, Keep | Connected | EnterWorld), steps))
        nodes = self._start(leading)
        for step in steps[len(leading) :]:
            nodes = self._apply(step, nodes)
        numbers = self._first(nodes, self._request.max_nodes)
        numbers = self._first(closure(numbers, self._companions), self._request.max_nodes)
        for hops, way in self._ways:
            self._check_types(hops.reading, way)
        loaded = load_nodes(self._hops.authority, numbers)
        ids = {number: node.id for number, node in zip(numbers, loaded, strict=True)}
        edges = [Edge(ids[a], name, ids[b]) for a, name, b in self._edges if a in ids and b in ids]
        return Subgraph(loaded, edges, self._effort.is_cut)

    def _start(self, leading: list[Step]) -> Iterable[int]:
        """Return the start, through the `leading` filters. A search's `k` counts only the nodes that pass them."""
        request, hops = self._request, self._hops

        def filtered(numbers: Iterable[int]) -> Iterable[int]:
            self._hops = hops
            nodes: Iterable[int] = _distinct(_with_identities(hops, numbers))
            return reduce(lambda earlier, step: self._apply(step, earlier), leading, nodes)

        if request.ids is not None:
            numbers = [locate(hops.reading, node_id) for node_id in request.ids]
            return filtered(chain.from_iterable(map(hops.standing_for, numbers)))
        inner, candidates = hops, hops.reading.eligible().bitmap
        for step in leading:
            if isinstance(step, EnterWorld):
                inner = self._entered(inner, step)
                candidates = candidates & inner.reading.scope.members
            elif isinstance(step, Keep):
                candidates = _passing(inner.reading, step, candidates)
        if request.text is None and request.vectors is None:
            return filtered(self._everything(hops, candidates))
        depth = request.k
        while True:
            found = self._search(inner, candidates, depth)
            passed = set(filtered(found)) if leading else set(found)
            best = [number for number in found if number in passed][: request.k]
            if len(best) == request.k or len(found) < depth:
                return filtered(chain.from_iterable(map(inner.standing_for, best)))
            depth *= _DEEPENING

    def _search(self, hops: Hops, candidates: BitMap, k: int) -> list[int]:
        if not candidates:
            return []
        eligible, text = hops.reading.eligible(), self._request.text
        eligible = eligible if eligible.bitmap is candidates else Eligible(candidates)
        texts, vectors = None if text is None else [text], self._request.vectors
        (question,) = read_questions(hops.authority, eligible, texts, vectors, space_name=self._request.space)
        found: list[int] = rank_holding(hops.authority, eligible, question, k, Order())[0].nodes.tolist()
        return found

    def _everything(self, hops: Hops, rest: BitMap) -> Iterator[int]:
        """Summary-first, it starts from the top, and never reads what a summary stands for."""
        steps = self._request.steps
        if steps and isinstance(steps[0], PreferSummaries):
            summaries = hops.reading.known_only(
                hops.reading.view.tagged(Tag.SUMMARY.of(0)) & hops.reading.scope.members
            )
            summaries = summaries - hops.reading.withdrawn.hidden
            # A summary is newer than those beneath it.
            while summaries:
                summaries.remove(top := summaries.max())
                if hops.shows(top) and (covered := hops.authority.covered_by(top)) is not None:
                    summaries -= covered
                    rest = rest - covered
                    yield top
        yield from filter(hops.shows, rest)

    def _apply(self, step: Step, nodes: Iterable[int]) -> Iterable[int]:
        hops = self._hops
        match step:
            case Traverse():
                self._ways.append((hops, step))
                return _distinct(_walk(hops, nodes, step, self._edges))
            case Connected():
                self._ways.append((hops, step.way))
                goals = None if step.to is None else _resolve(hops, step.to)
                return (node for node in nodes if _is_connected(hops, node, step.way, goals))
            case Keep():
                nodes = _keep(hops, step, nodes)
                if any(isinstance(each, PreferSummaries) for each in self._request.steps):
                    self._passed = BitMap(nodes := list(nodes))
                return nodes
            case EnterWorld():
                self._hops = self._entered(hops, step)
                return filter(self._hops.reading.sees, nodes)
            case EnterNodes():
                tx = hops.reading.known.tx
                insides = (Scope(self._snapshot, node, tx).members for node in filter(hops.reading.sees, nodes))
                return filter(hops.shows, _distinct(chain.from_iterable(insides)))
            case PreferSummaries():
                self._summaries_stand_alone = True
                return _distinct(map(partial(self._summary_of, hops, self._passed), nodes))
            case Limit():
                # Reading on finds the edges between the nodes that are kept.
                return self._first(list(islice(nodes, max(step.count + 1, self._request.max_nodes))), step.count)

    def _entered(self, hops: Hops, step: EnterWorld) -> Hops:
        inner = Reading(self._snapshot, replace(hops.reading.filter, world=step.world))
        return Hops(inner, self._effort, self._outer)

    def _first(self, nodes: Iterable[int], count: int) -> list[int]:
        found = list(islice(nodes, count + 1))
        self._effort.is_cut |= len(found) > count
        return found[:count]

    def _summary_of(self, hops: Hops, passed: BitMap | None, node: int) -> int:
        """The newest summary that holds, and so on upward."""
        while hops.reading.sees(node):
            derived = hops.linked(node, Link.DERIVED_FROM)
            summaries = [each for each in derived if hops.is_kind(each, Kind.SUMMARY) and hops.shows(each)]
            summaries = [each for each in summaries if passed is None or _passes_whole(hops, each, passed)]
            if not summaries:
                break
            node = max(summaries)
        return node

    def _companions(self, node: int) -> Iterator[int]:
        """The other side of each conflict, the rest of an identity, and support."""
        hops = self._hops
        if not hops.reading.sees(node):
            return
        stands_alone = self._summaries_stand_alone and hops.is_kind(node, Kind.SUMMARY)
        for edge, other in chain(hops.disputes(node), hops.merges(node), () if stands_alone else hops.support(node)):
            self._edges[edge] = None
            yield other

    def _check_types(self, reading: Reading, step: Traverse) -> None:
        """A misspelt type would otherwise look like a node with no such edges."""
        for name in set(step.types or ()) - {*LINKS, ABOUT} - self._effort.types_met:
            if self._snapshot.edge_types.find(reading.filter.world, name) is None:
                stored = reading.view.tagged(Tag.KIND.of(Kind.EDGE_TYPE)) & reading.scope.structure
                if name not in (reading.graph.type_name(REGISTERED_LINKS + node) for node in stored):
                    known = ", ".join([*LINKS, ABOUT])
                    raise InvalidInput(f"The edge type {name!r} is unknown. Register it, or use one of {known}.")


def _distinct(nodes: Iterable[int]) -> Iterator[int]:
    seen: set[int] = set()
    for node in nodes:
        if node not in seen:
            seen.add(node)
            yield node


def _with_identities(hops: Hops, nodes: Iterable[int]) -> Iterator[int]:
    for node in nodes:
        yield node
        if hops.reading.sees(node):
            yield from hops.identity(node)


def _resolve(hops: Hops, node_id: str) -> set[int]:
    return set(_with_identities(hops, hops.standing_for(locate(hops.reading, node_id))))


def _walk(hops: Hops, start: Iterable[int], step: Traverse, edges: dict[Triple, None]) -> Iterator[int]:
    """Yield the start if it is kept, and then what each edge leads to, nearest first."""
    frontier, seen = start, set[int]()
    if step.keep_start:
        frontier = []
        for node in start:
            frontier.append(node)
            yield node
    for _ in range(step.depth):
        reached: dict[int, None] = {}
        for node in frontier:
            seen.add(node)
            for edge, other in hops.hop(node, step):
                edges[edge] = None
                for same in _with_identities(hops, [other]):
                    reached[same] = None
                    yield same
        if not (frontier := [node for node in reached if node not in seen]):
            return


def _is_connected(hops: Hops, node: int, way: Traverse, goals: set[int] | None) -> bool:
    start = list(_distinct(_with_identities(hops, [node])))
    return any(other not in start and (goals is None or other in goals) for other in _walk(hops, start, way, {}))


def _passing(reading: Reading, step: Keep, nodes: BitMap) -> BitMap:
    if step.type is not None:
        nodes = nodes & reading.view.tagged(Tag.TYPE.named(step.type))
    return reading.passing(nodes, step.where, step.since, step.until)


def _keep(hops: Hops, step: Keep, nodes: Iterable[int]) -> Iterator[int]:
    reading = hops.reading
    passed = _passing(reading, step, reading.scope.members)
    kept = (n for n in nodes if n in passed or (not reading.sees(n) and _passing(reading, step, BitMap([n]))))
    if step.instance_of is None:
        return kept
    kinds = _resolve(hops, step.instance_of)
    return (node for node in kept if reading.sees(node) and not kinds.isdisjoint(hops.types_of(node)))


def _passes_whole(hops: Hops, summary: int, passed: BitMap) -> bool:
    """One of consolidation's quotes its sources, so it must not bring back any that a filter left out."""
    made = hops.reading.view.tagged(Tag.SUMMARY.of(0))
    return summary not in made or (hops.authority.covered_by(summary) or BitMap()) - made <= passed
