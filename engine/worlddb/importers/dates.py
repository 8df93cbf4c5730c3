"""Reads times as files spell them, and refuses those that could mean two things."""

import re
from datetime import UTC, datetime, timedelta

from worlddb.importers.records import NeedsOption
from worlddb_ledger import InvalidInput

_ADVICE = "Write it as ISO 8601, such as 2026-06-08 or 2026-06-08T09:00+02:00."
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: n for n, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, len(name))}

_ISO = re.compile(r"\d{4}(?:-\d\d)?|\d{8}(?:T.+)?|\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-][\d:]+)?)?")
# What pandas makes of a column of years with gaps.
_FLOATED_YEAR = re.compile(r"\d{4}\.0")
# Digits that could as well be a year, month, day and hour are refused.
_EPOCH = re.compile(r"(?!(?:19|20)\d{8}(?:\d\d)?$)\d{9,13}(?:\.\d+)?")
_FILLER = re.compile(r"\(?\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b[.)]?|\b(?:at|on|of)\b|(?<=\d)(?:st|nd|rd|th)\b")
_CLOCK = re.compile(
    r"t?(?<!\d)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?:(?P<half>[ap])\.?m\b\.?)?"
    r"\s*(?:z\b|utc|gmt)?\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
)
_SEPARATORS = re.compile(r"[\s,./年月日-]+")


def read_time(value: object, what: str, order: str | None = None) -> object:
    """Return `value` in a form that `add` takes. What is neither text nor a number is left for `add` to refuse."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return value
    text = str(value).strip()
    if _FLOATED_YEAR.fullmatch(text):
        return text[:4]
    if _ISO.fullmatch(text) and isinstance(value, str):
        return text
    shown = f"{what} {text[:80]!r}"
    if _EPOCH.fullmatch(text):
        # As seconds, 10**11 is in the year 5138; as milliseconds, in 1973.
        seconds = float(text) if float(text) < 10**11 else float(text) / 1000
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    if not isinstance(value, str) or text.isdecimal():
        raise InvalidInput(
            f"{shown} is a number, but not a likely count of seconds since 1970. "
            f"In a spreadsheet, format the column as dates. {_ADVICE}"
        )
    if len(text) > 100:
        raise InvalidInput(f"{shown} is not a time. {_ADVICE}")
    text = _FILLER.sub(" ", text.lower())
    clock = _CLOCK.search(text)
    if clock:
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
    return _read_day(text, shown, order) + (_read_clock(clock, shown) if clock else "")


def end_of(spelt: object, time: datetime) -> datetime | None:
    """The first moment after the year, month or day that `read_time` gave, or None if there is none.

    A time of day is that moment itself, but for midnight, which is how spreadsheets write a day.
    """
    length = len(spelt) if isinstance(spelt, str) else 10
    if time.time() != datetime.min.time():
        return time
    try:
        if length > len("2026-06"):
            return time + timedelta(days=1)
        if length == len("2026") or time.month == 12:
            return time.replace(year=time.year + 1, month=1)
        return time.replace(month=time.month + 1)
    except (OverflowError, ValueError):
        return None


def _read_day(text: str, shown: str, order: str | None) -> str:
    words = _SEPARATORS.sub(" ", text).split()
    months = [_MONTH_NUMBERS[word] for word in words if word in _MONTH_NUMBERS]
    years = [word for word in words if word.isdecimal() and len(word) == 4]
    numbers = [int(word) for word in words if word.isdecimal() and len(word) <= 2]
    if len(words) == 2 and len(years) == len(months + numbers) == 1:
        return f"{years[0]}-{(months + numbers)[0]:02}"
    if len(words) != 3 or len(months) > 1 or len(months) + len(years) + len(numbers) != 3 or len(years) > 1:
        raise InvalidInput(f"{shown} is not a time. {_ADVICE}")
    if not years:
        raise InvalidInput(f"{shown} is ambiguous: its year does not have four digits. {_ADVICE}")
    month, day = months + numbers
    if not months and words[0] != years[0]:
        if order is None and month != day and max(month, day) <= 12:
            raise NeedsOption(
                f"{shown} is ambiguous: the day or the month could come first. Give --date-order dmy or mdy."
            )
        month, day = sorted(numbers) if order is None else numbers if order == "mdy" else numbers[::-1]
    return f"{years[0]}-{month:02}-{day:02}"


def _read_clock(clock: re.Match[str], shown: str) -> str:
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise InvalidInput(f"{shown} has the hour {hour} on a 12-hour clock. {_ADVICE}")
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    zone = f"{clock['sign']}{int(clock['zone_hour']):02}:{clock['zone_minute'] or '00'}" if clock["sign"] else ""
    return f"T{hour:02}:{clock['minute']}:{clock['second'] or '00'}{zone}"
