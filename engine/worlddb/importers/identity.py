"""Gives each event and fact of a file an identity, so that importing the file again adds nothing."""

import sqlite3
from collections.abc import Iterator

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from worlddb.importers.records import Changed, Record, literal_of
from worlddb.requests import Claim, Event
from worlddb_ledger import Rejected

_encode = msgspec.msgpack.Encoder(order="sorted").encode


class Identities:
    """Remembers digests of a file's events, in a temporary table that moves to disk as it grows."""

    def __init__(self) -> None:
        self._last_turn: bytes | None = None
        self._table = sqlite3.connect("")
        self._table.executescript(
            """
            PRAGMA cache_size = -65536;
            CREATE TABLE keyed (name BLOB PRIMARY KEY, content BLOB, place TEXT) WITHOUT ROWID;
            CREATE TABLE unkeyed (content BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID;
            """
        )

    def close(self) -> None:
        self._table.close()

    def identify(self, record: Record) -> None:
        """Key what has no key, and drop what repeats an earlier key with the same content."""
        events = []
        self._last_turn = None if record.is_conversation else self._last_turn
        for event in record.events:
            content = content_digest(_essence(event, record))
            if record.note is not None:
                # The key by which an import with no file's name would have stored it. The note gives it its own.
                events.append(replace(event, key=self._made_key(content)))
            elif event.key is not None:
                if self._is_new(event.key, event.part[0], content, record):
                    events.append(event)
            elif event.at is not None:
                events.append(replace(event, occurrence=self._count(content)))
            else:
                # "Yes" is another message in another chat, and only what it answers says so.
                answering = content if not (event.role and self._last_turn) else _digest([self._last_turn, content])
                events.append(replace(event, key=self._made_key(answering)))
            self._last_turn = content if event.role else None
        self._last_turn = None if record.is_conversation else self._last_turn
        record.events = events
        record.facts = list(self._keyed(record.facts, "value", record))
        record.relations = list(self._keyed(record.relations, "entity", record))

    def _keyed(self, facts: list[Claim], kind: str, record: Record) -> Iterator[Claim]:
        for fact in facts:
            # Stored keys are made from this too.
            times = [time and tuple(time) for time in (fact.valid_from, fact.valid_to)]
            content = _digest([kind, fact.subject, fact.predicate, literal_of(fact), *times, fact.metadata])
            if fact.key is None:
                yield replace(fact, key=self._made_key(content))
            elif self._is_new(fact.key, 0, content, record):
                yield fact

    def _made_key(self, content: bytes) -> str:
        return f"import-{content.hex()}-{self._count(content)}"

    def _is_new(self, key: str, part: int, content: bytes, record: Record) -> bool:
        name, place = _digest([record.inside, key, part]), record.place
        if self._table.execute("INSERT OR IGNORE INTO keyed VALUES (?, ?, ?)", (name, content, place)).rowcount:
            return True
        first, first_place = self._table.execute("SELECT content, place FROM keyed WHERE name = ?", (name,)).fetchone()
        if first != content and record.changed is not Changed.SAME_MESSAGE:
            raise Rejected(
                f"{place}: The key {key!r} was used for other content at {first_place[0].lower()}{first_place[1:]}. "
                "Give each a key of its own."
            )
        return False

    def _count(self, content: bytes) -> int:
        if self._table.execute("INSERT OR IGNORE INTO unkeyed VALUES (?, 0)", (content,)).rowcount:
            return 0
        self._table.execute("UPDATE unkeyed SET count = count + 1 WHERE content = ?", (content,))
        count: int = self._table.execute("SELECT count FROM unkeyed WHERE content = ?", (content,)).fetchone()[0]
        return count


def versioned(event: Event) -> Event:
    """The event under a key of its own, since its source's id now names other content."""
    return replace(event, key=f"{event.key}@{content_digest(event).hex()}")


def _essence(event: Event, record: Record) -> Event:
    if not record.incidental:
        return event
    metadata = {name: value for name, value in event.metadata.items() if name not in record.incidental}
    return replace(event, metadata=metadata, at=None if record.note else event.at)


def content_digest(event: Event) -> bytes:
    """Stored keys are made from this. If it changes, a file imported before is imported twice."""
    at = event.at and tuple(event.at)
    return _digest([event.text, event.type, event.speaker, event.role, at, event.session, event.metadata, event.part])


def _digest(value: object) -> bytes:
    return blake3(_encode(value)).digest(12)
