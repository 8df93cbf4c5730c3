"""Resolves a name to an entity of the world that a write is made on. Only an exact match reuses one."""

from collections.abc import Sequence
from itertools import islice

from worlddb.core.store import Store
from worlddb.requests import EnsureEntity, Path, Tiebreaker
from worlddb.results import Entity, Receipt
from worlddb.text.names import fold_name
from worlddb.write.identity.blocks import Vector
from worlddb.write.identity.resolver import Match, Probe, compatible, propose
from worlddb.write.items import Item, embed
from worlddb.write.writer import Expected, Outcome, Write, Writer, will_be_erased
from worlddb_ledger import (
    Content,
    Graph,
    InvalidInput,
    Kind,
    NodeEntry,
    Place,
    Reader,
    Rejected,
    add_alias,
    kind_of,
    named,
    unpack_attachments,
)

_SHOWN_TO_TIEBREAKER_MAX = 8


def entity_item(name: str, kind: str | None = None, *, implied: bool = False) -> Item:
    """An `implied` entity exists only because a fact names it."""
    return Item(Content("entity", name, kind=kind, implied=implied))


def embed_unknown(store: Store, path: Path, items: Sequence[Item]) -> None:
    if store.embedding.has_model:
        ledger = store.ledger
        world = store.worlds.find(ledger, path, ledger.durable.node_count)
        embed(store, [item for item in items if world is None or not _exact_matches(ledger, world, item.content)])


def resolve(writer: Writer, item: Item, chosen: list[Match] | None = None) -> int:
    """Return the number of the entity, storing `item` if the world has none of that name and kind.

    A new entity gets merge proposals: with what a tiebreaker has `chosen`, or else with what the tiers find.
    """
    draft, world, content = writer.draft, writer.world, item.content
    if (number := _only_match(draft, writer.graph, world, content)) is not None:
        if content.kind is not None and kind_of(draft, world, number) is None:
            add_alias(draft, world, number, content.text, fold_name(content.text), content.kind)
        return number
    probe = Probe(writer.store, world, content.text, _vector(item))
    matches = probe.matches(draft, draft.node_count) if chosen is None else chosen
    entry = NodeEntry(item.body.id, Kind.ENTITY, world.number)
    number = item.store(writer, entry, groups=[world.marks.name(fold_name(content.text)), *probe.marks()])
    propose(writer, world, number, matches)
    return number


class EnsureEntityWrite(Write):
    def __init__(self, store: Store, request: EnsureEntity) -> None:
        super().__init__(store, request.world)
        self._request = request
        self._item = entity_item(request.name, request.kind)
        self._entity = Entity(self._item.body.id.hex(), request.name, request.kind)
        self._chosen: list[Match] | None = None

    def prepare(self) -> None:
        embed_unknown(self.store, self.world, [self._item])
        if self._request.tiebreaker is not None and self._chosen is None:
            self._chosen = self._ask(self._request.tiebreaker)

    def expect(self, expected: Expected) -> list[str]:
        ledger, content = self.store.ledger, self._item.content
        world = self.store.worlds.find(ledger, self.world, ledger.durable.node_count)
        if will_be_erased(expected, self.world):
            world = None
        if world and (number := _only_match(ledger, Graph(ledger, ledger.durable.tx), world, content)) is not None:
            self._found(ledger, world, number)
        else:
            self._entity = _promised(expected.get((self.world, Entity, fold_name(content.text)), {}), self._entity)
        for name in (content.text, *self._request.aliases):
            expected.setdefault((self.world, Entity, fold_name(name)), {})[self._entity.id] = self._entity
        return [self._entity.id]

    def apply(self, writer: Writer) -> Outcome:
        draft, world = writer.draft, writer.world
        number = resolve(writer, self._item, self._chosen)
        for alias in self._request.aliases:
            if number not in named(draft, world, fold_name(alias)):
                probe = Probe(self.store, world, alias)
                matches = probe.matches(draft, draft.node_count)
                add_alias(draft, world, number, alias, fold_name(alias), blocks=probe.marks())
                propose(writer, world, number, [match for match in matches if match.entity != number])
        self._found(draft, world, number)
        stored = draft.node(number)
        writer.notes.aliases[self._item.body.id] = stored.entry.id
        return [stored.entry.id if stored.entry.id == self._item.body.id else stored]

    def result(self, receipt: Receipt) -> Entity:
        return self._entity

    def _found(self, reader: Reader, world: Place, number: int) -> None:
        found = _load(reader, world, number)
        self._entity = Entity(found.id, found.name, found.kind or self._request.kind)

    def _ask(self, tiebreaker: Tiebreaker) -> list[Match] | None:
        """Return None if there was nothing to ask. No lock is held: a tiebreaker may be slow, or use the store."""
        ledger, content = self.store.ledger, self._item.content
        world = self.store.worlds.find(ledger, self.world, ledger.durable.node_count)
        if world is None or _exact_matches(ledger, world, content):
            return None
        probe = Probe(self.store, world, content.text, _vector(self._item))
        near = probe.matches(ledger, ledger.durable.node_count, wide=True)
        matches = list(islice(compatible(ledger, world, content.text, content.kind, near), _SHOWN_TO_TIEBREAKER_MAX))
        if not matches:
            return None
        candidates = [_load(ledger, world, match.entity) for match in matches]
        try:
            choice = tiebreaker(self._entity, candidates.copy())
        except Exception as error:
            raise Rejected(f"The tiebreaker raised {error!r}, so nothing was written. Fix it, or omit it.") from error
        if choice is None:
            return []
        if choice not in candidates:
            raise InvalidInput(f"The tiebreaker returned {choice!r:.80}. Return one of its candidates, or None.")
        return [matches[candidates.index(choice)]._replace(tier="tiebreaker")]


def _load(reader: Reader, world: Place, number: int) -> Entity:
    stored = reader.node(number)
    return Entity(stored.entry.id.hex(), stored.content().text, kind_of(reader, world, number))


def _vector(item: Item) -> Vector | None:
    if item.attachment is None or item.dimensions is None:
        return None
    vector: Vector = unpack_attachments(item.attachment, item.dimensions).vectors[0]
    return vector


def _promised(earlier: dict[str, Entity], new: Entity) -> Entity:
    """The exact tier, over the entities that a transaction's earlier writes gave this name."""
    fitting = [each for each in earlier.values() if new.kind is None or each.kind in (None, new.kind)]
    return next((Entity(each.id, each.name, each.kind or new.kind) for each in fitting), new)


def _exact_matches(reader: Reader, world: Place, content: Content) -> list[int]:
    """No kind matches any kind. A kind matches itself or, failing that, an entity that has none yet."""
    numbers = [each for each in named(reader, world, fold_name(content.text)) if not reader.is_retracted(each)]
    if content.kind is None:
        return numbers
    kinds = {number: kind_of(reader, world, number) for number in numbers}
    return [n for n in numbers if kinds[n] == content.kind] or [n for n in numbers if kinds[n] is None]


def _only_match(reader: Reader, graph: Graph, world: Place, content: Content) -> int | None:
    matches = _exact_matches(reader, world, content)
    if len(matches) > 1 and not set(matches) <= set(graph.identity(matches[0])):
        kinds = ", ".join(sorted(str(kind_of(reader, world, number)) for number in matches))
        raise InvalidInput(
            f"The name {content.text!r} fits {len(matches)} entities here (kinds: {kinds}). "
            "Pass the one you mean, from world.entity(name, kind=...)."
        )
    return matches[0] if matches else None
