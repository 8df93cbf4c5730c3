"""Writes checked records to a world."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from worlddb.importers.records import Record, literal_of
from worlddb.inputs.values import show_path
from worlddb.requests import (
    Add,
    AssertFacts,
    ChangeLinks,
    CheckKeys,
    Claim,
    Count,
    End,
    EnsureEntity,
    Event,
    Filter,
    GetByKey,
    HasKey,
    List,
    Path,
    Request,
    Retire,
    Run,
)
from worlddb.results import Entity, Node, Page, Receipt
from worlddb.text.names import fold_name
from worlddb_ledger import InvalidInput, Moment, NotFound, Rejected

_PAGE = 1_000


class Destination:
    def __init__(self, run: Run, world: Path) -> None:
        self._run, self._world = run, world
        # The file's own entities, by their exact names, since it may tell "Apple" from "apple".
        self._entities: dict[str, Entity] = {}
        self.added = self.duplicates = self.erased = self.ended = 0

    def count(self, **wanted: Any) -> int:
        found: int = self._run(Count(Filter(self._world, **wanted)))
        return found

    def nodes(self, inside: Path = (), **wanted: Any) -> Iterator[Node]:
        """Those whose home is the very world, and not one inside it."""
        request = List(Filter(self._world + inside, **wanted), _PAGE)
        while True:
            page: Page = self._run(request)
            yield from (node for node in page.nodes if node.world == show_path(self._world + inside))
            if page.cursor is None:
                return
            request = replace(request, cursor=page.cursor)

    def by_key(self, key: str, inside: Path = ()) -> Node | None:
        with suppress(NotFound):
            node: Node = self._run(GetByKey(Filter(self._world + inside), key))
            return node
        return None

    def has_key(self, key: str) -> bool:
        found: bool = self._run(HasKey(Filter(self._world), key))
        return found

    def has_version(self, event: Event, inside: Path) -> bool:
        """Whether its key was stored with this text and date, whatever the metadata."""
        if event.at is None:
            stored = [node] if (node := self.by_key(event.key or "", inside)) else []
        else:
            stored = [*self.nodes(inside, since=event.at, until=Moment(event.at.us + 1), include_superseded=True)]
        return any(node.text == event.text and f"{node.key}@".startswith(f"{event.key}@") for node in stored)

    def end(self, nodes: list[tuple[Node, str | None]]) -> None:
        """Have each node superseded by the one with that key, or else retired."""
        triples: list[tuple[End, str, End]] = []
        for node, key in nodes:
            if heir := self.by_key(key) if key else None:
                triples.append((heir.id, "supersedes", node.id))
            # A successor with a date to come would leave it holding until then.
            if heir is None or (heir.at and heir.at > datetime.now(UTC)):
                self._run(Retire(self._world, node.id))
        for start in range(0, len(triples), _PAGE):
            self._run(ChangeLinks(self._world, triples[start : start + _PAGE]))
        self.ended += len(nodes)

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
