"""Counts how often an edge, or a predicate's definition, has been turned on or off.

When two stores differ, the higher count wins. That needs no clock, and no order of arrival or echo can change it.
A count is what the store's own history gives, plus the flips that it heard of and never made.
"""

import heapq
from itertools import repeat, takewhile

from blake3 import blake3

from worlddb_ledger import (
    FOREVER,
    OUTGOING,
    REGISTERED_LINKS,
    Draft,
    Family,
    Place,
    Reader,
    Setting,
    Worlds,
    pack,
    tables,
)


class Flips:
    def __init__(self, reader: Reader, name: bytes, own: int) -> None:
        self._setting, self._own = Setting.SYNC_FLIPS + blake3(name).hexdigest(16).encode(), own
        self.count = max(own + int.from_bytes(reader.setting(self._setting) or b"", signed=True), own % 2)

    def settle(self, draft: Draft, count: int) -> None:
        """Call it once the state is that of `count`."""
        if count != self.count:
            draft.set_setting(self._setting, (count - self._own).to_bytes(8, signed=True))


def edge_flips(reader: Reader, source: int, code: int, target: int, tx: int = FOREVER) -> Flips:
    own, edge = 0, pack(code) + pack(target)
    rows = reader.source.scan(Family.TABLES, OUTGOING + pack(source), edge)
    for suffix, linked in takewhile(lambda row: row[0].startswith(edge), rows):
        if tables.unpack(suffix[-8:]) <= tx:
            # A commit that leaves it as it was has flipped it twice.
            own += 1 if own % 2 != linked[0] else 2
    kind = pack(code) if code < REGISTERED_LINKS else reader.node(code - REGISTERED_LINKS).entry.id
    return Flips(reader, reader.node(source).entry.id + kind + reader.node(target).entry.id, own)


def definition_flips(reader: Reader, worlds: Worlds, world: Place, predicate: str, node_count: int = FOREVER) -> Flips:
    """Of the definition in force, which may be that of a world around."""
    marks = [worlds.at(reader, each).marks.definition(predicate) for each in world.lineage]
    own, nearest = 0, len(marks)
    for number, distance in heapq.merge(*(zip(reader.group(mark), repeat(far)) for far, mark in enumerate(marks))):
        if number < node_count and distance <= nearest:
            nearest = distance
            own += own % 2 != (reader.node(number).content().value == ("plain", True))
    return Flips(reader, marks[0], own)
