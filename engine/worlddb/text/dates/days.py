"""Calendar arithmetic on ranges of days. A day that does not exist raises ValueError or OverflowError."""

from collections.abc import Callable
from datetime import date
from enum import Enum

# The first and the last day, as proleptic ordinals.
Days = tuple[int, int]

EPOCH_DAY = date(1970, 1, 1).toordinal()
_UNIT_DAYS = {"day": 1, "week": 7, "weekend": 7, "fortnight": 14}
_UNIT_MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120}
# "Three weeks ago" is seldom 21 days to the day.
_SLACK_DAYS = {
    "day": 0,
    "week": 3,
    "weekend": 3,
    "fortnight": 4,
    "month": 15,
    "quarter": 45,
    "year": 183,
    "decade": 730,
}


class Lean(Enum):
    """Which occurrence is meant of something that recurs."""

    PAST = "past"
    FUTURE = "future"
    NEAREST = "nearest"
    LAST = "last"
    NEXT = "next"


def one_day(year: int, month: int, day: int) -> Days:
    ordinal = date(year, month, day).toordinal()
    return ordinal, ordinal


def months(year: int, month: int, count: int = 1) -> Days:
    """Return `count` whole months. `month` may run past either end of the year."""
    first_year, first_month = divmod(year * 12 + month - 1, 12)
    last_year, last_month = divmod(year * 12 + month + count - 2, 12)
    last = (
        date(last_year, 12, 31).toordinal() if last_month == 11 else date(last_year, last_month + 2, 1).toordinal() - 1
    )
    return date(first_year, first_month + 1, 1).toordinal(), last


def period(today: date, unit: str, step: int) -> Days:
    """Return the calendar day, week (from Monday), weekend, month, quarter or year that is `step` from today's."""
    if unit in _UNIT_MONTHS:
        count = _UNIT_MONTHS[unit]
        return months(today.year, today.month - (today.month - 1) % count + step * count, count)
    if unit == "day":
        return today.toordinal() + step, today.toordinal() + step
    monday = today.toordinal() - today.weekday() + 7 * step
    return monday + (5 if unit == "weekend" else 0), monday + 6


def shifted(today: date, unit: str, count: float) -> int:
    """Return the day that is `count` units from today."""
    if unit in _UNIT_DAYS:
        return today.toordinal() + round(count * _UNIT_DAYS[unit])
    whole, part = divmod(count * _UNIT_MONTHS[unit], 1)
    first, last = months(today.year, today.month + int(whole))
    return min(first + today.day - 1, last) + round(part * 30)


def about(today: date, unit: str, earliest: float, latest: float) -> Days:
    """Return the days from about `earliest` to about `latest` units from today."""
    if unit == "weekend":
        return period(today, unit, int(earliest))[0], period(today, unit, int(latest))[1]
    return shifted(today, unit, earliest) - _SLACK_DAYS[unit], shifted(today, unit, latest) + _SLACK_DAYS[unit]


def occurrence(today: date, lean: Lean, nth: Callable[[int], Days]) -> Days:
    """Choose among `nth(0)`, which is this year's or this week's, and those before and after it."""
    now = today.toordinal()
    # 29 February can be eight years away.
    for reach in (2, 8):
        found = []
        for step in range(-reach, reach + 1):
            try:
                first, last = nth(step)
            except ValueError:
                continue
            allowed = {Lean.PAST: first <= now, Lean.FUTURE: last >= now, Lean.LAST: last < now, Lean.NEXT: first > now}
            if allowed.get(lean, True):
                found.append((max(first - now, now - last), (first, last)))
        if found:
            return min(found)[1]
    raise ValueError("no such day")


def weekday(today: date, number: int, lean: Lean) -> Days:
    """Return an occurrence of a weekday, where Monday is 0."""
    day = today.toordinal() - today.weekday() + number
    return occurrence(today, lean, lambda step: (day + 7 * step, day + 7 * step))
