"""Times as the ledger keeps them: microseconds since 1970 in UTC, and the offset that the caller gave."""

from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# Beyond every time that can be written, and within 64 bits.
BEGINNING = -(2**62)
FOREVER = 2**62


class Moment(NamedTuple):
    us: int
    offset_s: int = 0

    @classmethod
    def of(cls, time: datetime) -> "Moment":
        """A time with no zone is read as UTC, whatever the host's zone."""
        offset = time.utcoffset()
        if offset is None:
            return cls((time.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND)
        return cls((time - _EPOCH) // _MICROSECOND, int(offset.total_seconds()))

    def to_datetime(self) -> datetime:
        if not self.offset_s:
            return _EPOCH + _MICROSECOND * self.us
        local = _EPOCH + _MICROSECOND * (self.us + self.offset_s * 1_000_000)
        return local.replace(tzinfo=timezone(timedelta(seconds=self.offset_s)))
