"""Destroys nodes, and then whatever would still show their content."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from pyroaring import BitMap

from worlddb.index.tagging import Tagger
from worlddb.index.tags import Tag
from worlddb.write.erase.twins import Twins
from worlddb.write.erase.versions import Versions
from worlddb.write.graph.programs import withdraw_inferred
from worlddb.write.identity.proposals import JOINED, find_proposal, proposal_of
from worlddb.write.writer import Writer
from worlddb_ledger import (
    MEMORIES,
    ROOT,
    Cause,
    FactEntry,
    Kind,
    Link,
    Progress,
    Stored,
    Task,
    TaskEntry,
    alias_numbers,
    entity_in,
)


class Erasure:
    """One cascade. Sets of nodes come from the projections, and from the ledger for nodes that are newer."""

    def __init__(self, writer: Writer, cause: Cause) -> None:
        self._draft, self._graph, self._worlds = writer.draft, writer.graph, writer.store.worlds
        self._writer, self._view, self._cause = writer, writer.store.index.view, cause
        self._versions, self._twins = Versions(writer), Twins(writer, self.standing)
        self._gone, self._entities = BitMap(), BitMap()
        # The versions whose earlier ones have been looked for.
        self._versioned = BitMap()
        self._newer: dict[int, BitMap] = defaultdict(BitMap)
        tagger = Tagger(self._draft, self._worlds)
        for number in range(self._view.tip.node_count, self._draft.node_count):
            if (stored := self._draft.node(number)).body is not None:
                for tag in tagger.tags_of(stored, stored.content()):
                    self._newer[tag].add(number)

    def run(self, numbers: Iterable[int]) -> int:
        """Erase the nodes and all that follows, and return how many memories that was."""
        doomed, unused, memories = BitMap(numbers), BitMap(), 0
        while waiting := (doomed | unused) - self._gone:
            asked, doomed, doubtful = doomed, BitMap(), BitMap()
            self._twins.note_definitions(waiting & self._tagged(Tag.KIND.of(Kind.TIMELINE)))
            # Newest first, so that one look finds all the earlier versions.
            for number in reversed(waiting):
                if (stored := self._draft.node(number)).body is None:
                    continue
                doomed |= self._showing(number, stored)
                self._erase(number, stored, self._cause if number in asked else Cause.TIDIED)
                memories += stored.entry.kind in MEMORIES
                doubtful.update(self._kept_up_by(number, stored))
            doubtful = BitMap(filter(self._stands, doubtful - self._gone))
            doomed.update(filter(self._has_lost_its_grounds, doubtful))
            unused = BitMap(filter(self._is_unused, doubtful - doomed))
        self._twins.link(was_asked=self._cause is not Cause.TIDIED)
        if self._cause is Cause.TIDIED:
            self._erase_proposals()
        withdraw_inferred(self._writer, self._gone)
        return memories

    def standing(self, tag: int) -> list[int]:
        return [number for number in self._tagged(tag) if self._stands(number)]

    def _erase(self, number: int, stored: Stored, cause: Cause) -> None:
        draft = self._draft
        if stored.entry.kind is Kind.ENTITY:
            self._entities.add(number)
            for alias in self._aliases(number, stored):
                draft.erase(alias, cause)
        self._twins.note(number, stored)
        draft.erase(number, cause)
        self._gone.add(number)
        if draft.progress_of(Task.EXTRACT, number) is not Progress.DONE:
            draft.record(TaskEntry(Task.EXTRACT, number, Progress.DONE))

    def _showing(self, number: int, stored: Stored) -> BitMap:
        """What says the same as the node, or nearly. Retention judges each version by its own age."""
        if stored.entry.kind is Kind.ENTITY:
            # A fact's body spells out the names of its entities.
            return self._tagged(Tag.ABOUT.of(number))
        if self._cause is Cause.TIDIED or stored.entry.kind not in MEMORIES or number in self._versioned:
            return BitMap()
        earlier = BitMap(self._versions.earlier(number, stored))
        self._versioned |= earlier
        return earlier

    def _kept_up_by(self, number: int, stored: Stored) -> list[int]:
        """The nodes that may exist only for this one's sake, or rest on it alone."""
        entry, graph = stored.entry, self._graph
        numbers = [entry.home, entity_in(stored.value_key)]
        if isinstance(entry, FactEntry):
            numbers += [entry.timeline, self._draft.node(entry.timeline).entry.about]
        if entry.kind is Kind.ENTITY:
            numbers += self._identity(number)
        if entry.kind in MEMORIES:
            numbers += graph.sources(number, Link.DERIVED_FROM, past=True)
            numbers += (other for link, other in graph.edges(number, outgoing=True) if link != Link.DERIVED_FROM)
        return [each for each in numbers if each is not None]

    def _has_lost_its_grounds(self, number: int) -> bool:
        stored = self._draft.node(number)
        if stored.entry.kind is Kind.SUMMARY:
            cited = self._graph.targets(number, Link.DERIVED_FROM, past=stored.content().implied)
            return not all(map(self._stands, cited))
        if stored.entry.kind not in (Kind.FACT, Kind.ENTITY):
            return False
        sources = list(self._graph.targets(number, Link.DERIVED_FROM))
        return bool(sources) and not any(map(self._stands, (*sources, *self._graph.sources(number, Link.IMPLIES))))

    def _is_unused(self, number: int) -> bool:
        stored = self._draft.node(number)
        if stored.entry.kind is Kind.SESSION:
            return not self._any_stands(Tag.MEMBER.of(number))
        if stored.entry.kind is Kind.TIMELINE:
            return not self._any_stands(Tag.TIMELINE.of(number))
        if stored.entry.kind is not Kind.ENTITY or not self._is_only_named(number):
            return False
        if self._cause is Cause.TIDIED:
            return all(map(self._is_only_guessed_at, filter(self._stands, self._identity(number))))
        return all(map(self._is_only_named, filter(self._stands, self._identity(number))))

    def _is_only_guessed_at(self, entity: int) -> bool:
        """Retention leaves what a caller has said of it. A proposal, or a sync's join, is only the store's guess."""
        if not self._is_only_named(entity) or self._aliases(entity, self._draft.node(entity)):
            return False
        edges = chain(self._graph.edges(entity, outgoing=True), self._graph.edges(entity, outgoing=False))
        return all(
            link == Link.SAME_AS
            or not self._stands(other)
            or (link == Link.MERGED and proposal_of(self._draft, self._worlds, entity, other) == JOINED)
            for link, other in edges
        )

    def _identity(self, entity: int) -> list[int]:
        return self._graph.identity(entity)

    def _erase_proposals(self) -> None:
        """Pruning relies on it that none goes later than either of its entities."""
        for entity in self._entities:
            if not all(each in self._gone for each in self._graph.identity(entity, past=True)):
                continue
            for other in self._graph.neighbours(entity, Link.SAME_AS, past=True):
                proposal = find_proposal(self._draft, self._worlds, entity, other)
                if proposal is not None and (other in self._gone or self._stands(other)):
                    self._draft.erase(proposal, Cause.TIDIED)

    def _is_only_named(self, entity: int) -> bool:
        """Whether it was made because facts named it, and none of them is left."""
        return self._draft.node(entity).content().implied and not self._any_stands(Tag.ABOUT.of(entity))

    def _aliases(self, entity: int, stored: Stored) -> list[int]:
        return alias_numbers(self._draft, self._worlds.at(self._draft, stored.entry.home or ROOT), entity)

    def _any_stands(self, tag: int) -> bool:
        return any(map(self._stands, self._tagged(tag)))

    def _stands(self, number: int) -> bool:
        return self._draft.node(number).body is not None

    def _tagged(self, tag: int) -> BitMap:
        """May still hold nodes that were erased after the view."""
        return (self._view.tagged(tag) | self._newer.get(tag, BitMap())) - self._view.erased() - self._gone
