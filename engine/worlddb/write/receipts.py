"""Remembers a served write's receipt in its own commit, so that a retry gets that receipt and writes nothing."""

from itertools import islice

import msgspec

from worlddb.results import Receipt
from worlddb_ledger import DAY_US, Draft, Family, Setting, decode, encode

# Each write that leaves a receipt deletes more old ones than that.
_DELETED_AT_ONCE, _DELETING_EVERY = 256, 64
_RECEIPT = msgspec.msgpack.Decoder(Receipt)


def earlier_receipt(draft: Draft, once: bytes) -> Receipt | None:
    """Days are those of the last commit, so a receipt outlasts a pause, and at least a day of further writes."""
    today = _day(draft.previous.recorded_at or 0)
    rows = draft.source.get_many(Family.SETTINGS, [_key(day, once) for day in (today, today - 1)])
    return next((decode(row, _RECEIPT) for row in rows if row is not None), None)


def keep_receipt(draft: Draft, once: bytes, receipt: Receipt) -> None:
    today, settings = _day(draft.recorded_at), draft.changed_settings
    if not draft.tx % _DELETING_EVERY:
        for suffix, _ in islice(draft.settings_under(Setting.RECEIPT), _DELETED_AT_ONCE):
            if Setting.RECEIPT + suffix >= _key(today - 1, b""):
                break
            settings[Setting.RECEIPT + suffix] = None
    settings[_key(today, once)] = encode(receipt)


def _day(time_us: int) -> int:
    return max(time_us // DAY_US, 0) + 1


def _key(day: int, once: bytes) -> bytes:
    return Setting.RECEIPT + day.to_bytes(4) + once
