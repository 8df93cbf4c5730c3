"""Reads what an English question says of time: the period that it asks about, and the order that it wants."""

import re
from typing import Literal, NamedTuple

from worlddb.text.dates import DateRange, date_ranges
from worlddb_ledger import BEGINNING, Moment

MINUTE_US = 60_000_000
DAY_US = 1440 * MINUTE_US

_CLOCK = r"(?:\d{1,2}:\d\d(?::\d\d)?(?:\s*[ap]\.?m\b\.?)?|\d{1,2}\s*[ap]\.?m\b\.?|noon|midday|midnight)"
_CLOCKS = re.compile(
    rf"\b(?:(?:between|from)\s+(?P<first>{_CLOCK}|\d{{1,2}})\s*(?:and|to|until|till|-|–)\s*(?P<last>{_CLOCK})"
    rf"|(?P<word>since|after|before|until|at|around)\s+(?P<only>{_CLOCK}))"
)
_LATELY = re.compile(r"\b(?:last|past)\s+(?:(\d{1,4})\s+)?(hour|minute)s?\b")
_BETWEEN = re.compile(r"\b(?:between|from)\s+(.{1,40}?)\s+(?:and|to|until|till|through)\s+")
# "The week before 9 June" is one date.
_BOUND = re.compile(
    r"(?<!day )(?<!week )(?<!weekend )(?<!month )(?<!night )(?<!year )\b(since|after|before|until|prior to)\s+"
)
_DAY_NUMBER = re.compile(r"\b\d{1,2}(?:st|nd|rd|th)?\b")
# Not "the battery lasts", nor "my last name". Beside a verb the word only orders. Beside a noun it is also a term.
_ORDER = re.compile(
    r"(?:\b(?P<of_noun>the|my|our|your|his|her|their|\w+['’]s) "
    r"|\b(?:i|we|you|he|she|it|they|(?:did|was|were) (?:\w+ ){0,3}\w+) )"
    r"(?P<word>(?:first|earliest|last|latest|newest|most recent(?:ly)?)\b(?: time\b)?)"
    r"(?! (?:name|aid|floor|language)\b)"
)
_PAST = re.compile(
    r"\b(?:did|was|were|had|used to|previous(?:ly)?|former(?:ly)?|originally|ever|ago|before"
    r"|(?:my|our) old|(?:what|who) \w+ed)\b"
)
_CUES = re.compile(
    r"\d|\b(?:between|from|since|after|before|until|prior|first|last|past|latest|newest|earliest|recent|noon|mid)"
)
# Beside a period, these say nothing of what is sought.
_IDLE = re.compile(
    r"\b(?:happen(?:ed|ing|s)?|go(?:ing)? on|went on|(?:get|got|been) up to"
    r"|(?:talk|chat|speak)(?:ed|ted)? about|discuss(?:ed)?)\b"
)
_RELATIVE = re.compile(
    r"\b(?:last|next|past|ago|(?:yester|to)day|tonight|tomorrow|morning|afternoon|evening|night|(?:day|week|weekend|month|year)s?)\b"
)


class Timing(NamedTuple):
    # The question, less the words that only say when.
    rest: str = ""
    # From its start up to its end.
    period: tuple[int, int] | None = None
    # Whether it was stated as a range, and not as one date.
    is_range: bool = False
    # Whether it is a time of day with no date. It then lies on the day of asking.
    is_daily: bool = False
    order: Literal["first", "last"] | None = None
    is_past: bool = False
    # For "before the move": which side of something is meant, and the words for that thing.
    beside: tuple[Literal["before", "after"], str] | None = None


