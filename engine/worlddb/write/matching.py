"""Decides whether an item is already stored: by its key, or else by its content and date."""

from typing import NamedTuple

from worlddb_ledger.errors import Rejected
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Body, Content, Stored
from worlddb_ledger.worlds import Place


class Marks(NamedTuple):
    """The key's mark stays in the log for ever. The fingerprint's is erased with the body."""

    key: bytes | None
    fingerprint: bytes | None


def marks_of(world: Place, content: Content, body: Body, occurrence: int) -> Marks:
    if content.key is not None:
        return Marks(_key_mark(world, content.key, content.part[0] if content.part else 0), None)
    if content.at is not None:
        return Marks(None, world.mark(b"f", body.fingerprint + occurrence.to_bytes(8)))
    return Marks(None, None)


def find_match(reader: Reader, world: Place, content: Content, body: Body, marks: Marks) -> Stored | None:
    """Raises `Rejected` if the key was used for something else. An erased key matches anything."""
    mark = marks.key or marks.fingerprint
    number = None if mark is None else reader.find(mark)
    if number is None:
        return _erased_first_part(reader, world, content)
    stored = reader.node(number)
    if marks.key and stored.body is not None and stored.fingerprint() != body.fingerprint:
        raise Rejected(
            f"The key {content.key!r} is already used in this world for other content. "
            "Use a new key, or amend the stored node."
        )
    return stored


def _erased_first_part(reader: Reader, world: Place, content: Content) -> Stored | None:
    """An erased key writes nothing, even when it comes back with more items than it had."""
    if content.key is None or not content.part or not content.part[0]:
        return None
    number = reader.find(_key_mark(world, content.key, 0))
    return stored if number is not None and (stored := reader.node(number)).body is None else None


def _key_mark(world: Place, key: str, part: int) -> bytes:
    return world.mark(b"k", part.to_bytes(8) + key.encode())
