"""How far consolidation has read the log."""

import msgspec

from worlddb_ledger import Ledger, Reader, Setting, decode, encode


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """All up to `tx` is digested, but for the roaring bitmap `waiting`, of which some will be ready at `due_us`."""

    tx: int = 0
    waiting: bytes = b""
    due_us: int | None = None


_CURSOR = msgspec.msgpack.Decoder(Cursor)


def read_cursor(reader: Reader) -> Cursor:
    stored = reader.setting(Setting.CONSOLIDATED)
    return Cursor() if stored is None else decode(stored, _CURSOR)


def write_cursor(ledger: Ledger, cursor: Cursor) -> None:
    """Outside the log. It comes after the work, so a crash only has that work looked over again."""
    if cursor != read_cursor(ledger):
        ledger.maintain(lambda draft: draft.set_setting(Setting.CONSOLIDATED, encode(cursor)))
