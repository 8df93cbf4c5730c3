"""Reads what an English question says of time: the period that it asks about, and the order that it wants."""

import re
from datetime import date
from typing import Literal, NamedTuple

from worlddb.text.dates import DateRange, date_ranges
from worlddb.text.dates.days import EPOCH_DAY
from worlddb.text.words import query_terms
from worlddb_ledger import BEGINNING, DAY_US, FOREVER, Moment

_MINUTE_US = 60_000_000

_CLOCK = r"(?:\d{1,2}:\d\d(?::\d\d)?(?:\s*[ap]\.?m\b\.?)?|\d{1,2}\s*[ap]\.?m\b\.?|noon|midday|midnight)"
_CLOCKS = re.compile(
    rf"\b(?:(?:between|from)\s+(?P<first>{_CLOCK}|\d{{1,2}})\s*(?:and|to|until|till|-|–)\s*(?P<last>{_CLOCK})"
    rf"|(?P<word>since|after|before|until|at|around)\s+(?P<only>{_CLOCK}))"
)
_COUNTS = {"a": 1, "an": 1, "one": 1, "two": 2, "couple of": 2, "three": 3, "few": 4, "four": 4, "five": 5, "six": 6}
_COUNTS |= {"ten": 10, "twelve": 12, "fifteen": 15, "twenty": 20, "thirty": 30}
_LATELY = re.compile(
    r"\b(?:in|within|over|for|during|from)\s+the\s+(?:last|past)\s+"
    rf"(?:(?P<count>\d{{1,4}}|{'|'.join(_COUNTS)})\s+|(?P<half>half(?: an)?[ -]))?(?P<unit>hour|minute)s?\b"
)
_BETWEEN = re.compile(r"\b(?:between|from)\s+(.{1,40}?)\s+(?:and|to|until|till|through)\s+")
# "The week before 9 June" is one date.
_BOUND = re.compile(
    r"(?<!day )(?<!week )(?<!weekend )(?<!month )(?<!night )(?<!year )\b(since|after|before|until|prior to)\s+"
)
_DAY_NUMBER = re.compile(r"\b\d{1,2}(?:st|nd|rd|th)?\b")
# Not "the battery lasts", nor "my last name".
_ORDER = re.compile(
    r"(?:\b(?:the|my|our|your|his|her|their|\w+['’]s) "
    r"|\b(?:i|we|you|he|she|it|they|(?:did|was|were) (?:\w+ ){0,3}\w+) )"
    r"(?P<word>(?:first|earliest|last|latest|newest|most recent(?:ly)?)\b(?: time\b)?)"
    r"(?! (?:name|aid|floor|language|minute)\b)"
)
# What someone "did say" may still hold.
_PAST = re.compile(
    r"\b(?:did(?! \w+ (?:say|tell|mention)\b)|was|were|(?<!have )had|used to|previous(?:ly)?|former(?:ly)?|originally"
    r"|ever|ago|(?:my|our) old|(?:what|who) \w+ed)\b"
)
_PRESENT = re.compile(r"\b(?:do|does|is|are|am|can|could|should|shall|will|would|must|need|what['’]s|where['’]s)\b")
# What is so for a while, and not what happens at one moment.
_STATE = re.compile(r"\b(?:was|were|been|live[ds]?|living|work(?:ed)?|own(?:ed)?|stay(?:ed)?|did \w+ have)\b")
_CUES = re.compile(
    r"\d|\b(?:between|from|since|after|before|until|prior|first|last|past|latest|newest|earliest|recent|noon|mid)"
)
# Beside a period, these say nothing of what is sought.
_IDLE = re.compile(
    r"\b(?:happen(?:ed|ing|s)?|go(?:ing)? on|went on|(?:get|got|been) up to"
    r"|(?:talk|chat|speak)(?:ed|ted)? about|discuss(?:ed)?)\b"
)
_RELATIVE = re.compile(
    r"\b(?:last|next|past|ago|(?:yester|to)day|tonight|tomorrow|morning|afternoon|evening|night"
    r"|(?:minute|hour|day|week|weekend|month|year)s?)\b"
)


class Timing(NamedTuple):
    # From its start up to its end. A question in the present tense has one only if it asks about nothing else.
    period: tuple[int, int] | None = None
    # Whether it was stated as a range, and not as one date.
    is_range: bool = False
    # Whether it is a time of day with no date. It then lies on the day of asking.
    is_daily: bool = False
    order: Literal["first", "last"] | None = None
    is_past: bool = False
    asks: Literal["state", "event"] = "event"
    # For "before the move": which side of something is meant, and the terms for that thing.
    beside: tuple[Literal["before", "after"], frozenset[str]] | None = None
    # The terms that only say when; and those of them that a memory may quote, as in "at 3pm" or "in 2019".
    idle: frozenset[str] = frozenset()
    quoted: frozenset[str] = frozenset()
    # The dates as they are named: "2024" for "before 2024".
    named: tuple[DateRange, ...] = ()


