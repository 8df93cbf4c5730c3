"""Refuses a `where` that was meant for a node's own field, since it would select nothing in silence."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pyroaring import BitMap

from worlddb.index.fields import field_range
from worlddb.index.tags import Tag
from worlddb.read.select.where import Indexed
from worlddb_ledger import InvalidInput

if TYPE_CHECKING:
    from worlddb.read.select.selection import Reading

_TAGS = {"speaker": Tag.SPEAKER, "role": Tag.ROLE, "session": Tag.SESSION, "type": Tag.TYPE}
_INSTEAD = {
    **{field: f"{field}=" for field in _TAGS},
    "at": "since= and until=",
    "recorded_at": "known_at=",
    "key": "get(key=...)",
    "id": "get(id)",
    "world": "db.world(path)",
    "text": "a query",
    "content": "a query",
}


def check_meant_for_metadata(reading: "Reading", where: dict[str, Any]) -> None:
    """Only this world's nodes count. Once one of them has metadata of that name, the filter is about that."""
    for field, operand in _clauses(where):
        if field in _INSTEAD and (nodes := reading.known_only(reading.scope.members)):
            is_meant = _has_own(reading, nodes, field, list(_names(operand)))
            if is_meant and not Indexed(reading.snapshot.ledger, reading.view).within([field_range(field)], nodes):
                raise InvalidInput(
                    f"where selects by metadata, and no node in this world has {field!r} there. "
                    f"For a node's own {field}, use {_INSTEAD[field]}."
                )


def _has_own(reading: "Reading", nodes: BitMap, field: str, names: list[str]) -> bool:
    """Metadata often has these names too, and a filter on it must not fail just because none is stored yet."""
    ledger, world = reading.snapshot.ledger, reading.world
    if field in _TAGS:
        tags = reading.view.tags_in_use([_TAGS[field].named(name) for name in names])
        return any(reading.view.tagged(tag).intersect(nodes) for tag in tags)
    if field == "key":
        found = [world and ledger.find(world.marks.key(name, 0)) for name in names]
    elif field == "id":
        ids = (name for name in names if len(name) == 64 and not name.strip("0123456789abcdef"))
        found = [ledger.number_of(bytes.fromhex(each)) for each in ids]
    else:
        return True
    return any(isinstance(number, int) and number in nodes for number in found)


def _clauses(where: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, operand in where.items():
        if name.startswith("$"):
            for inner in operand if isinstance(operand, list) else [operand]:
                yield from _clauses(inner)
        else:
            yield name, operand


def _names(operand: Any) -> Iterator[str]:
    if isinstance(operand, dict | list):
        for inner in operand.values() if isinstance(operand, dict) else operand:
            yield from _names(inner)
    else:
        yield str(operand)
