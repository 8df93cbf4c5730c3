"""The lookup tables: rows derived from the log and the nodes, written in the same batch as they are."""

from worlddb_ledger.records import Stored

ID = b"i"
MARK = b"m"


def pack(number: int) -> bytes:
    """Big-endian, so that keys sort as their numbers do."""
    return number.to_bytes(8)


def unpack(data: bytes) -> int:
    return int.from_bytes(data)


def node_rows(number: int, stored: Stored) -> dict[bytes, bytes]:
    entry, value = stored.entry, pack(number)
    rows = {ID + entry.id: value}
    if entry.key is not None:
        rows[MARK + entry.key] = value
    for mark in stored.marks:
        rows[MARK + mark] = value
    return rows