def read_timing(text: str, asked_at: Moment) -> tuple[Timing, list[DateRange]]:
    """Also return the dates that the question asks about. A range is one of them."""
    lowered = _lowered(text)
    dates, is_past = date_ranges(text, asked_at), bool(_PAST.search(lowered))
    if not dates and not _CUES.search(lowered):
        return Timing(is_past=is_past), dates
    timing, spans = _read_period(text, lowered, dates, asked_at, is_past)
    masked = _blanked(lowered, spans)
    order, bound = None if "how long" in masked else _ORDER.search(masked), _BOUND.search(masked)
    idle = [
        *spans,
        *(found.span() for found in _IDLE.finditer(masked) if spans),
        *([order.span("word")] if order else []),
    ]
    topic = set(query_terms(_blanked(text, idle), may_be_empty=True))
    event = frozenset(query_terms(_blanked(text, idle)[bound.end() :], may_be_empty=True) if bound else ())
    when = " ".join(_RELATIVE.sub(" ", lowered[start:end]) for start, end in spans)
    if topic and not is_past and _PRESENT.search(lowered):
        # "Do I take my pill at 8am?" asks what is said of a time, and not what was said at it.
        timing = Timing()
    elif timing.period and spans and (timing.is_range or timing.period[1] - timing.period[0] < DAY_US):
        start, end = timing.period
        timing = timing._replace(named=tuple(dates))
        dates = [DateRange(start, end, _ordinal(start, asked_at), _ordinal(end - 1, asked_at), spans[-1])]
    timing = timing._replace(
        order=order and ("first" if order["word"].startswith(("first", "earl")) else "last"),
        is_past=is_past,
        asks="state" if _STATE.search(masked) else "event",
        beside=("after" if bound[1] in ("since", "after") else "before", event) if bound and event else None,
        idle=frozenset(query_terms(text)) - topic,
        quoted=frozenset(query_terms(when, may_be_empty=True)) - topic,
    )
    return timing, dates


def split_period(text: str, asked_at: Moment) -> tuple[tuple[int, int] | None, str]:
    """Return the period that a question names, whatever its tense, and the question without the words for that."""
    lowered = _lowered(text)
    timing, spans = _read_period(text, lowered, date_ranges(text, asked_at), asked_at, bool(_PAST.search(lowered)))
    return timing.period, _blanked(text, [*spans, *(found.span() for found in _IDLE.finditer(lowered) if spans)])


def _lowered(text: str) -> str:
    """Of the same length, so that spans hold."""
    return text.replace("İ", "I").lower()


def _read_period(
    text: str, lowered: str, dates: list[DateRange], asked_at: Moment, is_past: bool
) -> tuple[Timing, list[tuple[int, int]]]:
    """Also return where the text names it."""
    days, span = _range_of_days(text, lowered, asked_at, is_past)
    spans, is_range = [each.span for each in dates] + ([span] if days else []), days is not None
    if days is None and dates:
        days = min(each.start_us for each in dates), max(each.end_us for each in dates)
    if lately := _LATELY.search(lowered):
        count = 0.5 if lately["half"] else _COUNTS.get(lately["count"]) or int(lately["count"] or 1)
        length_us = int(count * _MINUTE_US * (60 if lately["unit"] == "hour" else 1))
        return Timing((asked_at.us - length_us, asked_at.us + 1), True), [*spans, lately.span()]
    clocks = _CLOCKS.search(lowered) if days is None or days[1] - days[0] == DAY_US else None
    if clocks is None or (times := _times_of_day(clocks)) is None:
        return Timing(days, is_range), spans
    midnight = days[0] if days else asked_at.us - (asked_at.us + asked_at.offset_s * 1_000_000) % DAY_US
    start, spans = midnight + times[0], [*spans, clocks.span()]
    if clocks["word"] == "since":
        return Timing((start - DAY_US * (start > asked_at.us), asked_at.us + 1), True), spans
    return Timing((start, midnight + times[1]), clocks["word"] not in ("at", "around"), days is None), spans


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
            if found[1] == "after":
                return (days.end_us, FOREVER), span
            if days.start_us <= asked_at.us:
                return (days.start_us, asked_at.us + 1), span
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
            return time - 30 * _MINUTE_US, time + 30 * _MINUTE_US
        return (time, DAY_US) if clocks["word"] in ("since", "after") else (0, time or DAY_US)
    first, last = _time_of_day(clocks["first"]), _time_of_day(clocks["last"])
    if first is None or last is None:
        return None
    # "Between 2 and 4 pm" says "pm" once.
    if "p" in clocks["last"] and "m" not in clocks["first"] and first + DAY_US // 2 < last:
        first += DAY_US // 2
    return first, last + _MINUTE_US + DAY_US * (last < first)


def _time_of_day(clock: str) -> int | None:
    hour, minute = (
        [*map(int, re.findall(r"\d+", clock)), 0][:2] if clock[0].isdigit() else (12 * ("night" not in clock), 0)
    )
    if hour > 24 or minute > 59:
        return None
    if clock[0].isdigit() and "m" in clock:
        hour = hour % 12 + 12 * ("p" in clock)
    return (60 * hour + minute) * _MINUTE_US


def _ordinal(time_us: int, anchor: Moment) -> int:
    return min(max(EPOCH_DAY + (time_us + anchor.offset_s * 1_000_000) // DAY_US, 1), date.max.toordinal())


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    for start, end in spans:
        text = text[:start] + " " * len(text[start:end]) + text[end:]
    return text
