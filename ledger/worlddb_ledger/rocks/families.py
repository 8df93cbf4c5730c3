"""The ledger's column families, and what it takes to read from them."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Protocol

Row = tuple[bytes, bytes]


class Family(StrEnum):
    SETTINGS = "default"
    LOG = "log"
    HEADS = "heads"
    NODES = "nodes"
    VECTORS = "vectors"
    TABLES = "tables"


# None deletes the key.
Changes = Mapping[Family, Mapping[bytes, bytes | None]]


class Source(Protocol):
    """Somewhere to read keys from: the storage, or a commit being drafted on top of it."""

    def get(self, family: Family, key: bytes) -> bytes | None: ...

    def get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, family: Family, prefix: bytes = b"", start: bytes = b"", reverse: bool = False) -> Iterator[Row]:
        """Yield (the rest of the key, value) under `prefix`, from the suffix `start` on, or down from it."""
