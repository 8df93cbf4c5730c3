"""Finds the entities that a name stands for in a read, and all that is one with them."""

from worlddb.index.tags import Tag
from worlddb.read.facts.veils import last_shown
from worlddb.read.select.selection import Reading
from worlddb.results import Entity, Reason
from worlddb.text.names import fold_name, name_key
from worlddb_ledger import InvalidInput, aliases_of, kind_of

# Entities that accepted merges make one, lowest number first.
Identity = tuple[int, ...]


def identity_of(reading: Reading, entity: int) -> Identity:
    if entity not in reading.identities:
        reading.identities[entity] = tuple(e for e in merged_with(reading, entity) if e == entity or reading.sees(e))
    return reading.identities[entity]


def merged_with(reading: Reading, entity: int) -> list[int]:
    """With those that erasure took out of sight. They still join the others, or ended values would hold again."""

    def joins(each: int) -> bool:
        return each not in reading.withdrawn.retracted and (reading.has_seen(each) or bool(last_shown(reading, each)))

    # One that the others pass over stands alone, or it would be one with them while they are not one with it.
    return reading.graph.identity(entity, joins) if entity in reading.view.flags.merged and joins(entity) else [entity]


def identities_named(reading: Reading, name: str) -> list[Identity]:
    """By the resolver's exact tier: the same name or alias, case-folded."""
    return identities_keyed(reading, name_key(name), fold_name(name))


def identities_keyed(reading: Reading, key: str, folded_name: str | None = None) -> list[Identity]:
    bearers = reading.view.tagged(Tag.NAME.named(key))
    numbers = list((bearers & reading.scope.members) | (bearers & reading.scope.structure)) if bearers else []
    entities = {
        stored.entry.about or number
        for number, stored in zip(numbers, reading.snapshot.ledger.nodes(numbers), strict=True)
        if number < reading.known.node_count and stored.body is not None
        if folded_name is None or fold_name(stored.content().text) == folded_name
    }
    return sorted({identity_of(reading, entity) for entity in entities if reading.believes(entity)})


def check_unambiguous(subject: str | Entity, found: list[Identity]) -> None:
    if len(found) > 1:
        raise InvalidInput(
            f"{Reason.AMBIGUOUS_ENTITY}: the name {subject!r} fits {len(found)} entities. "
            "Ask in its own world or scope, or pass the one you mean, from world.entity(name, kind=...)."
        )


def names_of(reading: Reading, entity: int) -> list[str]:
    ledger = reading.snapshot.ledger
    stored = ledger.node(entity)
    home = reading.snapshot.worlds.at(ledger, stored.entry.home or 0)
    return [stored.content().text, *(each.text for each in aliases_of(ledger, home, entity, reading.known.node_count))]


def load_entity(reading: Reading, entity: int) -> Entity:
    ledger = reading.snapshot.ledger
    stored = ledger.node(entity)
    home = reading.snapshot.worlds.at(ledger, stored.entry.home or 0)
    return Entity(stored.entry.id.hex(), stored.content().text, kind_of(ledger, home, entity, reading.known.node_count))
