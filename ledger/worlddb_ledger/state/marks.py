"""Every kind of mark: a lookup key that shows no text. docs/format.md gives the same formulas."""

from collections.abc import Iterable

from worlddb_ledger.log.entries import Kind
from worlddb_ledger.log.records import make_mark
from worlddb_ledger.state.tables import pack


class Marks:
    """The marks of one world. Its nonce is their salt, so they mean nothing once it is erased."""

    __slots__ = ("_salt",)

    def __init__(self, salt: bytes) -> None:
        self._salt = salt

    def place(self, kind: Kind, name: str) -> bytes:
        return self._of(b"w" if kind is Kind.WORLD else b"s", name.encode())

    def key(self, key: str, part: int) -> bytes:
        return make_mark(self._salt, b"k", pack(part) + key.encode())

    def fingerprint(self, fingerprint: bytes, occurrence: int) -> bytes:
        return self._of(b"f", fingerprint + pack(occurrence))

    def tool_calls(self, session: str | None, calls: object) -> list[bytes]:
        """`calls` is a value of metadata: None, an id or a list of them."""
        ids = [] if calls is None else calls if isinstance(calls, list) else [calls]
        return [self._of(b"c", f"{session or ''}\0{call}".encode()) for call in ids]

    def timeline(self, subject: int, predicate: str) -> bytes:
        return self._of(b"t", pack(subject) + predicate.encode())

    def value(self, timeline: int, value_key: bytes) -> bytes:
        return self._of(b"v", pack(timeline) + value_key)

    def definition(self, predicate: str) -> bytes:
        return self._of(b"d", predicate.encode())

    def document(self, name: str) -> bytes:
        return self._of(b"D", name.encode())

    def retention(self) -> bytes:
        return self._of(b"r", b"")

    def edge_type(self, name: str) -> bytes:
        return self._of(b"E", name.encode())

    def name(self, folded_name: str) -> bytes:
        return self._of(b"n", folded_name.encode())

    def aliases(self, entity: int) -> bytes:
        return self._of(b"a", pack(entity))

    def proposal(self, ids: Iterable[bytes]) -> bytes:
        return self._of(b"p", b"".join(sorted(ids)))

    def name_block(self, key: str) -> bytes:
        return self._of(b"b", key.encode())

    def vector_block(self, band: bytes) -> bytes:
        return self._of(b"h", band)

    def _of(self, purpose: bytes, data: bytes) -> bytes:
        return make_mark(self._salt, purpose, data)
