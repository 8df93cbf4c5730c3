"""Rules for dates given by the calendar: in digits, or by an English month, season or year."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta

from worlddb.text.dates.days import Days, Lean, months, occurrence, one_day
from worlddb.text.dates.rules import DIGITS, Phrase, any_of, numbered, words_rule

_MONTHS = numbered("""january/jan february/feb march/mar april/apr may june/jun july/jul august/aug september/sept/sep
    october/oct november/nov december/dec""")
# The first month of each, north of the equator.
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_ORDINALS = numbered("""first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth""")
_STEPS = {"last": -1, "this": 0, "next": 1}
_LEANS = {"last": Lean.LAST, "this past": Lean.LAST, "next": Lean.NEXT, "this coming": Lean.NEXT}
_THIRDS = numbered("early/beginning/start mid/middle late/end", 0)

_MONTH = f"(?P<month>{any_of(_MONTHS)})"
_DAY = "(?P<day>[0-3]?[0-9])(?P<suffix>st|nd|rd|th)?"
_UNTIL = "(?: ?- ?| to | through | until )(?P<until>[0-3]?[0-9])(?:st|nd|rd|th)?(?![0-9:]| ?[ap]m)"
_YEAR = r"(?:\.?(?:, ?| of | |-)(?:(?P<year>[12][0-9]{3})(?![0-9]|s\b)|(?P<step>last|this|next) year))?"
_PART = (
    "(?:(?P<third>early|mid|late)(?: |-)|(?P<edge>beginning|start|middle|end) of "
    "|(?P<nth>first|second|third|fourth|last|1st|2nd|3rd|4th) (?P<piece>weekend|week|half|day) (?:of|in) )?"
)
_WHICH = "(?:(?P<which>last|this past|this coming|this|next) )?"

_UNITS = """people children men feet percent ms kg km mb gb kb px ft lb mg ml rpm hz mhz usd eur gbp yen x token word
    page mile step character calorie dollar euro pound metre meter second minute hour day week month year item point
    user row line byte pixel time unit piece file record"""
_QUANTITY = re.compile(rf"[.,:][0-9]|%|\+|[ -]?(?:{any_of(_UNITS.split())})s?\b")
_PLURAL = re.compile(r" (?!(?:as|was|is|has|his|its|this|plus|thanks|\w*ss)\b)[a-z]+s\b")
_CLAUSE_GOES_ON = re.compile(r"\s*(?:[^\w\s-]|$)|\s+(?:i|we|he|she|they|it|the|and|but|when|(?:to|until) (?:19|20))")
_LEADS_MONTH = re.compile(r"\b(?:in|since|during|until|till|through|throughout|by|before|after|around|month of)\s$")
_LEADS_MONTH_OR_NAME = re.compile(r"\b(?:from|for|of|to|between|and)\s$")
_ALSO_NAMES = ("april", "may", "june", "august", "march")
_LEADS_SEASON = re.compile(r"\b(?:in|during|over|since)\s(?:the\s)?$")
_LEADS_PLAN = re.compile(r"\b(?:for|until|till|by|to)\s(?:the\s)?$")
_LEADS_ORDER = re.compile(r"\b(?:the|my|your|his|her|our|their|its)\s$")
_LEADS_VERSION = re.compile(r"(?:\b(?:version|release|build)\s|[0-9][.-]|[$€£#])$")
_NUMBER_GOES_ON = re.compile("[.-][0-9]")
_POSSESSIVE = re.compile(r"'s\b")


def _iso(phrase: Phrase) -> Days | None:
    if phrase.precedes(_NUMBER_GOES_ON):
        return None
    day, _ = one_day(int(phrase.group("year")), int(phrase.group("month")), int(phrase.group("day")))
    if phrase.group("zone"):
        # An instant falls on one day of the speaker's calendar, whatever zone it is written in.
        time = datetime.fromisoformat(phrase.match[0].upper())
        day = (time - (time.utcoffset() or timedelta()) + timedelta(seconds=phrase.offset_s)).toordinal()
    return day, day


def _iso_month(phrase: Phrase) -> Days | None:
    year, month = int(phrase.group("year")), int(phrase.group("month"))
    # "2010-11" may be a school year.
    if month == year % 100 + 1 or phrase.follows(_LEADS_VERSION) or phrase.precedes(_NUMBER_GOES_ON):
        return None
    return months(year, month)


def _year_last(phrase: Phrase) -> Days | None:
    first, second = int(phrase.group("first")), int(phrase.group("second"))
    if (first != second and max(first, second) <= 12) or phrase.follows(_LEADS_VERSION):
        return None
    if phrase.precedes(_NUMBER_GOES_ON) or (phrase.group("mark") == "." and first <= 12):
        return None
    return one_day(int(phrase.group("year")), min(first, second), max(first, second))


def _day_of_month(phrase: Phrase) -> Days | None:
    name, written = phrase.group("month"), phrase.group("day")
    if not phrase.group("year"):
        if not phrase.group("suffix") and written.isdigit() and phrase.precedes(_QUANTITY):
            return None
        is_verb = name in ("may", "march", "mar") and not phrase.is_capitalised("month")
        is_ordinal_after = phrase.group("suffix") and phrase.match.start("day") > phrase.match.start("month")
        if is_verb and not (phrase.group("of") or is_ordinal_after):
            return None
    month, day = _MONTHS[name], _ORDINALS.get(written) or int(written)
    until = max(day, int(phrase.group("until") or 0))
    return _in_its_year(phrase, lambda year: (one_day(year, month, day)[0], one_day(year, month, until)[0]))


def _month(phrase: Phrase) -> Days | None:
    name, which = phrase.group("month"), phrase.group("which")
    if phrase.group("year"):
        if phrase.precedes(_QUANTITY):
            return None
    elif not phrase.group("step"):
        has_part = any(map(phrase.group, ("third", "edge", "nth")))
        led = phrase.follows(_LEADS_MONTH)
        if name in ("may", "march") and not phrase.is_capitalised("month"):
            led = not which and not has_part and phrase.match.string.endswith(" in ", 0, phrase.match.start())
            if not (led or phrase.group("edge") or phrase.group("nth") or phrase.group("third") == "mid"):
                return None
        is_only_a_month = len(name) > 4 or name == "july"
        led = led or (is_only_a_month and name not in _ALSO_NAMES and phrase.follows(_LEADS_MONTH_OR_NAME))
        if not (led or which or has_part) or phrase.precedes(_POSSESSIVE):
            return None
    return _in_its_year(phrase, lambda year: _part(phrase, months(year, _MONTHS[name])))


def _season(phrase: Phrase) -> Days | None:
    month, year = _SEASONS[phrase.group("season")], phrase.group("year")
    if not (year or phrase.group("step")):
        if phrase.group("which"):
            if phrase.follows(_LEADS_ORDER):
                return None
        # With no tense, "in the summer" is any summer.
        elif not phrase.follows(_LEADS_SEASON) or phrase.lean() is not Lean.PAST:
            return None
    elif month == 12:
        # The winter of a year may be the one that begins it or the one that ends it.
        return _in_its_year(phrase, lambda year: months(year, 0, 15))
    return _in_its_year(phrase, lambda year: _part(phrase, months(year, month, 3)))


def _year(phrase: Phrase) -> Days | None:
    if phrase.precedes(_QUANTITY) or phrase.precedes(_PLURAL):
        return None
    if phrase.group("weak") and not phrase.precedes(_CLAUSE_GOES_ON):
        return None
    if not any(map(phrase.group, ("lead", "weak", "third", "edge", "nth"))):
        return None
    year = int(phrase.group("year"))
    if quarter := phrase.group("quarter"):
        return months(year, 3 * int(quarter) - 2, 3)
    return _part(phrase, months(year, 1, 120 if phrase.group("decade") else 12))


def _part_of_this(phrase: Phrase) -> Days | None:
    today, step = phrase.today(), _STEPS[phrase.group("step")]
    whole = (
        months(today.year + step, 1, 12) if phrase.group("unit") == "year" else months(today.year, today.month + step)
    )
    return _part(phrase, whole)


def _in_its_year(phrase: Phrase, in_year: Callable[[int], Days]) -> Days:
    if year := phrase.group("year"):
        return in_year(int(year))
    today, which = phrase.today(), phrase.group("which")
    if step := phrase.group("step"):
        return in_year(today.year + _STEPS[step])
    lean = _LEANS.get(which) or phrase.lean()
    if lean is Lean.PAST and phrase.follows(_LEADS_PLAN):
        lean = Lean.NEAREST
    return occurrence(today, lean, lambda step: in_year(today.year + step))


def _part(phrase: Phrase, whole: Days) -> Days:
    """Narrow a month, season or year to the part of it that the phrase names, if any."""
    first, last = whole
    length = last - first + 1
    if third := phrase.group("third") or phrase.group("edge"):
        start = first + length * _THIRDS[third] // 3
        return start, last if _THIRDS[third] == 2 else start + length // 3
    nth, piece = phrase.group("nth"), phrase.group("piece")
    if not nth:
        return whole
    size = {"day": 1, "half": (length + 1) // 2}.get(piece, 7)
    start = last - size + 1 if nth == "last" else first + size * ((_ORDINALS.get(nth) or int(nth[0])) - 1)
    if piece == "weekend":
        saturday = start + (6 - start) % 7
        return saturday, saturday + 1
    return start, min(last, start + size - 1)


RULES = [
    words_rule([DIGITS], "(?<!-)(?P<year>(?:19|20)[0-9]{2})-(?P<month>0[1-9]|1[0-2])", _iso_month),
    words_rule(
        [DIGITS],
        "(?P<year>[0-9]{4})(?P<mark>[-/])(?P<month>[01]?[0-9])(?P=mark)(?P<day>[0-3]?[0-9])"
        r"(?:t[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?(?P<zone>z|[+-][0-9]{2}(?::?[0-9]{2})?)?)?",
        _iso,
    ),
    words_rule(
        [DIGITS],
        "(?P<first>[0-3]?[0-9])(?P<mark>[-/.])(?P<second>[0-3]?[0-9])(?P=mark)(?P<year>(?:19|20)[0-9]{2})",
        _year_last,
    ),
    words_rule(
        [DIGITS],
        "(?:(?P<lead>in(?: the year| the)?|since|during|throughout|as of|circa|q(?P<quarter>[1-4])(?: of)?) "
        f"|(?P<weak>from|until|till|by|before|after|around) )?{_PART}"
        "(?<![0-9])(?P<year>(?:1[5-9]|20)[0-9]{2})(?P<decade>(?<=0)'?s)?",
        _year,
    ),
    words_rule(_MONTHS, rf"{_MONTH}\.? (?:the )?{_DAY}(?:{_UNTIL})?{_YEAR}", _day_of_month),
    words_rule(_MONTHS, f"(?<![0-9][.:,]){_DAY}(?:{_UNTIL})?(?: (?P<of>of )?|-){_MONTH}{_YEAR}", _day_of_month),
    words_rule(
        _MONTHS, f"(?<!twenty.)(?<!thirty.)(?P<day>{any_of(_ORDINALS)}) (?P<of>of) {_MONTH}{_YEAR}", _day_of_month
    ),
    words_rule(_MONTHS, f"{_PART}{_WHICH}{_MONTH}{_YEAR}", _month),
    words_rule(_SEASONS, f"{_PART}{_WHICH}(?P<season>{any_of(_SEASONS)}){_YEAR}", _season),
    words_rule(["month", "year"], f"{_PART[:-1]}(?P<step>last|this|next) (?P<unit>month|year)", _part_of_this),
]
