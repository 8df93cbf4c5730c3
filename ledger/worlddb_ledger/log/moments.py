"""Times as the ledger keeps them: microseconds since 1970 in UTC, and the offset that the caller gave."""

from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MINUTE_US = 60_000_000
_FIRST_US, _LAST_US = ((end.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND for end in (datetime.min, datetime.max))
DAY_US = 1440 * _MINUTE_US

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
        """Within a day of the calendar's ends, the offset is one at which the instant still has a date."""
        if not self.offset_s and _FIRST_US <= self.us <= _LAST_US:
            return _EPOCH + _MICROSECOND * self.us
        offset_us = self.offset_s * 1_000_000
        if not _FIRST_US <= self.us + offset_us <= _LAST_US:
            least, most = _FIRST_US - self.us, _LAST_US - self.us
            # Whole minutes where they will do, since RFC 3339 has no finer offsets.
            offset_us = min(max(0, least + -least % _MINUTE_US), most - most % _MINUTE_US)
            if abs(offset_us) >= DAY_US:
                offset_us = min(max(0, least), most)
        local = _EPOCH + _MICROSECOND * (self.us + offset_us)
        return local.replace(tzinfo=timezone(_MICROSECOND * offset_us)) if offset_us else local
