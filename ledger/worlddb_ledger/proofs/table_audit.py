"""Derives the lookup tables again from the log and the nodes, to find the rows that differ and to put them right."""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.entries import Cause, EraseEntry, NodeEntry
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Stored, Tip
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state import tables
from worlddb_ledger.system.progress import OnProgress, no_progress

_NOT_DERIVED = (tables.WORLD_HASHES, *tables.OF_THE_CHECKPOINT)
_BATCH_ROWS = 4096

# None stands for no row.
_Change = tuple[bytes, bytes | None]


class Difference(NamedTuple):
    key: bytes
    found: bytes | None
    wanted: bytes | None

    def describe(self) -> str:
        fault = "is missing" if self.found is None else "should not exist" if self.wanted is None else "is wrong"
        return f"Row {self.key[1:65].hex()} of the lookup table {self.key[:1].decode('latin-1')!a} {fault}."


def find_differences(reader: Reader, progress: OnProgress) -> Iterator[Difference]:
    """The ledger must not change meanwhile, and its log and nodes must be sound."""
    tip = reader.last_tip()
    try:
        # With no name, SQLite spills to files that are unlinked at once: a sort in bounded memory that leaves nothing.
        with closing(sqlite3.connect("")) as scratch:
            scratch.execute("CREATE TABLE derived (key, value)")
            changes = derive_rows(reader, Tip(), tip.tx, progress)
            total = scratch.executemany("INSERT INTO derived VALUES (?, ?)", changes).rowcount
            latest = scratch.execute("SELECT key, 1, value, max(rowid) FROM derived GROUP BY key ORDER BY key")
            wanted = iter(latest.fetchone, None)
            found = ((k, 0, v) for k, v in reader.source.scan(Family.TABLES) if not k.startswith(_NOT_DERIVED))
            for done, (key, rows) in enumerate(groupby(heapq.merge(found, wanted), itemgetter(0))):
                if not done % _BATCH_ROWS:
                    progress("table rows", min(done, total), total)
                sides = {row[1]: row[2] for row in rows}
                if sides.get(0) != sides.get(1):
                    yield Difference(key, sides.get(0), sides.get(1))
            progress("table rows", total, total)
    except sqlite3.OperationalError as error:
        raise Unavailable(f"The lookup tables could not be sorted ({error}). Free some space in TMPDIR.") from error


def repair_tables(ledger: Ledger, earlier: Reader) -> None:
    """Put right what differs in the snapshot `earlier`. Only wrong rows change, so any prefix of the work is safe."""
    reached = start = earlier.last_tip()
    # Rows that commits have written or deleted since the snapshot, which are right as they are.
    newer: set[bytes] = set()

    def apply(draft: Draft) -> None:
        nonlocal reached
        newer.update(key for key, _ in derive_rows(draft, reached, draft.previous.tx, no_progress))
        for commit in draft.commits(reached.tx, draft.previous.tx):
            for entry in commit.decode_entries():
                if isinstance(entry, EraseEntry) and entry.node < start.node_count:
                    newer.update(_keys_erased(entry.node, earlier.node(entry.node)))
        reached = draft.previous
        draft.overlay.put_rows({key: wanted for key, _, wanted in batch if key not in newer})

    differences = find_differences(earlier, no_progress)
    while batch := list(islice(differences, _BATCH_ROWS)):
        ledger.maintain(apply)


def derive_rows(reader: Reader, after: Tip, until: int, progress: OnProgress) -> Iterator[_Change]:
    """The changes that the commits make to the tables, in order, given the nodes as they are now."""
    horizon, unreported = reader.horizon().tx, 0
    for commit in reader.commits(after.tx, until):
        numbers = iter(reader.numbers_in(commit))
        for entry in commit.decode_entries():
            if isinstance(entry, NodeEntry):
                stored = reader.node(number := next(numbers))
                yield from tables.node_rows(number, stored).items()
                yield from _joined(tables.listed_node_rows(number, stored))
            else:
                yield from _joined(tables.change_rows(entry, commit.tx, reader.timeline_ended_by(entry)))
            if commit.tx <= horizon and isinstance(entry, EraseEntry) and entry.cause is Cause.WHOLE_WORLD:
                key = reader.node(entry.node).entry.key
                yield from [(tables.MARK + key, None)] if key else ()
        if (unreported := unreported + len(commit.entries)) >= _BATCH_ROWS or commit.tx == until:
            unreported = 0
            progress("tables", commit.tx, until)


def _keys_erased(number: int, stored: Stored) -> list[bytes]:
    listed = _joined(tables.listed_node_rows(number, stored))
    return [*tables.node_rows(number, stored), *(key for key, _ in listed)]


def _joined(rows: Iterable[tables.ListedRow]) -> Iterator[_Change]:
    return ((prefix + suffix, value) for prefix, suffix, value in rows)
