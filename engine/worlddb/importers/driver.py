"""Imports a file of any format: all of it is read and checked before any of it is written.

The checked records wait in a temporary file. So memory stays bounded, and a file that changes meanwhile cannot slip
an unchecked line in.
"""

import os
import pickle
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path as Folder
from typing import IO

from msgspec.structs import replace

from worlddb.importers.formats import read_records
from worlddb.importers.identity import Identities, versioned
from worlddb.importers.records import Changed, Record, Settings, literal_of
from worlddb.importers.reimport.conversations import Conversations
from worlddb.importers.reimport.notes import Notes
from worlddb.importers.sources import needing_room
from worlddb.importers.storing import Destination
from worlddb.importers.vectors import has_vector, sending_vectors
from worlddb.requests import Count, Filter, Path, Run
from worlddb.results import Imported
from worlddb_ledger import Error, InvalidInput, OnProgress, Rejected, no_progress

COMMIT_ITEMS = 1_000
# Embedding takes time in step with the text, so this keeps a commit to seconds.
COMMIT_CHARACTERS = 200_000
_BAD_NAMED = 1_000
_UNREAD_NAMED = 1_000


class Staged:
    """A file that has been read and found valid."""

    def __init__(self, spool: IO[bytes], skip_bad: bool, progress: OnProgress) -> None:
        self._spool, self._skip_bad, self._progress = spool, skip_bad, progress
        self._batch_count = self._size = self._repeats = 0
        self._has_entities = self._is_cut_off = self.has_own_vectors = False
        self._reasons, self._bad = Counter[str](), list[str]()
        self._unread, self._folders = Counter[str](), list[str]()

    def write(self, run: Run, world: Path) -> Imported:
        to, entities = (
            Destination(sending_vectors(run), world),
            Count(Filter(world, type="entity", include_superseded=True)),
        )
        changed = {place for place, batch in enumerate(self._batches()) if not self._passes(to, batch)}
        done, entities_before = 0, run(entities)
        if self._has_entities:
            to.declare(entity for batch in self._batches() for record in batch for entity in record.entities)
        notes, conversations = Notes(to), Conversations(to)
        for place, batch in enumerate(self._batches()):
            try:
                prepared = [conversations.prepare(notes.prepare(record)) for record in batch]
                to.store(self._settled(to, prepared) if place in changed else prepared)
                # What is replaced ends only once its successor is stored, so an interruption loses nothing.
                notes.settle(is_last=place == self._batch_count - 1)
                conversations.settle()
            except Error as error:
                if not done:
                    raise
                raise type(error)(
                    f"{batch[0].place}: {error} The {done:,} items before it are stored; import again for the rest."
                ) from error
            self._progress("storing", done := done + sum(record.size for record in batch), self._size)
        notes.finish(self._folders)
        reasons, duplicates = self._reasons + Counter(erased=to.erased), to.duplicates + self._repeats
        new_entities = run(entities) - entities_before
        return Imported(
            to.added,
            duplicates,
            reasons.total(),
            dict(reasons),
            self._bad,
            new_entities,
            self._is_cut_off,
            to.ended,
            dict(self._unread),
        )

    def _passes(self, to: Destination, batch: list[Record]) -> bool:
        """Whether no key is stored with other content. Raises if one is, and that is a mistake not to be skipped."""
        # A note's paragraphs are yet to get their keys.
        batch = [record for record in batch if record.note is None]
        if to.rejection(batch) is None:
            return True
        for record in () if self._skip_bad else batch:
            if record.changed is Changed.MISTAKE and (error := to.rejection([record])):
                raise Rejected(f"{record.place}: {error}")
        return False

    def _settled(self, to: Destination, batch: list[Record]) -> list[Record]:
        settled = []
        for record in batch:
            if (error := to.rejection([record])) is None:
                settled.append(record)
            elif record.changed is Changed.MISTAKE:
                self._skip(Rejected(f"{record.place}: {error}"))
            elif record.changed is Changed.NEW_VERSION:
                events = [versioned(event) for event in record.events if not to.has_version(event, record.inside)]
                settled.append(replace(record, events=events))
                self._repeats += record.size - len(events)
            else:
                alone = (replace(record, events=[event]) for event in record.events)
                settled += (fresh := [each for each in alone if to.rejection([each]) is None])
                self._repeats += record.size - len(fresh)
        return settled

    def _skip(self, error: Error) -> None:
        if not self._skip_bad:
            raise type(error)(f"{error} Or give --skip-bad to go on past it.")
        self._reasons["bad"] += 1
        if len(self._bad) < _BAD_NAMED:
            self._bad.append(str(error))

    def _read(self, file: IO[bytes] | Folder, settings: Settings) -> None:
        batch: list[Record] = []
        total, count, characters = 0 if isinstance(file, Folder) else file.seek(0, os.SEEK_END), 0, 0
        with closing(Identities()) as identities:
            for record in read_records(file, settings, self._progress):
                size = record.size
                try:
                    if record.problem is not None:
                        raise InvalidInput(f"{record.place}: {record.problem}")
                    identities.identify(record)
                except (InvalidInput, Rejected) as error:
                    self._skip(error)
                    continue
                self._reasons.update(record.skipped)
                self._is_cut_off |= record.is_cut_off
                self._repeats += size - record.size
                for name, times in record.unread.items():
                    self._unread[name if name in self._unread or len(self._unread) < _UNREAD_NAMED else "…"] += times
                record.unread.clear()
                if record.folder is not None:
                    self._folders.append(record.folder)
                if record.size or record.entities or record.note or record.abandoned:
                    batch.append(record)
                    count += record.size + len(record.entities)
                    characters += sum(len(event.text) for event in record.events)
                    characters += sum(len(str(literal_of(fact))) for fact in record.facts)
                if count >= COMMIT_ITEMS or characters >= COMMIT_CHARACTERS:
                    self._keep(batch)
                    if not isinstance(file, Folder):
                        self._progress("checking", file.tell(), total)
                    batch, count, characters = [], 0, 0
        if batch:
            self._keep(batch)
        self._spool.flush()

    def _keep(self, batch: list[Record]) -> None:
        self._size += sum(record.size for record in batch)
        self._batch_count += 1
        self._has_entities |= any(record.entities for record in batch)
        self.has_own_vectors |= any(has_vector(event) for record in batch for event in record.events)
        pickle.dump(batch, self._spool)

    def _batches(self) -> Iterator[list[Record]]:
        # The file has no name, and holds only what this process put there.
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._batch_count))


@contextmanager
def stage(
    file: IO[bytes] | Folder, settings: Settings | None = None, progress: OnProgress | None = None
) -> Iterator[Staged]:
    """Read every record, and raise on the first bad one. No store is needed yet."""
    settings = settings or Settings()
    with ExitStack() as stack:
        with needing_room(sqlite3.OperationalError):
            spool = stack.enter_context(tempfile.TemporaryFile())
            staged = Staged(spool, settings.skip_bad, progress or no_progress)
            staged._read(file, settings)
        yield staged
