"""Reads the ledger's rows wherever they lie: in RocksDB, or else in a segment."""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np

from worlddb_ledger.errors import StoreCorrupt, Unavailable
from worlddb_ledger.log.reader import vector_key
from worlddb_ledger.rocks.families import Family, Row
from worlddb_ledger.rocks.storage import Storage
from worlddb_ledger.segments.manifest import STAMP, Manifest
from worlddb_ledger.segments.vectors import SealedVectors

FOLDER = "segments"
_ATTEMPTS = 100
# More nodes than this are scanned for, which may have to step over the rows that sealing has deleted.
_LOOKUPS_MAX = 256


class Layers:
    """A `Source`. A scan sees only RocksDB.

    RocksDB is always read first and the manifest second. A row leaves RocksDB only once the manifest has it, so no read
    can miss one that is being sealed. A node that a purge has emptied in between has its stub in RocksDB by then.
    """

    def __init__(self, storage: Storage, ledger_folder: Path, catch_up: Callable[[], None] | None = None) -> None:
        """A follower gives `catch_up`, for when the owner has deleted a segment that its manifest still names."""
        self._storage, self._catch_up = storage, catch_up
        self._rereading = threading.Lock()
        # The owner sets it before the batch that stores it.
        self.manifest = Manifest.empty(ledger_folder / FOLDER)

    def get(self, family: Family, key: bytes) -> bytes | None:
        value = self._storage.get(family, key)
        if value is not None or family not in _SEALED:
            return value
        if family is Family.NODES:
            return self.current().nodes.row(int.from_bytes(key)) or self._storage.get(family, key)
        return self._vectors([key], [None])[0]

    def get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]:
        values = self._storage.get_many(family, keys)
        if family not in _SEALED or None not in values:
            return values
        if family is Family.VECTORS:
            return self._vectors(keys, values)
        row = self.current().nodes.row
        return [
            row(int.from_bytes(key)) or self._storage.get(family, key) if value is None else value
            for key, value in zip(keys, values, strict=True)
        ]

    def scan(self, family: Family, prefix: bytes = b"", start: bytes = b"", reverse: bool = False) -> Iterator[Row]:
        return self._storage.scan(family, prefix, start, reverse)

    def used_prefixes(self, family: Family, prefixes: Iterable[bytes]) -> set[bytes]:
        return self._storage.used_prefixes(family, prefixes)

    def unsealed_vectors(self, space: int, numbers: range) -> dict[int, bytes]:
        """Those that were in RocksDB at one moment, in order. The earlier ones were sealed by then."""
        if len(numbers) <= _LOOKUPS_MAX:
            found = self._storage.get_many(Family.VECTORS, [vector_key(space, number) for number in numbers])
            return {number: each for number, each in zip(numbers, found, strict=True) if each}
        start, stop = (vector_key(space, each)[2:] for each in (numbers.start, numbers.stop))
        while True:
            stamp = self._storage.get(Family.SETTINGS, STAMP)
            rows = list(takewhile(lambda row: row[0] < stop, self.scan(Family.VECTORS, space.to_bytes(2), start)))
            if stamp == self._storage.get(Family.SETTINGS, STAMP):
                return {int.from_bytes(key): attachment for key, attachment in rows}

    def current(self) -> Manifest:
        if self._catch_up is not None and self._storage.get(Family.SETTINGS, STAMP) != self.manifest.stamp:
            self.reread()
        return self.manifest

    def reread(self) -> None:
        with self._rereading:
            for _ in range(_ATTEMPTS):
                stamp = self._storage.get(Family.SETTINGS, STAMP)
                try:
                    manifest = self._read()
                except StoreCorrupt:
                    # The owner may have replaced a file, or the rows have changed while they were read.
                    if self._catch_up is not None:
                        self._catch_up()
                    if stamp == self._storage.get(Family.SETTINGS, STAMP):
                        raise
                    continue
                if manifest.stamp == stamp == self._storage.get(Family.SETTINGS, STAMP):
                    self.manifest = manifest
                    return
        raise Unavailable("The ledger's segments change too fast to be read at one commit. Try again.")

    def release(self) -> None:
        """Unmap the files."""
        self.manifest = Manifest.empty(self.manifest.folder)

    def _read(self) -> Manifest:
        try:
            return self.manifest.reread(self._storage)
        except FileNotFoundError as error:
            name = Path(error.filename).name
            raise StoreCorrupt(f"The ledger's segment {name} is missing. Restore the store from a backup.") from None
        except OSError as error:
            raise Unavailable(f"Cannot read the ledger's segments: {error.strerror}. Check the disk.") from error

    def _vectors(self, keys: list[bytes], values: list[bytes | None]) -> list[bytes | None]:
        for space, sealed in self.current().spaces.items():
            prefix = space.to_bytes(2)
            if places := [at for at, key in enumerate(keys) if values[at] is None and key.startswith(prefix)]:
                nodes = np.array([int.from_bytes(keys[at][2:]) for at in places], np.uint32)
                for at, attachment in zip(places, _attachments(sealed, nodes), strict=True):
                    values[at] = attachment
        return values


_SEALED = frozenset({Family.NODES, Family.VECTORS})


def _attachments(sealed: SealedVectors, nodes: np.ndarray) -> Iterator[bytes | None]:
    """As they lie in RocksDB: each passage's span, and then its vector."""
    spans, data = sealed.passages["span"], sealed.data
    for start, end in zip(*(each.tolist() for each in sealed.rows_of(nodes)), strict=True):
        yield b"".join([part[row].tobytes() for row in range(start, end) for part in (spans, data)]) or None
