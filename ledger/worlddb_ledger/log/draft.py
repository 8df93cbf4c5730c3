"""A commit being put together. It reads its own writes, and leaves nothing unless it is committed."""

from collections.abc import Callable, Sequence

import msgspec

from worlddb_ledger.log.batches import Batch
from worlddb_ledger.log.entries import PLACES, Cause, Change, EdgeEntry, EraseEntry, FactEntry, NodeEntry
from worlddb_ledger.log.overlay import Overlay
from worlddb_ledger.log.reader import Reader, vector_key
from worlddb_ledger.log.records import Body, Content, Stored, Tip, encode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.rocks.families import Family, Source
from worlddb_ledger.segments.manifest import Manifest
from worlddb_ledger.state import tables
from worlddb_ledger.state.tables import pack

# Shared, and never changed: a list for each node would set off full collections of garbage.
_NO_MARKS: list[bytes] = []


class Draft(Reader):
    def __init__(self, base: Source, previous: Tip, clock_us: int) -> None:
        self.overlay = Overlay(base)
        super().__init__(self.overlay)
        self._nodes, self._vectors = self.overlay.changes[Family.NODES], self.overlay.changes[Family.VECTORS]
        self.changed_settings = self.overlay.changes[Family.SETTINGS]
        self.previous = previous
        self.tx = previous.tx + 1
        self.clock_us = clock_us
        self.recorded_at = clock_us if previous.recorded_at is None else max(clock_us, previous.recorded_at + 1)
        self.node_count = previous.node_count
        self.erased, self.erased_places = previous.erased, previous.erased_places
        self.entries: list[msgspec.Raw] = []
        self._added: list[Stored] = []
        self._contents: list[Content | None] = []
        self._changes: list[Change] = []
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
        stored = Stored(self.tx, self.recorded_at, entry, body.packed, list(marks), list(groups), value_key)
        return self.add_stored(stored, body.content)

    def add_stored(self, stored: Stored, content: Content | None) -> int:
        number = self.node_count
        self.node_count += 1
        self.entries.append(msgspec.Raw(encode(stored.entry)))
        self._nodes[pack(number)] = encode(stored)
        self._added.append(stored)
        self._contents.append(content)
        self.overlay.put_rows(tables.node_rows(number, stored))
        if stored.groups or isinstance(stored.entry, FactEntry):
            for row in tables.listed_node_rows(number, stored):
                self.overlay.put_listed(*row)
        return number

    def add_events(self, entries: list[NodeEntry], bodies: list[Body], marks: list[bytes | None]) -> range:
        """`add_node` for each of many that are in no group, a column at a time. Return their numbers."""
        numbers = range(self.node_count, self.node_count + len(entries))
        tx, recorded_at, keys = self.tx, self.recorded_at, list(map(pack, numbers))
        added = [
            Stored(tx, recorded_at, entry, body.packed, [mark] if mark else _NO_MARKS, _NO_MARKS)
            for entry, body, mark in zip(entries, bodies, marks, strict=True)
        ]
        self.node_count = numbers.stop
        self.entries += map(msgspec.Raw, map(encode, entries))
        self._nodes.update(zip(keys, map(encode, added), strict=True))
        self._added += added
        self._contents += [body.content for body in bodies]
        self.overlay.put_rows(tables.event_rows(keys, entries, marks))
        return numbers

    @property
    def batch(self) -> Batch:
        numbers = range(self.previous.node_count, self.node_count)
        return Batch(
            self.tx, numbers, self._added, self._contents, {each.entry.kind for each in self._added}, self._changes
        )

    def record(self, change: Change) -> None:
        self._changes.append(change)
        self.entries.append(msgspec.Raw(encode(change)))
        for prefix, suffix, value in tables.change_rows(change, self.tx, self.timeline_ended_by(change)):
            self.overlay.put_listed(prefix, suffix, value)

    def link_new(self, source: int, link: int, targets: Sequence[int]) -> None:
        """`record` an edge to each of distinct nodes, from one that has no edges yet."""
        edges = [EdgeEntry(source, link, target) for target in targets]
        self._changes += edges
        self.entries += map(msgspec.Raw, map(encode, edges))
        self.overlay.put_new_listed(tables.EDGE_PREFIX_BYTES, tables.edge_keys(edges, self.tx), b"\1")

    def erase(self, number: int, cause: Cause = Cause.TIDIED) -> None:
        """Delete the node's body, and every row that was made from it. Its vectors go with the next purge."""
        stored = self.node(number)
        bare = Stored(stored.tx, stored.recorded_at, stored.entry, None)
        self.record(EraseEntry(number, cause))
        self._nodes[pack(number)] = encode(bare)
        if (place := number - self.previous.node_count) >= 0:
            self._added[place], self._contents[place] = bare, None
        self.overlay.put_rows(dict.fromkeys(tables.node_rows(number, stored)) | tables.node_rows(number, bare))
        for prefix, suffix, _ in tables.listed_node_rows(number, stored):
            self.overlay.put_listed(prefix, suffix, None)
        for row in tables.listed_node_rows(number, bare):
            self.overlay.put_listed(*row)
        telling = [tables.MARK + mark for mark in stored.marks]
        telling += (prefix + suffix for prefix, suffix, _ in tables.listed_node_rows(number, stored))
        # The purge must rewrite the files that hold these keys, which were made from the content.
        self.set_setting(Setting.UNPURGED + pack(number), encode(telling))
        self.erased += 1
        self.erased_places += stored.entry.kind in PLACES

    def attach_vectors(self, space: int, number: int, attachment: bytes) -> None:
        self._vectors[vector_key(space, number)] = attachment

    def attach_each(self, space: int, numbers: range, attachments: list[bytes]) -> None:
        keys = map(space.to_bytes(2).__add__, map(pack, numbers))
        self._vectors.update(zip(keys, attachments, strict=True))

    def drop_vectors(self, space: int) -> None:
        for number, _ in self.source.scan(Family.VECTORS, space.to_bytes(2)):
            self._vectors[vector_key(space, tables.unpack(number))] = None
        self.revisions.append(
            lambda old: old.changed(old.nodes, {each: own for each, own in old.spaces.items() if each != space})
        )

    def set_setting(self, key: bytes, value: bytes | None) -> None:
        self.changed_settings[key] = value
