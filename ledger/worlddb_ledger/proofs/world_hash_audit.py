"""Checks the saved state of the world hashes by making it again from the log."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import zip_longest

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.proofs.affected_worlds import MERGED
from worlddb_ledger.proofs.world_hashes import STAMP, stamped_tx
from worlddb_ledger.proofs.world_trees import WorldTrees
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state.tables import PRUNED_HASHES, WORLD_HASHES, unpack
from worlddb_ledger.system.progress import OnProgress

_STEP = "world hashes"
_PROGRESS_COMMITS = 256


class _Scratch:
    """Rows in SQLite's temporary database, which moves to a file as it outgrows a few megabytes."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._run("CREATE TABLE rows (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")

    def get(self, key: bytes) -> bytes | None:
        return next((value for (value,) in self._run("SELECT value FROM rows WHERE key = ?", (key,))), None)

    def put(self, key: bytes, value: bytes | None) -> None:
        self._run("REPLACE INTO rows VALUES (?, ?)", (key, value))

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._run("SELECT key, value FROM rows WHERE value IS NOT NULL ORDER BY key")


def find_hash_problem(reader: Reader, progress: OnProgress) -> str | None:
    """`reader` must be a snapshot."""
    if (stamp := reader.source.get(Family.TABLES, WORLD_HASHES + STAMP)) is None:
        return None
    # Rows from before the horizon are not used, and the next save replaces them.
    if unpack(stamp[:8]) < (horizon := reader.horizon().tx):
        return None
    if not (tx := stamped_tx(reader, stamp, reader.last_tip().tx)):
        return "The saved world hashes are not of this log."
    try:
        with closing(sqlite3.connect("")) as database:
            expected = _Scratch(database)
            for row in reader.source.scan(Family.TABLES, PRUNED_HASHES):
                expected.put(*row)
            trees = WorldTrees(reader, expected, horizon)
            while trees.tx < tx:
                if trees.tx % _PROGRESS_COMMITS == 0:
                    progress(_STEP, trees.tx, tx)
                trees.advance()
            progress(_STEP, tx, tx)
            expected.put(STAMP, stamp)
            sides = (_unforgotten(reader, rows) for rows in (expected, reader.source.scan(Family.TABLES, WORLD_HASHES)))
            for ours, theirs in zip_longest(*sides):
                if ours != theirs:
                    key = min(row[0] for row in (ours, theirs) if row)
                    return f"The saved world hashes differ from what the log gives, first at row {key.hex()}."
    except sqlite3.OperationalError as error:
        raise Unavailable(f"Cannot write a temporary file: {error}. Check TMPDIR and its free space.") from error
    return None


def _unforgotten(reader: Reader, rows: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    """An entity's merges may have been saved just after it was forgotten."""
    pruned = reader.checkpoint()
    return (row for row in rows if not (row[0].startswith(MERGED) and pruned.has_forgotten(unpack(row[0][1:]))))
