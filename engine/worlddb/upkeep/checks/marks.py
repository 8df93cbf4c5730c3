"""Recomputes the marks, groups and value key that a node is found by. Neither its id nor the log covers them."""

from collections.abc import Iterator
from functools import lru_cache

from worlddb.text.names import fold_name
from worlddb_ledger import Content, FactEntry, Kind, Reader, StoreCorrupt, Stored, Value, entity_in, make_mark, pack

# A mark's purpose and its data.
_Source = tuple[bytes, bytes]


class MarkCheck:
    """Written from docs/format.md and not with the writers' code, so that the two are held to each other."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._salt = lru_cache(4096)(self._read_salt)

    def __call__(self, stored: Stored, content: Content) -> Iterator[str]:
        entry = stored.entry
        if not self._has_its_value_key(stored, content):
            yield "has a value key that is not its value's."
        salt = b"" if entry.home is None else self._salt(entry.home)
        # A world that is damaged has been named already.
        if salt is None:
            return
        marks = [make_mark(salt, *source) for source in _marks(stored, content)]
        # A fingerprint's mark holds the occurrence of the event in its file, which is kept nowhere else.
        has_fingerprint = entry.kind in (Kind.EVENT, Kind.SUMMARY) and content.at is not None and entry.key is None
        if stored.marks[has_fingerprint:] != marks:
            yield "has marks that its content does not give."
        groups = [make_mark(salt, *source) for source in _groups(stored, content)]
        # The resolver's blocks follow a name's groups. They only propose, and depend on the model of the day.
        has_blocks = entry.kind in (Kind.ENTITY, Kind.ALIAS)
        if (stored.groups[: len(groups)] if has_blocks else stored.groups) != groups:
            yield "is filed under groups that its content does not give."

    def _has_its_value_key(self, stored: Stored, content: Content) -> bool:
        if not isinstance(stored.entry, FactEntry) or content.value is None:
            return stored.value_key is None
        value = Value(*content.value)
        if value.form != "entity":
            return stored.value_key == value.key()
        number = entity_in(stored.value_key)
        return number is not None and self._reader.node(number).entry.id.hex() == value.data

    def _read_salt(self, home: int) -> bytes | None:
        try:
            place = self._reader.node(home)
            if place.entry.kind is Kind.SESSION:
                place = self._reader.node(place.entry.home or 0)
            place.json()
        except StoreCorrupt:
            return None
        return place.nonce


def _marks(stored: Stored, content: Content) -> list[_Source]:
    entry, text = stored.entry, content.text.encode()
    match entry.kind:
        case Kind.WORLD if entry.home is not None:
            return [(b"w", text)]
        case Kind.SESSION:
            return [(b"s", text)]
        case Kind.TIMELINE:
            return [(b"t", pack(entry.about or 0) + text)]
        case Kind.EDGE_TYPE:
            return [(b"E", text)]
        case Kind.PROPOSAL:
            return [(b"p", b"".join(sorted(bytes.fromhex(content.metadata[end]) for end in ("source", "target"))))]
    return []


def _groups(stored: Stored, content: Content) -> list[_Source]:
    entry = stored.entry
    if isinstance(entry, FactEntry):
        return [(b"v", pack(entry.timeline) + (stored.value_key or b""))]
    match entry.kind:
        case Kind.ENTITY:
            return [(b"n", fold_name(content.text).encode())]
        case Kind.ALIAS:
            return [(b"n", fold_name(content.text).encode()), (b"a", pack(entry.about or 0))]
        case Kind.DEFINITION:
            return [(b"d", content.text.encode())]
        case Kind.DOCUMENT:
            return [(b"D", (content.subject or "").encode())]
        case Kind.RETENTION:
            return [(b"r", b"")]
        # An amendment keeps the metadata of the call that it amends, but does not stand in for that call.
        case Kind.EVENT | Kind.SUMMARY if stored.groups:
            calls = content.metadata.get("tool_call_ids")
            calls = calls if isinstance(calls, list) else [calls]
            return [(b"c", f"{content.session or ''}\0{call}".encode()) for call in calls]
    return []
