"""Writes a large commit's vectors ahead of it, in pieces, because rocksdict holds the GIL for a whole batch.

They lie under numbers that no node has yet, so nothing reads them until the commit follows. A setting names them
meanwhile, so that the next write can delete them if it never does.
"""

from worlddb_ledger.courtesy import give_way
from worlddb_ledger.families import Family
from worlddb_ledger.reader import Reader, vector_key
from worlddb_ledger.storage import Storage
from worlddb_ledger.tables import unpack

_SETTING = "vectors ahead"
_AHEAD_FROM_BYTES = 2 << 20
_PIECE_BYTES = 256 << 10


def write_ahead(storage: Storage, changes: dict[Family, dict[bytes, bytes | None]], node_count: int) -> None:
    """Move the vectors of the nodes from `node_count` on out of `changes` and into the storage, if they are large."""
    vectors = changes[Family.VECTORS]
    if sum(map(len, filter(None, vectors.values()))) < _AHEAD_FROM_BYTES:
        return
    last = max(key for key, value in vectors.items() if value)
    first = vector_key(unpack(last[:2]), node_count)
    if last < first:
        return
    storage.write({Family.SETTINGS: {_SETTING.encode(): first + last}})
    changes[Family.SETTINGS][_SETTING.encode()] = None
    piece: dict[bytes, bytes | None] = {}
    size = 0
    for key in [key for key in vectors if first <= key <= last]:
        piece[key] = value = vectors.pop(key)
        size += len(value or b"")
        # What is left over goes with the commit.
        if size >= _PIECE_BYTES:
            storage.write({Family.VECTORS: piece})
            piece, size = {}, 0
            give_way()
    vectors.update(piece)


def keys_ahead(reader: Reader) -> set[bytes]:
    """Where vectors may lie whose commit is not written, yet or at all."""
    if (ends := reader.setting(_SETTING)) is None:
        return set()
    return {vector_key(unpack(ends[:2]), number) for number in range(unpack(ends[2:10]), unpack(ends[12:]) + 1)}


def drop_ahead(storage: Storage) -> None:
    """Delete what a commit that failed has left, before other nodes are given those numbers."""
    if keys := keys_ahead(Reader(storage)):
        storage.write({Family.VECTORS: dict.fromkeys(keys), Family.SETTINGS: {_SETTING.encode(): None}})
