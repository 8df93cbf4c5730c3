"""Imports a file of any format: all of it is read and checked before any of it is written.

The checked events wait in a temporary file. So a pipe can be imported, memory stays bounded, and a file that changes
meanwhile cannot slip an unchecked line in.
"""

import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, TYPE_CHECKING

import msgspec
from msgspec import Struct

from worlddb.importers.identity import Identities
from worlddb.importers.records import Record
from worlddb.requests import Add, CheckAdd, Event
from worlddb_ledger.errors import Error, Rejected, Unavailable

if TYPE_CHECKING:
    from worlddb import World

COMMIT_EVENTS = 1_000
# Embedding takes time in step with the text, so this keeps a commit to seconds.
COMMIT_CHARACTERS = 200_000

_decode = msgspec.msgpack.Decoder(list[Record]).decode


class Imported(Struct, frozen=True):
    """`duplicates` counts events that were stored already, and `skipped` messages that hold nothing to store."""

    added: int
    duplicates: int
    skipped: int


class Staged:
    """A file that has been read and found valid."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.events = 0
        self._repeats = 0
        self._skipped = 0
        self._spool = spool
        self._sizes: list[int] = []

    def write(self, world: "World", advance: Callable[[int], object] = lambda events: None) -> Imported:
        """Store the events, telling `advance` how many each commit held."""
        for batch in self._batches():
            _check_keys(world, batch)
        done = duplicates = 0
        for batch in self._batches():
            events = _events(batch)
            try:
                duplicates += world._run(Add(world._path, events)).duplicates
            except Error as error:
                if not done:
                    raise
                raise type(error)(
                    f"{batch[0].place}: {error} The {done:,} events before it are stored; import again for the rest."
                ) from error
            done += len(events)
            advance(len(events))
        return Imported(done - duplicates, duplicates + self._repeats, self._skipped)

    def _read(self, records: Iterable[Record]) -> None:
        batch: list[Record] = []
        count = characters = 0
        with closing(Identities()) as identities:
            for record in records:
                events = identities.identify(record)
                self._skipped += record.skipped
                self._repeats += len(record.events) - len(events)
                if events:
                    batch.append(Record(record.place, events))
                    count += len(events)
                    characters += sum(len(event.text) for event in events)
                if count >= COMMIT_EVENTS or characters >= COMMIT_CHARACTERS:
                    self._keep(batch)
                    batch, count, characters = [], 0, 0
        if batch:
            self._keep(batch)
        self._spool.flush()

    def _keep(self, batch: list[Record]) -> None:
        self.events += sum(len(record.events) for record in batch)
        self._sizes.append(self._spool.write(msgspec.msgpack.encode(batch)))

    def _batches(self) -> Iterator[list[Record]]:
        self._spool.seek(0)
        for size in self._sizes:
            yield _decode(self._spool.read(size))


@contextmanager
def stage(records: Iterable[Record]) -> Iterator[Staged]:
    """Read every record, and raise on the first bad one. No store is needed yet."""
    with ExitStack() as stack:
        try:
            staged = Staged(stack.enter_context(tempfile.TemporaryFile()))
            staged._read(records)
        except (OSError, sqlite3.OperationalError) as error:
            raise Unavailable(
                f"The file could not be copied to the temporary folder ({error}). Free some space, or set TMPDIR."
            ) from error
        yield staged


def _events(batch: list[Record]) -> list[Event]:
    return [event for record in batch for event in record.events]


def _check_keys(world: "World", batch: list[Record]) -> None:
    try:
        world._run(CheckAdd(world._path, _events(batch)))
    except Rejected as error:
        if len(batch) == 1:
            raise Rejected(f"{batch[0].place}: {error}") from None
        for record in batch:
            _check_keys(world, [record])
        raise
