"""Resolves a name to an entity of the world that a write is made on. Only an exact match reuses one."""

from collections.abc import Sequence

from worlddb.requests import EnsureEntity, Path
from worlddb.results import Entity, Receipt
from worlddb.store import Store
from worlddb.text.names import fold_name
from worlddb.write.items import Item, embed
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger.entries import Kind, NodeEntry
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.graph import Graph
from worlddb_ledger.identities import add_alias, kind_of, name_mark, named
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Content
from worlddb_ledger.worlds import Place


def entity_item(name: str, kind: str | None = None, *, implied: bool = False) -> Item:
    """An `implied` entity exists only because a fact names it."""
    return Item(Content("entity", name, kind=kind, implied=implied))


def embed_unknown(store: Store, path: Path, items: Sequence[Item]) -> None:
    if store.embedding.has_model:
        ledger = store.ledger
        world = store.worlds.find(ledger, path, ledger.durable.node_count)
        embed(store, [item for item in items if world is None or not _exact_matches(ledger, world, item.content)])


def resolve(writer: Writer, item: Item) -> int:
    """Return the number of the entity, storing `item` if the world has none of that name and kind."""
    draft, world, content = writer.draft, writer.world, item.content
    if (number := _only_match(draft, writer.graph, world, content)) is not None:
        if content.kind is not None and kind_of(draft, world, number) is None:
            add_alias(draft, world, number, content.text, fold_name(content.text), content.kind)
        return number
    entry = NodeEntry(item.body.id, Kind.ENTITY, world.number)
    return item.store(writer, entry, groups=[name_mark(world, fold_name(content.text))])


class EnsureEntityWrite(Write):
    def __init__(self, store: Store, request: EnsureEntity) -> None:
        super().__init__(store, request.world)
        self._request = request
        self._item = entity_item(request.name, request.kind)
        self._entity = Entity(self._item.body.id.hex(), request.name, request.kind)

    def prepare(self) -> None:
        embed_unknown(self.store, self.world, [self._item])

    def expect(self, expected: Expected) -> list[str]:
        ledger, content = self.store.ledger, self._item.content
        world = self.store.worlds.find(ledger, self.world, ledger.durable.node_count)
        if world and (number := _only_match(ledger, Graph(ledger, ledger.durable.tx), world, content)) is not None:
            self._found(ledger, world, number)
        self._entity = expected.setdefault((self.world, Entity, fold_name(content.text), content.kind), self._entity)
        return [self._entity.id]

    def apply(self, writer: Writer) -> Outcome:
        draft, world = writer.draft, writer.world
        number = resolve(writer, self._item)
        for alias in self._request.aliases:
            if number not in named(draft, world, fold_name(alias)):
                add_alias(draft, world, number, alias, fold_name(alias))
        self._found(draft, world, number)
        stored = draft.node(number)
        writer.aliases[self._item.body.id] = stored.entry.id
        return [stored.entry.id if stored.entry.id == self._item.body.id else stored]

    def result(self, receipt: Receipt) -> Entity:
        return self._entity

    def _found(self, reader: Reader, world: Place, number: int) -> None:
        stored = reader.node(number)
        self._entity = Entity(
            stored.entry.id.hex(), stored.content().text, kind_of(reader, world, number) or self._request.kind
        )


def _exact_matches(reader: Reader, world: Place, content: Content) -> list[int]:
    """No kind matches any kind. A kind matches itself or, failing that, an entity that has none yet."""
    numbers = named(reader, world, fold_name(content.text))
    if content.kind is None:
        return numbers
    kinds = {number: kind_of(reader, world, number) for number in numbers}
    return [n for n in numbers if kinds[n] == content.kind] or [n for n in numbers if kinds[n] is None]


def _only_match(reader: Reader, graph: Graph, world: Place, content: Content) -> int | None:
    matches = _exact_matches(reader, world, content)
    if len(matches) > 1 and not set(matches) <= set(graph.identity(matches[0], lambda _: True)):
        kinds = ", ".join(sorted(str(kind_of(reader, world, number)) for number in matches))
        raise InvalidInput(
            f"The name {content.text!r} fits {len(matches)} entities here (kinds: {kinds}). "
            "Pass the one you mean, from world.entity(name, kind=...)."
        )
    return matches[0] if matches else None
