"""A commit as the projections take it in: the same from a writer's memory as from the disk."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import NamedTuple

from worlddb_ledger.log.entries import Change, Kind, NodeEntry
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Content, Stored


class Batch(NamedTuple):
    tx: int
    # The numbers of its nodes, and a column for each of what is stored of them and what they say: None once erased.
    numbers: range
    nodes: Iterable[Stored]
    contents: Iterable[Content | None]
    kinds: set[Kind]
    # Its other entries, in order.
    changes: list[Change]


def read_batch(reader: Reader, tx: int, first_node: int) -> Batch:
    """Its columns are read as they are gone through, side by side and once, so a large one takes no room."""
    entries = reader.commit(tx).decode_entries()
    changes = [entry for entry in entries if not isinstance(entry, NodeEntry)]
    numbers = range(first_node, first_node + len(entries) - len(changes))
    kinds = {entry.kind for entry in entries if isinstance(entry, NodeEntry)}
    return Batch(tx, numbers, *read_columns(reader, numbers), kinds, changes)


def read_columns(reader: Reader, numbers: Iterable[int]) -> tuple[Iterator[Stored], Iterator[Content | None]]:
    nodes, again = tee(reader.each_node(numbers))
    return nodes, (None if stored.body is None else stored.content() for stored in again)
