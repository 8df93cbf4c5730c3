"""The names and kinds of entities. A node never changes, so a later name or kind is a node of its own: an alias."""

from collections.abc import Sequence

from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.entries import Kind, NodeEntry
from worlddb_ledger.log.moments import FOREVER
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Body, Content
from worlddb_ledger.state.worlds import Place


def named(reader: Reader, world: Place, folded_name: str) -> list[int]:
    """The entities whose home is this very world, and that have the name or alias."""
    numbers = list(reader.group(world.marks.name(folded_name)))
    return sorted({stored.entry.about or n for n, stored in zip(numbers, reader.nodes(numbers), strict=True)})


def alias_numbers(reader: Reader, home: Place, entity: int) -> list[int]:
    return list(reader.group(home.marks.aliases(entity)))


def aliases_of(reader: Reader, home: Place, entity: int, node_count: int = FOREVER) -> list[Content]:
    numbers = [number for number in alias_numbers(reader, home, entity) if number < node_count]
    return [stored.content() for stored in reader.nodes(numbers)]


def kind_of(reader: Reader, home: Place, entity: int, node_count: int = FOREVER) -> str | None:
    own = reader.node(entity).content().kind
    return own or next((alias.kind for alias in aliases_of(reader, home, entity, node_count) if alias.kind), None)


def add_alias(
    draft: Draft,
    home: Place,
    entity: int,
    name: str,
    folded_name: str,
    kind: str | None = None,
    blocks: Sequence[bytes] = (),
) -> None:
    body = Body.of(Content("alias", name, kind=kind))
    groups = [home.marks.name(folded_name), home.marks.aliases(entity), *blocks]
    draft.add_node(NodeEntry(body.id, Kind.ALIAS, home.number, about=entity), body, groups=groups)
