"""Off the commit path, compares new and newly linked entities with those near them, and proposes merges."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import filterfalse, islice

from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb.index.withdrawals import Withdrawn, fold_endings
from worlddb.text.similarity import Name, differ_in_number, loose_score, parse_name
from worlddb.write.identity.resolver import Match, Probe, propose
from worlddb.write.writer import Writer
from worlddb_ledger import (
    INFERRED,
    LIGHT,
    Draft,
    EdgeEntry,
    FactEntry,
    Graph,
    Kind,
    Link,
    NodeEntry,
    Place,
    aliases_of,
    entity_in,
    sharing_gil,
    slices,
)

FAN_OUT_MAX = 16
_NAMES_MAX = 8
_ENTITIES_PER_COMMIT = 256
# A proposal is no sign that its ends belong together, or each would breed more.
_IGNORED = (Link.SAME_AS, Link.MERGED, *INFERRED.values())


def propose_merges(store: Store, view: View, after: int, commit: Callable[[Callable[[Draft], int]], int]) -> int:
    """Look at what changed after that commit, and return how many proposals were staged."""
    if after >= view.tip.tx or not view.tagged(Tag.KIND.of(Kind.ENTITY)):
        return 0
    around = _Neighbourhood(store, view)
    # Newest first, so that the newer of a pair is the proposal's source, as it is at a write.
    found = [
        (entity, matches)
        for entity in sharing_gil(around.changed(after)[::-1], 1)
        if (matches := around.matches(entity))
    ]

    def stage(some: list[tuple[int, list[Match]]], draft: Draft) -> int:
        staged = 0
        for entity, matches in some:
            if draft.node(entity).body is not None:
                home = around.home(entity)
                staged += propose(Writer(store, draft, home.path), home, entity, matches)
        return staged

    return sum(commit(partial(stage, some)) for some in slices(found, _ENTITIES_PER_COMMIT))


class _Neighbourhood:
    """A hop follows an edge, or a fact from an entity to its other entity or to one of its sources."""

    def __init__(self, store: Store, view: View) -> None:
        self._store, self._view, self._graph = store, view, Graph(store.ledger, view.tip.tx)
        self._entities, self._facts = (view.tagged(Tag.KIND.of(kind)) for kind in (Kind.ENTITY, Kind.FACT))
        self._summaries = view.tagged(Tag.SUMMARY.of(0))
        endings = view.columns["endings"]
        self._retracted = fold_endings(Withdrawn(), endings.whole(), 0).retracted if len(endings) else BitMap()
        remember = lru_cache(maxsize=16_384)
        self._node = remember(store.ledger.node)
        self._hop, self._names = remember(self._find_hop), remember(self._find_names)
        self._values = remember(self._find_values)

    def changed(self, after: int) -> list[int]:
        """The entities that were made, named, or given a fact or an edge since that commit."""
        ledger, touched = self._store.ledger, BitMap()
        for commit in ledger.commits(after, self._view.tip.tx):
            for entry in sharing_gil(commit.decode_entries(), LIGHT):
                if isinstance(entry, EdgeEntry) and entry.linked and entry.type not in _IGNORED:
                    touched.update(() if entry.source in self._summaries else (entry.source, entry.target))
                elif isinstance(entry, NodeEntry) and entry.kind is Kind.ALIAS:
                    touched.add(entry.about or 0)
        touched.add_range(ledger.tip(after).node_count, self._view.tip.node_count)
        touched.update(BitMap(entity for fact in touched & self._facts for entity in self._ends(fact)))
        return [entity for entity in touched & self._entities if self._stands(entity)]

    def home(self, entity: int) -> Place:
        return self._store.worlds.at(self._store.ledger, self._node(entity).entry.home or 0)

    def matches(self, entity: int) -> list[Match]:
        first = self._hop(entity)
        near = BitMap.union(first, *map(self._hop, islice(first, 2 * FAN_OUT_MAX))) & self._entities
        # Nothing leads from a literal to its facts, so start from the names and check their values.
        if values := self._values(entity):
            probe = Probe(self._store, self.home(entity), self._node(entity).content().text)
            alike = probe.matches(self._store.ledger, self._view.tip.node_count, wide=True)
            near.update(m.entity for m in alike if self._score(entity, m.entity) and values & self._values(m.entity))
        found = [Match(other, "neighbourhood", score) for other in near if (score := self._score(entity, other))]
        return sorted(found, key=lambda match: -match.score)

    def _score(self, entity: int, other: int) -> float:
        if other == entity or self._node(other).entry.home != self._node(entity).entry.home or not self._stands(other):
            return 0.0
        pairs = ((a, b) for a in self._names(entity) for b in self._names(other) if not differ_in_number(a, b))
        return max((loose_score(*pair) or 0.0 for pair in pairs), default=0.0)

    def _find_hop(self, node: int) -> BitMap:
        reached = BitMap()
        for other in filter(self._stands, (*self._facts_about(node), *self._linked(node))):
            if other not in self._facts:
                reached.add(other)
                continue
            reached.update(self._ends(other))
            if node in self._entities:
                reached.update(islice(self._graph.targets(other, Link.DERIVED_FROM), FAN_OUT_MAX))
        reached.discard(node)
        return reached

    def _find_names(self, entity: int) -> list[Name]:
        aliases = aliases_of(self._store.ledger, self.home(entity), entity, self._view.tip.node_count)
        return [parse_name(content.text) for content in (self._node(entity).content(), *aliases[:_NAMES_MAX])]

    def _find_values(self, entity: int) -> set[tuple[str | None, bytes | None]]:
        facts = [self._node(fact) for fact in self._facts_about(entity) if self._stands(fact)]
        return {(fact.content().predicate, fact.value_key) for fact in facts if entity_in(fact.value_key) is None}

    def _facts_about(self, node: int) -> BitMap:
        return self._view.tagged(Tag.ABOUT.of(node))[-FAN_OUT_MAX:] if node in self._entities else BitMap()

    def _linked(self, node: int) -> Iterator[int]:
        for outgoing in (True, False):
            others = (other for link, other in self._graph.edges(node, outgoing=outgoing) if link not in _IGNORED)
            yield from islice(filterfalse(self._summaries.__contains__, others), FAN_OUT_MAX)

    def _ends(self, fact: int) -> list[int]:
        stored = self._node(fact)
        subject = self._node(stored.entry.timeline).entry.about if isinstance(stored.entry, FactEntry) else None
        return [end for end in (subject, entity_in(stored.value_key)) if end is not None]

    def _stands(self, node: int) -> bool:
        return node not in self._retracted and self._node(node).body is not None
