"""Which predicates hold one value at a time. The nearest world that has said so decides, by its latest word."""

from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Stored
from worlddb_ledger.state.worlds import Place, Worlds


def own_definition(reader: Reader, world: Place, predicate: str, node_count: int) -> Stored | None:
    numbers = reader.group(world.marks.definition(predicate), newest_first=True)
    return next((reader.node(number) for number in numbers if number < node_count), None)


def is_single(reader: Reader, worlds: Worlds, home: int, predicate: str, node_count: int) -> bool:
    for number in worlds.at(reader, home).lineage:
        if (definition := own_definition(reader, worlds.at(reader, number), predicate, node_count)) is not None:
            return definition.content().value == ("plain", True)
    return False