def read_timing(text: str, asked_at: Moment) -> tuple[Timing, list[DateRange]]:
    """Also return the dates that the question names. A range that has a start is one date."""
    lowered = text.lower() if len(text.lower()) == len(text) else text
    dates, is_past = date_ranges(text, asked_at), bool(_PAST.search(lowered))
    if not dates and not _CUES.search(lowered):
        return Timing(text, is_past=is_past), dates
    days, span = _range_of_days(text, lowered, asked_at, is_past)
    is_range, is_daily = days is not None, False
    spans = [each.span for each in dates] + ([span] if is_range else [])
    if days is None and dates:
        days = min(each.start_us for each in dates), max(each.end_us for each in dates)
    masked = _blanked(lowered, spans)
    if lately := _LATELY.search(lowered):
        length_us = int(lately[1] or 1) * MINUTE_US * (60 if lately[2] == "hour" else 1)
        days, is_range, span = (asked_at.us - length_us, asked_at.us + 1), True, lately.span()
    elif (clocks := _CLOCKS.search(lowered)) and (days is None or days[1] - days[0] == DAY_US):
        offset_us = asked_at.offset_s * 1_000_000
        midnight = days[0] if days else asked_at.us - (asked_at.us + offset_us) % DAY_US
        if times := _times_of_day(clocks):
            is_daily, days, is_range, span = (
                days is None,
                (midnight + times[0], midnight + times[1]),
                True,
                clocks.span(),
            )
    masked = _blanked(masked, [span] if is_range else [])
    idle = [found.span() for each in spans for found in _RELATIVE.finditer(lowered, *each)]
    idle += [found.span() for found in _IDLE.finditer(masked)] if days else []
    order = None if "how long" in masked else _ORDER.search(masked)
    idle += [
        each for each in (span if is_range else None, order and not order["of_noun"] and order.span("word")) if each
    ]
    if is_range and days and days[0] > BEGINNING:
        first_day, last_day = (_ordinal(time, asked_at) for time in (days[0], days[1] - 1))
        dates = [DateRange(*days, first_day, last_day, span)]
    bound = None if is_range else _BOUND.search(masked)
    timing = Timing(
        _blanked(text, idle),
        days,
        is_range,
        is_daily,
        order and ("first" if order["word"].startswith(("first", "earl")) else "last"),
        is_past,
        bound and ("after" if bound[1] in ("since", "after") else "before", text[bound.end() :]),
    )
    return timing, dates


def _range_of_days(
    text: str, lowered: str, asked_at: Moment, is_past: bool
) -> tuple[tuple[int, int] | None, tuple[int, int]]:
    """Return the period that "between", "since" or "before" gives a date, and where the text says so."""
    for found in _BETWEEN.finditer(lowered):
        if last := _date_at(text[found.end() :], asked_at, is_past):
            wording, opening = text[found.end() :][: last.span[1]], text[slice(*found.span(1))]
            if _DAY_NUMBER.fullmatch(opening.removeprefix("the ")):
                # "Between 3 and 5 March" names the month once.
                opening = _DAY_NUMBER.sub(opening.removeprefix("the "), wording, 1)
            anchors = (asked_at, Moment(last.end_us - 1, asked_at.offset_s))
            firsts = [each for at in anchors if (each := _date_at(opening, at, True)) and each.start_us < last.end_us]
            if firsts:
                return (firsts[0].start_us, last.end_us), (found.start(), found.end() + last.span[1])
    for found in _BOUND.finditer(lowered):
        if days := _date_at(text[found.end() :], asked_at, is_past or found[1] == "since"):
            span = found.start(), found.end() + days.span[1]
            if found[1] not in ("since", "after"):
                return (BEGINNING, days.end_us if found[1] == "until" else days.start_us), span
            start = days.start_us if found[1] == "since" else days.end_us
            if start <= asked_at.us:
                return (start, asked_at.us + 1), span
    return None, (0, 0)


def _date_at(text: str, anchor: Moment, is_past: bool) -> DateRange | None:
    """The date that the text begins with. A bare month or weekday is read as one only after a preposition."""
    for preposition in ("in ", "on "):
        lead = ("it was " if is_past else "") + preposition
        found = date_ranges(f"{lead}{text[:80]}.", anchor)
        if found and found[0].span[0] <= len(lead) + 4 * text.startswith("the "):
            return found[0]._replace(span=(0, found[0].span[1] - len(lead)))
    return None


def _times_of_day(clocks: re.Match[str]) -> tuple[int, int] | None:
    """From midnight. A range takes in the minute that ends it."""
    if clocks["only"]:
        if (time := _time_of_day(clocks["only"])) is None:
            return None
        if clocks["word"] in ("at", "around"):
            return time - 30 * MINUTE_US, time + 30 * MINUTE_US
        return (time, DAY_US) if clocks["word"] in ("since", "after") else (0, time or DAY_US)
    first, last = _time_of_day(clocks["first"]), _time_of_day(clocks["last"])
    if first is None or last is None:
        return None
    # "Between 2 and 4 pm" says "pm" once.
    if "p" in clocks["last"] and "m" not in clocks["first"] and first + DAY_US // 2 < last:
        first += DAY_US // 2
    return first, last + MINUTE_US + DAY_US * (last < first)


def _time_of_day(clock: str) -> int | None:
    hour, minute = (
        [*map(int, re.findall(r"\d+", clock)), 0][:2] if clock[0].isdigit() else (12 * ("night" not in clock), 0)
    )
    if hour > 24 or minute > 59:
        return None
    if clock[0].isdigit() and "m" in clock:
        hour = hour % 12 + 12 * ("p" in clock)
    return (60 * hour + minute) * MINUTE_US


def _ordinal(time_us: int, anchor: Moment) -> int:
    return Moment(time_us, anchor.offset_s).to_datetime().toordinal()


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    for start, end in spans:
        text = text[:start] + " " * len(text[start:end]) + text[end:]
    return text
