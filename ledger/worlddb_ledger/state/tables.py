"""The lookup tables: rows derived from the log and the nodes, written in the same batch as they are.

A row that can change has the `tx` of the change in its key, so that every past state can still be read.
"""

import struct
from collections.abc import Callable, Iterator

from worlddb_ledger.log.entries import (
    MEMORIES,
    Change,
    EdgeEntry,
    EndEntry,
    EraseEntry,
    FactEntry,
    NodeEntry,
    Progress,
    RetractEntry,
    TaskEntry,
)
from worlddb_ledger.log.records import Stored, encode

# Looked up whole.
ID = b"i"  # id -> node, then its home if it is a memory that is not erased
MARK = b"m"  # mark -> node
RETRACTED = b"x"  # node -> nothing
CAUSE = b"y"  # erased node -> why, unless it was tidied away
# Scanned: the prefix, then the suffix, then the value.
GROUP = b"g"  # mark; node
OUTGOING = b"o"  # source; type, target, tx -> linked
INCOMING = b"n"  # target; type, source, tx -> linked
STARTS = b"a"  # timeline; start, fact -> end, value number, value key
INTERVALS = b"b"  # timeline; length class, start, fact -> the same, for assertions with an end
ENDS = b"e"  # timeline; time, fact, superseding node, tx -> in force
RETIRED = b"r"  # node; time, tx -> offset in seconds
TASKS = b"t"  # task; node -> progress, while it is not done
DROPPED = b"d"  # task; node, tx -> count
# No entry gives these.
WORLD_HASHES = b"H"  # as of some commit
PRUNED_HASHES = b"C"  # the same, as of the horizon, and nothing is left to make these again from
KEPT = b"K"  # the commits and nodes that are left below the horizon
PRUNING_NOTES = b"P"
OF_THE_CHECKPOINT = (PRUNED_HASHES, KEPT, PRUNING_NOTES)

TWO_NUMBERS = struct.Struct(">QQ")
THREE_NUMBERS = struct.Struct(">QQQ")
FOUR_NUMBERS = struct.Struct(">QQQQ")
TIME_BIAS = 2**63
_EDGE_KEY = struct.Struct(">cQQQQ")
EDGE_PREFIX_BYTES = 9

# A prefix, a suffix and a value, or None to delete the row.
ListedRow = tuple[bytes, bytes, bytes | None]


# Big-endian, so that keys sort as their numbers do.
pack: Callable[[int], bytes] = struct.Struct(">Q").pack


def unpack(data: bytes) -> int:
    return int.from_bytes(data)


def pack_time(time_us: int) -> bytes:
    return pack(max(time_us + TIME_BIAS, 0))


def length_class(length_us: int) -> int:
    """Intervals of one class are shorter than 4 ** class, which bounds how far back one that covers a time starts."""
    return (length_us.bit_length() + 1) // 2


def node_rows(number: int, stored: Stored) -> dict[bytes, bytes]:
    entry, value = stored.entry, pack(number)
    is_linkable = stored.body is not None and entry.kind in MEMORIES
    rows = {ID + entry.id: value + pack(entry.home or 0) if is_linkable else value}
    if entry.key is not None:
        rows[MARK + entry.key] = value
    for mark in stored.marks:
        rows[MARK + mark] = value
    return rows


def event_rows(numbers: list[bytes], entries: list[NodeEntry], marks: list[bytes | None]) -> dict[bytes, bytes]:
    """`node_rows` of many memories, each with a key, one other mark or neither. `numbers` are packed."""
    rows = {ID + entry.id: number + pack(entry.home or 0) for number, entry in zip(numbers, entries, strict=True)}
    marked = zip(numbers, entries, marks, strict=True)
    return rows | {MARK + own: number for number, entry, mark in marked if (own := entry.key or mark)}


def listed_node_rows(number: int, stored: Stored) -> Iterator[ListedRow]:
    for mark in stored.groups:
        yield GROUP + mark, pack(number), b""
    entry = stored.entry
    if isinstance(entry, FactEntry) and entry.at is not None:
        place, value = pack_time(entry.at) + pack(number), encode((entry.valid_to, entry.value, stored.value_key))
        yield STARTS + pack(entry.timeline), place, value
        if entry.valid_to is not None:
            yield INTERVALS + pack(entry.timeline), bytes([length_class(entry.valid_to - entry.at)]) + place, value


def edge_keys(edges: list[EdgeEntry], tx: int) -> list[bytes]:
    """The keys of `change_rows`, for many edges."""
    key = _EDGE_KEY.pack
    outgoing = [key(OUTGOING, edge.source, edge.type, edge.target, tx) for edge in edges]
    return outgoing + [key(INCOMING, edge.target, edge.type, edge.source, tx) for edge in edges]


def change_rows(change: Change, tx: int, timeline: int | None) -> Iterator[ListedRow]:
    """`timeline` is that of the fact that an `EndEntry` ends."""
    if isinstance(change, EdgeEntry):
        linked = b"\1" if change.linked else b"\0"
        yield OUTGOING + pack(change.source), THREE_NUMBERS.pack(change.type, change.target, tx), linked
        yield INCOMING + pack(change.target), THREE_NUMBERS.pack(change.type, change.source, tx), linked
    elif isinstance(change, EndEntry):
        if timeline is not None:
            suffix = FOUR_NUMBERS.pack(change.at + TIME_BIAS, change.node, change.by or 0, tx)
            yield ENDS + pack(timeline), suffix, bytes([not change.withdrawn])
        if change.by is None:
            yield RETIRED + pack(change.node), pack_time(change.at) + pack(tx), change.offset_s.to_bytes(4, signed=True)
    elif isinstance(change, RetractEntry):
        yield RETRACTED, pack(change.node), b""
    elif isinstance(change, EraseEntry) and change.cause:
        yield CAUSE, pack(change.node), bytes([change.cause])
    elif isinstance(change, TaskEntry):
        progress = None if change.progress is Progress.DONE else bytes([change.progress])
        yield TASKS + bytes([change.task]), pack(change.node), progress
        if change.dropped:
            yield DROPPED + bytes([change.task]), pack(change.node) + pack(tx), pack(change.dropped)
