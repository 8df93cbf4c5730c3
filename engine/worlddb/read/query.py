"""Runs a graph query: finds its start, applies each step, then adds what the result must not be read without."""

from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.index.view import to_bitmap, to_ordinals
from worlddb.read import search
from worlddb.read.hops import Effort, Hops, Triple
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.scope import Scope
from worlddb.read.selection import Reading
from worlddb.read.where import parse_where
from worlddb.requests import Connected, EnterNodes, EnterWorld, Keep, Limit, PreferSummaries, RunQuery, Step, Traverse
from worlddb.results import Edge, Subgraph
from worlddb.store import Store
from worlddb_ledger.entries import Kind, Link
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.graph import ABOUT, LINKS
from worlddb_ledger.moments import BEGINNING, FOREVER


def run_query(store: Store, request: RunQuery) -> Subgraph:
    return _Run(store, request).run()


class _Run:
    def __init__(self, store: Store, request: RunQuery) -> None:
        self._store, self._request, self._effort = store, request, Effort()
        reading = Reading(store, request.filter)
        self._outer = (
            Reading(store, replace(request.filter, world=request.within), reading.view) if request.within else None
        )
        self._hops = Hops(reading, self._effort, self._outer)
        self._nodes: list[int] = []
        self._edges: dict[Triple, None] = {}
        self._summaries_stand_alone = False
        self._passed: BitMap | None = None

    def run(self) -> Subgraph:
        self._select(self._with_identities(self._start()))
        for step in self._request.steps:
            self._apply(step)
        self._select(self._hops.closure(self._nodes, self._companions))
        nodes = load_nodes(self._hops.authority, self._nodes)
        ids = {number: node.id for number, node in zip(self._nodes, nodes, strict=True)}
        edges = [Edge(ids[a], name, ids[b]) for a, name, b in self._edges if a in ids and b in ids]
        return Subgraph(nodes, edges, self._effort.is_cut)

    def _start(self) -> Iterator[int]:
        request, hops = self._request, self._hops
        if request.ids is not None:
            numbers = [locate(hops.reading, node_id) for node_id in request.ids]
        elif request.text is None and request.vectors is None:
            return self._everything()
        else:
            # Searching the outer world first could spend all of `k` outside the one that is entered.
            if request.steps and isinstance(request.steps[0], EnterWorld):
                self._apply(request.steps[0])
            vector = None if request.vectors is None else request.vectors[0]
            numbers = [number for number, _ in search.find(self._hops.reading, request.text, vector, request.k)]
        return chain.from_iterable(map(self._hops.standing_for, numbers))

    def _everything(self) -> Iterator[int]:
        """Summary-first, it starts from the top, and never reads what a summary stands for."""
        hops, steps = self._hops, self._request.steps
        rest = hops.reading.eligible().bitmap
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

    def _apply(self, step: Step) -> None:
        reading = self._hops.reading
        match step:
            case Traverse():
                reached = self._walk(self._nodes, step, self._edges)
                self._select(chain(self._nodes, reached) if step.keep_start else reached)
                self._check_types(step)
            case Connected():
                goals = None if step.to is None else set(self._resolve(step.to))
                self._select(node for node in self._nodes if self._is_connected(node, step.way, goals))
                self._check_types(step.way)
            case Keep():
                self._select(self._passing(step))
                self._passed = BitMap(self._nodes)
            case EnterWorld():
                inner = Reading(self._store, replace(reading.filter, world=step.world), reading.view)
                self._hops = Hops(inner, self._effort, self._outer)
                self._select(filter(inner.sees, self._nodes))
            case EnterNodes():
                containers = filter(reading.sees, self._nodes)
                insides = (Scope(self._store, reading.view, node, reading.known.tx).members for node in containers)
                members = self._effort.spend(filter(reading.sees, chain.from_iterable(insides)))
                self._select(filter(self._hops.shows, members))
            case PreferSummaries():
                self._summaries_stand_alone = True
                self._select(map(self._summary_of, self._nodes))
            case Limit():
                self._select(self._nodes, step.count)

    def _select(self, nodes: Iterable[int], limit: int | None = None) -> None:
        """Stops reading `nodes` at the first that does not fit."""
        selected: dict[int, None] = {}
        for node in nodes:
            if node not in selected and len(selected) == (limit or self._request.max_nodes):
                self._effort.is_cut = True
                break
            selected[node] = None
        self._nodes = list(selected)

    def _walk(self, start: list[int], step: Traverse, edges: dict[Triple, None]) -> Iterator[int]:
        """Yield what each edge leads to, nearest first."""
        seen, frontier = set(start), start
        for _ in range(step.depth):
            fresh = []
            for node in frontier:
                for edge, other in self._hops.hop(node, step):
                    edges[edge] = None
                    for same in self._with_identities([other]):
                        yield same
                        if same not in seen:
                            seen.add(same)
                            fresh.append(same)
            if not (frontier := fresh):
                return

    def _with_identities(self, nodes: Iterable[int]) -> Iterator[int]:
        for node in nodes:
            yield node
            if self._hops.reading.sees(node):
                yield from self._hops.identity(node)

    def _resolve(self, node_id: str) -> Iterator[int]:
        return self._with_identities(self._hops.standing_for(locate(self._hops.reading, node_id)))

    def _is_connected(self, node: int, way: Traverse, goals: set[int] | None) -> bool:
        start = list(dict.fromkeys(self._with_identities([node])))
        return any(other not in start and (goals is None or other in goals) for other in self._walk(start, way, {}))

    def _passing(self, step: Keep) -> Iterator[int]:
        view, passed = self._hops.reading.view, BitMap(self._nodes)
        if step.type is not None:
            passed &= view.tagged(Tag.TYPE.named(step.type))
        if step.where is not None:
            passed = parse_where(step.where)(view, passed)
        if passed and (step.since or step.until):
            numbers = to_ordinals(passed)
            times = view.columns["times"].take(numbers)
            # An undated node has the time BEGINNING, and is in no range.
            since, until = step.since.us if step.since else BEGINNING + 1, step.until.us if step.until else FOREVER
            passed = to_bitmap(numbers[(times >= since) & (times < until)])
        nodes = filter(passed.__contains__, self._nodes)
        if step.instance_of is None:
            return nodes
        kinds, hops = set(self._resolve(step.instance_of)), self._hops
        return (node for node in nodes if hops.reading.sees(node) and not kinds.isdisjoint(hops.types_of(node)))

    def _summary_of(self, node: int) -> int:
        """The newest summary that holds, and so on upward."""
        hops = self._hops
        while hops.reading.sees(node):
            derived = hops.linked(node, Link.DERIVED_FROM)
            summaries = [each for each in derived if hops.is_kind(each, Kind.SUMMARY) and hops.shows(each)]
            summaries = list(filter(self._passes_whole, summaries))
            if not summaries:
                break
            node = max(summaries)
        return node

    def _passes_whole(self, summary: int) -> bool:
        """One of consolidation's quotes its sources, so it must not bring back any that a filter left out."""
        made = self._hops.reading.view.tagged(Tag.SUMMARY.of(0))
        if self._passed is None or summary not in made:
            return True
        return (self._hops.authority.covered_by(summary) or BitMap()) - made <= self._passed

    def _companions(self, node: int) -> Iterator[int]:
        """The other side of each conflict, the rest of an identity, and support."""
        hops = self._hops
        if not hops.reading.sees(node):
            return
        stands_alone = self._summaries_stand_alone and hops.is_kind(node, Kind.SUMMARY)
        for edge, other in chain(hops.disputes(node), hops.merges(node), () if stands_alone else hops.support(node)):
            self._edges[edge] = None
            yield other

    def _check_types(self, step: Traverse) -> None:
        """A misspelt type would otherwise look like a node with no such edges."""
        reading = self._hops.reading
        for name in set(step.types or ()) - {*LINKS, ABOUT} - self._effort.types_met:
            if self._store.edge_types.find(reading.filter.world, name) is None:
                stored = reading.view.tagged(Tag.KIND.of(Kind.EDGE_TYPE)) & reading.scope.structure
                if name not in map(reading.graph.type_named_by, stored):
                    known = ", ".join([*LINKS, ABOUT])
                    raise InvalidInput(f"The edge type {name!r} is unknown. Register it, or use one of {known}.")
