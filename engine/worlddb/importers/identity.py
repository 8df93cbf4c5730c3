"""Gives each event of a file an identity, so that importing the file again adds nothing."""

import sqlite3

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from worlddb.importers.records import Record
from worlddb.requests import Event
from worlddb_ledger.errors import Rejected

_encode = msgspec.msgpack.Encoder(order="sorted").encode


class Identities:
    """Remembers digests of a file's events, in a temporary table that moves to disk as it grows."""

    def __init__(self) -> None:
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

    def identify(self, record: Record) -> list[Event]:
        """Return the record's events, less those that repeat an earlier key with the same content."""
        events = []
        for event in record.events:
            content = _content_digest(event)
            if event.key is not None:
                if self._is_new(event, content, record.place):
                    events.append(event)
            elif event.at is not None:
                events.append(replace(event, occurrence=self._count(content)))
            else:
                events.append(replace(event, key=f"import-{content.hex()}-{self._count(content)}"))
        return events

    def _is_new(self, event: Event, content: bytes, place: str) -> bool:
        name = _digest([event.key, event.part[0]])
        if self._table.execute("INSERT OR IGNORE INTO keyed VALUES (?, ?, ?)", (name, content, place)).rowcount:
            return True
        first, first_place = self._table.execute("SELECT content, place FROM keyed WHERE name = ?", (name,)).fetchone()
        if first != content:
            raise Rejected(
                f"{place}: The key {event.key!r} was used for other content at {first_place.lower()}. "
                "Give each message a key of its own."
            )
        return False

    def _count(self, content: bytes) -> int:
        if self._table.execute("INSERT OR IGNORE INTO unkeyed VALUES (?, 0)", (content,)).rowcount:
            return 0
        self._table.execute("UPDATE unkeyed SET count = count + 1 WHERE content = ?", (content,))
        count: int = self._table.execute("SELECT count FROM unkeyed WHERE content = ?", (content,)).fetchone()[0]
        return count


def _content_digest(event: Event) -> bytes:
    """Stored keys are made from this. If it changes, a file imported before is imported twice."""
    at = event.at and tuple(event.at)
    return _digest([event.text, event.type, event.speaker, event.role, at, event.session, event.metadata, event.part])


def _digest(value: object) -> bytes:
    return blake3(_encode(value)).digest(12)
