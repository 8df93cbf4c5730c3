"""`erase` and `erase_all`: destroys nodes, and then whatever would still show their content."""

from collections import defaultdict
from collections.abc import Iterable

from pyroaring import BitMap

from worlddb.index.tagging import Tagger
from worlddb.index.tags import Tag
from worlddb.requests import Erase, EraseAll
from worlddb.store import Store
from worlddb.write.programs import withdraw_inferred
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import tables
from worlddb_ledger.entries import MEMORIES, FactEntry, Kind, Link, Progress, Task, TaskEntry
from worlddb_ledger.errors import NotFound
from worlddb_ledger.families import Family
from worlddb_ledger.identities import alias_numbers
from worlddb_ledger.records import Stored
from worlddb_ledger.values import entity_in
from worlddb_ledger.vectors import read_embedder
from worlddb_ledger.worlds import ROOT


class EraseNodes(Write):
    def __init__(self, store: Store, request: Erase) -> None:
        super().__init__(store, request.world)
        self._ids = request.ids

    def prepare(self) -> None:
        self.store.view()

    def expect(self, expected: Expected) -> list[str]:
        return self._ids

    def apply(self, writer: Writer) -> Outcome:
        found = [self._locate(writer, node_id) for node_id in self._ids]
        self.erased = Erasure(writer).run(number for number, _ in found)
        return [stored if stored.body is None else stored.entry.id for _, stored in found]

    def _locate(self, writer: Writer, node_id: str) -> tuple[int, Stored]:
        """Erasing twice succeeds, as a retry must."""
        try:
            return writer.locate(node_id)
        except NotFound:
            number = writer.draft.number_of(bytes.fromhex(node_id))
            if number is None or (stored := writer.draft.node(number)).body is not None:
                raise
            if stored.entry.kind not in MEMORIES or not writer.holds(number, stored):
                raise
            return number, stored


class EraseWorld(Write):
    def __init__(self, store: Store, request: EraseAll) -> None:
        super().__init__(store, request.world)

    def prepare(self) -> None:
        self.store.view()

    def expect(self, expected: Expected) -> list[str]:
        # Each key begins with a world's path.
        for key in [key for key in expected if key[0][: len(self.world)] == self.world]:
            del expected[key]
        expected[self.world, EraseAll] = True
        return []

    def apply(self, writer: Writer) -> Outcome:
        world = self.store.worlds.find(writer.draft, self.world, writer.draft.node_count)
        if world is None:
            return []
        erasure = Erasure(writer)
        memories = erasure.standing(Tag.MEMBER.of(world.number))
        # The root has no name to erase, and every other world needs it.
        own = [] if world.number == ROOT else [world.number]
        self.erased = erasure.run([*memories, *erasure.standing(Tag.STRUCTURE.of(world.number)), *own])
        return [writer.draft.node(number).entry.id for number in memories]


class Erasure:
    """One cascade. Sets of nodes come from the projections, and from the ledger for nodes that are newer."""

    def __init__(self, writer: Writer) -> None:
        self._draft, self._graph, self._worlds = writer.draft, writer.graph, writer.store.worlds
        self._writer, self._view = writer, writer.store.index.view
        self._gone = BitMap()
        self._newer: dict[int, BitMap] = defaultdict(BitMap)
        tagger = Tagger(self._draft, self._worlds)
        for number in range(self._view.tip.node_count, self._draft.node_count):
            if (stored := self._draft.node(number)).body is not None:
                for tag in tagger.tags_of(stored, stored.content()):
                    self._newer[tag].add(number)
        embedder = read_embedder(self._draft)
        # The next generation is the one that embedding again fills, and the last the one that it has yet to clear.
        current = 0 if embedder is None else embedder.generation
        self._generations = range(max(current - 1, 0), current + 2)

    def run(self, numbers: Iterable[int]) -> int:
        """Erase the nodes and all that follows, and return how many memories that was."""
        waiting, memories = BitMap(numbers), 0
        while waiting:
            doomed, doubtful = BitMap(), BitMap()
            for number in waiting:
                if (stored := self._draft.node(number)).body is None:
                    continue
                self._erase(number, stored)
                memories += stored.entry.kind in MEMORIES
                doubtful.update(_kept_up_by(stored))
                if stored.entry.kind in MEMORIES:
                    doubtful.update(self._graph.sources(number, Link.DERIVED_FROM))
                    doubtful.update(self._graph.targets(number, Link.IMPLIES))
                if isinstance(stored.entry, FactEntry):
                    doubtful.add(self._draft.node(stored.entry.timeline).entry.about or ROOT)
                if stored.entry.kind is Kind.ENTITY:
                    # A fact's body spells out the names of its entities.
                    doomed |= self._tagged(Tag.ABOUT.of(number))
            waiting = (doomed | BitMap(filter(self._has_lost_its_grounds, doubtful - self._gone))) - self._gone
        withdraw_inferred(self._writer, self._gone)
        return memories

    def standing(self, tag: int) -> list[int]:
        return [number for number in self._tagged(tag) if self._stands(number)]

    def _erase(self, number: int, stored: Stored) -> None:
        draft = self._draft
        if stored.entry.kind is Kind.ENTITY:
            for alias in alias_numbers(draft, self._worlds.at(draft, stored.entry.home or ROOT), number):
                draft.erase(alias, ())
        draft.erase(number, self._generations if stored.entry.kind in MEMORIES else ())
        self._gone.add(number)
        if draft.source.get(Family.TABLES, tables.TASKS + bytes([Task.EXTRACT]) + tables.pack(number)) is not None:
            draft.record(TaskEntry(Task.EXTRACT, number, Progress.DONE))

    def _has_lost_its_grounds(self, number: int) -> bool:
        stored = self._draft.node(number)
        kind = stored.entry.kind
        if stored.body is None:
            return False
        if kind is Kind.SESSION:
            return not self._any_stands(Tag.MEMBER.of(number))
        if kind is Kind.TIMELINE:
            return not self._any_stands(Tag.TIMELINE.of(number))
        if kind is Kind.ENTITY and stored.content().implied and not self._any_stands(Tag.ABOUT.of(number)):
            return True
        if kind not in (Kind.SUMMARY, Kind.FACT, Kind.ENTITY):
            return False
        cited = list(self._graph.targets(number, Link.DERIVED_FROM))
        if kind is Kind.SUMMARY:
            return not all(map(self._stands, cited))
        return bool(cited) and not any(map(self._stands, (*cited, *self._graph.sources(number, Link.IMPLIES))))

    def _any_stands(self, tag: int) -> bool:
        return any(map(self._stands, self._tagged(tag)))

    def _stands(self, number: int) -> bool:
        return self._draft.node(number).body is not None

    def _tagged(self, tag: int) -> BitMap:
        """May still hold nodes that were erased after the view."""
        return (self._view.tagged(tag) | self._newer.get(tag, BitMap())) - self._view.erased() - self._gone


def _kept_up_by(stored: Stored) -> list[int]:
    """The nodes that may exist only for this one's sake: its session, and a fact's timeline and value."""
    entry = stored.entry
    numbers = [entry.home, entry.timeline if isinstance(entry, FactEntry) else None, entity_in(stored.value_key)]
    return [number for number in numbers if number is not None]
