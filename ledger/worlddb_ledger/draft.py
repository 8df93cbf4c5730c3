"""A commit being put together. It reads its own writes, and leaves nothing unless it is committed."""

from collections.abc import Callable, Sequence

import msgspec

from worlddb_ledger import tables
from worlddb_ledger.entries import PLACES, Cause, Change, EraseEntry, NodeEntry
from worlddb_ledger.families import Family, Source
from worlddb_ledger.overlay import Overlay
from worlddb_ledger.reader import Reader, vector_key
from worlddb_ledger.records import Body, Stored, Tip, encode
from worlddb_ledger.segments.manifest import Manifest
from worlddb_ledger.tables import pack

# For each erased node whose bytes are still in some file: the keys of the lookup rows that were made from them.
UNPURGED = b"unpurged "


class Draft(Reader):
    def __init__(self, base: Source, previous: Tip, clock_us: int) -> None:
        self.overlay = Overlay(base)
        super().__init__(self.overlay)
        self._nodes, self._vectors = self.overlay.changes[Family.NODES], self.overlay.changes[Family.VECTORS]
        self.previous = previous
        self.tx = previous.tx + 1
        self.clock_us = clock_us
        self.recorded_at = clock_us if previous.recorded_at is None else max(clock_us, previous.recorded_at + 1)
        self.node_count = previous.node_count
        self.erased, self.erased_places = previous.erased, previous.erased_places
        self.entries: list[msgspec.Raw] = []
        # Changes to the segments, which are made as the draft is written.
        self.revisions: list[Callable[[Manifest], Manifest]] = []

    @property
    def places_era(self) -> int | None:
        return self.erased_places if self.erased_places == self.previous.erased_places else None

    def add_node(
        self,
        entry: NodeEntry,
        body: Body,
        marks: Sequence[bytes] = (),
        groups: Sequence[bytes] = (),
        value_key: bytes | None = None,
    ) -> int:
        """Return the node's number."""
        number = self.node_count
        self.node_count += 1
        stored = Stored(self.tx, self.recorded_at, entry, body.packed, list(marks), list(groups), value_key)
        self.entries.append(msgspec.Raw(encode(entry)))
        self._nodes[pack(number)] = encode(stored)
        self.overlay.put_rows(tables.node_rows(number, stored))
        if groups or value_key:
            for row in tables.listed_node_rows(number, stored):
                self.overlay.put_listed(*row)
        return number

    def record(self, change: Change) -> None:
        self.entries.append(msgspec.Raw(encode(change)))
        for prefix, suffix, value in tables.change_rows(change, self.tx, self.timeline_ended_by(change)):
            self.overlay.put_listed(prefix, suffix, value)

    def erase(self, number: int, cause: Cause = Cause.TIDIED) -> None:
        """Delete the node's body, and every row that was made from it. Its vectors go with the next purge."""
        stored = self.node(number)
        bare = Stored(stored.tx, stored.recorded_at, stored.entry, None)
        self.record(EraseEntry(number, cause))
        self._nodes[pack(number)] = encode(bare)
        self.overlay.put_rows(dict.fromkeys(tables.node_rows(number, stored)) | tables.node_rows(number, bare))
        for prefix, suffix, _ in tables.listed_node_rows(number, stored):
            self.overlay.put_listed(prefix, suffix, None)
        for row in tables.listed_node_rows(number, bare):
            self.overlay.put_listed(*row)
        telling = [tables.MARK + mark for mark in stored.marks]
        telling += (prefix + suffix for prefix, suffix, _ in tables.listed_node_rows(number, stored))
        self.overlay.changes[Family.SETTINGS][UNPURGED + pack(number)] = encode(telling)
        self.erased += 1
        self.erased_places += stored.entry.kind in PLACES

    def attach_vectors(self, generation: int, number: int, attachment: bytes) -> None:
        self._vectors[vector_key(generation, number)] = attachment

    def drop_vectors(self, space: int) -> None:
        for number, _ in self.source.scan(Family.VECTORS, space.to_bytes(2)):
            self._vectors[vector_key(space, tables.unpack(number))] = None
        self.revisions.append(
            lambda old: old.changed(old.nodes, {each: own for each, own in old.spaces.items() if each != space})
        )

    def set_setting(self, name: str, value: bytes) -> None:
        self.overlay.changes[Family.SETTINGS][name.encode()] = value
