"""Drafts that build on one another and on the store, and are never committed to it."""

import copy
import heapq
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from worlddb.core.store import Store
from worlddb_ledger import Draft, Family, Row, Source, Storage, Tip, Worlds


class Rehearsal:
    """A `Source`: the store, under what the drafts so far have added. That waits on the disk, to bound memory."""

    def __init__(self, store: Store, scratch: Storage) -> None:
        # For the drafts' writers. The real store must not remember worlds that are only rehearsed.
        self.store = copy.copy(store)
        self.store.worlds = Worlds()
        self._scratch = scratch
        self._layers: list[Source] = [scratch]
        # The root must be node 0, so an empty store is left out, and the numbers start as they would there.
        self._tip = Tip()
        if (tip := store.tip()).node_count:
            self._layers.append(store.ledger.source)
            # Far beyond the store's own commits and nodes, which other threads go on adding to.
            self._tip = Tip(tip.tx + 2**40, tip.recorded_at, (tip.node_count + 2**32) // 2)

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        self.store.worlds.settled = self._tip.node_count
        draft = Draft(self, self._tip, self.store.ledger.clock_us())
        yield draft
        if draft.entries:
            self._scratch.write(draft.overlay.changes)
            self._tip = Tip(draft.tx, draft.recorded_at, draft.node_count, erased_places=draft.erased_places)

    def get(self, family: Family, key: bytes) -> bytes | None:
        for layer in self._layers:
            if (value := layer.get(family, key)) is not None:
                return value
        return None

    def get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]:
        return [self.get(family, key) for key in keys]

    def scan(self, family: Family, prefix: bytes = b"", start: bytes = b"", reverse: bool = False) -> Iterator[Row]:
        return heapq.merge(*(layer.scan(family, prefix, start, reverse) for layer in self._layers), reverse=reverse)


@contextmanager
def rehearsing(store: Store) -> Iterator[Rehearsal]:
    with tempfile.TemporaryDirectory() as folder, closing(Storage(Path(folder), create=True)) as scratch:
        yield Rehearsal(store, scratch)
