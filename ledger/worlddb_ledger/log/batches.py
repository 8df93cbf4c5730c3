"""A commit as the projections take it in: the same from a writer's memory as from the disk."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from typing import NamedTuple

from worlddb_ledger.log.entries import Change, Kind, NodeEntry
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Content, Stored, Tip


class Batch(NamedTuple):
    tx: int
    # The numbers of its nodes, and a column for each of what is stored of them and what they say: None once erased.
    numbers: range
    nodes: Iterable[Stored]
    contents: Iterable[Content | None]
    kinds: set[Kind]
    # Its other entries, in order.
    changes: list[Change]


def read_batches(reader: Reader, after: Tip, until: int, at_hand: Mapping[int, Batch] = {}) -> Iterator[Batch]:
    """Those not `at_hand` are read as they are gone through, a row at a time, so a large one takes no room.

    Each follows on from the last, so a pruned one has the forgotten nodes before it too, as blank stubs.
    """
    first = after.node_count
    for tx in range(after.tx + 1, until + 1) if until == after.tx + 1 else _stops(reader, after.tx, until):
        yield (batch := at_hand.get(tx) or _read_batch(reader, tx, first))
        first = batch.numbers.stop


def _stops(reader: Reader, after: int, until: int) -> Iterator[int]:
    yield from reader.kept(after, until - 1)
    yield from [until] * (until > after)


def _read_batch(reader: Reader, tx: int, first_node: int) -> Batch:
    entries = reader.commit(tx).decode_entries()
    changes = [entry for entry in entries if not isinstance(entry, NodeEntry)]
    end = reader.tip(tx).node_count if tx <= reader.horizon().tx + 1 else first_node + len(entries) - len(changes)
    numbers = range(first_node, max(first_node, end))
    kinds = {entry.kind for entry in entries if isinstance(entry, NodeEntry)}
    return Batch(tx, numbers, *read_columns(reader, numbers), kinds, changes)


def read_columns(reader: Reader, numbers: Iterable[int]) -> tuple[Iterator[Stored], Iterator[Content | None]]:
    nodes, again = tee(reader.each_node(numbers))
    return nodes, (None if stored.body is None else stored.content() for stored in again)
