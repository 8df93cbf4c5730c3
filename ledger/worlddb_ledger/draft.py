"""A commit being put together. It reads its own writes, and leaves nothing unless it is committed."""

import msgspec

from worlddb_ledger import tables
from worlddb_ledger.overlay import Overlay
from worlddb_ledger.reader import Reader, vector_key
from worlddb_ledger.records import Body, NodeEntry, Stored, Tip, encode
from worlddb_ledger.storage import Family, Source
from worlddb_ledger.tables import pack


class Draft(Reader):
    def __init__(self, base: Source, previous: Tip, clock_us: int) -> None:
        self.overlay = Overlay(base)
        super().__init__(self.overlay)
        self.previous = previous
        self.tx = previous.tx + 1
        self.clock_us = clock_us
        self.recorded_at = clock_us if previous.recorded_at is None else max(clock_us, previous.recorded_at + 1)
        self.node_count = previous.node_count
        self.entries: list[msgspec.Raw] = []

    def add_node(self, entry: NodeEntry, body: Body, marks: list[bytes]) -> int:
        """Return the node's number."""
        number = self.node_count
        self.node_count += 1
        stored = Stored(self.tx, self.recorded_at, entry, body.packed, marks)
        self.entries.append(msgspec.Raw(encode(entry)))
        self.overlay.changes[Family.NODES][pack(number)] = encode(stored)
        self.overlay.put_rows(tables.node_rows(number, stored))
        return number

    def attach_vectors(self, generation: int, number: int, attachment: bytes) -> None:
        self.overlay.changes[Family.VECTORS][vector_key(generation, number)] = attachment

    def set_setting(self, name: str, value: bytes) -> None:
        self.overlay.changes[Family.SETTINGS][name.encode()] = value
