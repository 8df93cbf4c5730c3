"""Writes checked records to a world."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from worlddb.importers.records import Record, literal_of
from worlddb.requests import Add, AssertFacts, ChangeLinks, CheckKeys, Claim, End, EnsureEntity, Path, Request
from worlddb.results import Entity, Receipt
from worlddb.text.names import fold_name
from worlddb_ledger import InvalidInput, NotFound, Rejected

Run = Callable[[Request], Any]


class Destination:
    def __init__(self, run: Run, world: Path) -> None:
        self._run, self._world = run, world
        # The file's own entities, by their exact names, since it may tell "Apple" from "apple".
        self._entities: dict[str, Entity] = {}
        self.added = self.duplicates = self.erased = 0

    def rejection(self, batch: list[Record]) -> Rejected | None:
        """What storing the records would raise, if a key of theirs is stored with other content."""
        for path, records in self._by_world(batch).items():
            events = [event for record in records for event in record.events]
            try:
                self._run(CheckKeys(path, events, [fact for record in records for fact in record.facts]))
            except Rejected as error:
                return error
        return None

    def declare(self, entities: Iterable[tuple[str, str | None]]) -> None:
        """A name that the world knows keeps its entity, though the file now gives it another kind."""
        seen = set[str]()
        for name, kind in entities:
            entity: Entity | None = self._entities.get(name)
            if entity is None and fold_name(name) not in seen:
                with suppress(InvalidInput):
                    entity = self._run(EnsureEntity(self._world, name))
            if entity is None or (kind and not entity.kind):
                entity = self._run(EnsureEntity(self._world, name, kind))
            seen.add(fold_name(name))
            self._entities[name] = Entity(entity.id, name, entity.kind)

    def store(self, batch: list[Record]) -> None:
        for path, records in self._by_world(batch).items():
            if events := [event for record in records for event in record.events]:
                ids = self._counted(Add(path, events, skips_erased=True), len(events)).ids
                places = (record.placed for record in records for _ in record.events)
                self._place(
                    [(self._world + each, id) for id, placed in zip(ids, places, strict=True) for each in placed]
                )
            related = partial(self._related, path=path)
            facts = [fact for record in records for fact in (*record.facts, *map(related, record.relations))]
            if facts := [replace(fact, subject=self._entities.get(str(fact.subject), fact.subject)) for fact in facts]:
                self._counted(AssertFacts(path, facts, skips_erased=True), len(facts))

    def _counted(self, request: Request, items: int) -> Receipt:
        receipt: Receipt = self._run(request)
        self.added += items - receipt.duplicates - receipt.skipped
        self.erased += receipt.skipped
        self.duplicates += receipt.duplicates
        return receipt

    def _related(self, relation: Claim, path: Path) -> Claim:
        name = str(literal_of(relation))
        return replace(relation, value=self._entities.get(name) or self._run(EnsureEntity(path, name)))

    def _place(self, pairs: list[tuple[Path, str]]) -> None:
        triples: list[tuple[End, str, End]] = [(path, "contains", id) for path, id in pairs]
        try:
            if triples:
                self._run(ChangeLinks(self._world, triples))
        except NotFound:
            # A memory that was erased since an earlier import stays so.
            for pair in pairs if len(pairs) > 1 else ():
                self._place([pair])

    def _by_world(self, batch: list[Record]) -> dict[Path, list[Record]]:
        groups: dict[Path, list[Record]] = {}
        for record in batch:
            groups.setdefault(self._world + record.inside, []).append(record)
        return groups
