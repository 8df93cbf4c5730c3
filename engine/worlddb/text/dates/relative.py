"""Rules for English dates that count from the day on which they are said."""

import re

from worlddb.text.dates.days import Days, Lean, about, period, shifted, weekday
from worlddb.text.dates.rules import Phrase, any_of, numbered, words_rule

_DAY_WORDS = {
    "day before yesterday": (-2, -2),
    "night before last": (-2, -2),
    "yesterday": (-1, -1),
    "last night": (-1, -1),
    "today": (0, 0),
    "tonight": (0, 0),
    "this morning": (0, 0),
    "this afternoon": (0, 0),
    "this evening": (0, 0),
    "tomorrow": (1, 1),
    "day after tomorrow": (2, 2),
    "the other day": (-10, -1),
    "the other night": (-10, -1),
    "the other week": (-28, -5),
}
_WEEKDAYS = numbered("monday/mon tuesday/tues/tue wednesday/wed thursday/thurs/thu friday/fri saturday sunday", 0)
_NUMBERS = numbered("""one/a/an two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen""") | {
    name: 10 * tens for name, tens in numbered("twenty thirty forty fifty sixty seventy eighty ninety", 2).items()
}
_VAGUE = {"couple": (2, 3), "few": (2, 5), "several": (3, 8), "some": (2, 8), "half": (0.5, 0.5)}
_HOURS = {"minute": 1 / 60, "hour": 1}
_STEPS = {"last": -1, "this past": -1, "this": 0, "next": 1, "this coming": 1}
_UNITS = ["day", "night", "week", "weekend", "fortnight", "month", "quarter", "year", "decade", *_HOURS]
_UNIT_CUES = [unit + ending for unit in _UNITS for ending in ("", "s")]

_NUMBER = rf"[0-9]{{1,3}}(?:\.[0-9])?|(?:{any_of(_NUMBERS)})(?:(?<=ty)(?:-| )(?:{any_of(list(_NUMBERS)[:11])}))?"
_COUNT = (
    f"(?:(?:a )?(?P<vague>{any_of(_VAGUE)})(?: of| an?)?"
    f"|(?<![0-9][.,])(?P<count>{_NUMBER})(?:(?: or | to |-)(?P<most>{_NUMBER}))?(?P<half> and a half)?)"
)
_UNIT = f"(?P<unit>{any_of(_UNITS)})s?(?P<half_more> and a half)?"
_WHICH = f"(?P<which>{any_of(_STEPS)})"
_WEEKDAY = f"(?P<weekday>{any_of(_WEEKDAYS)})"

# "My last year" and "the next week" count from something else than today.
_LEADS_ORDER = re.compile(r"\b(?:the|my|your|his|her|our|their|its|every|each)\s$")
_OF = re.compile(r"\sof\b")
_LEADS_HABIT = re.compile(r"\b(?:every|each|any|a|other|black|good|cyber|easter)\s$")
_LEADS_WEEKDAY = re.compile(r"\b(?:on|since|until|till|by|for|from|before|after)\s$")
_LEADS_TASK = re.compile(r"\b(?:it|them|this|that)\s$")
_LEADS_RATE = re.compile(r"\b(?:times?|once|twice|hours|days|minutes|first|all)\s$")
_DATE_FOLLOWS = re.compile(
    r",?\s(?:the\s)?(?:[0-9]{1,2}(?:st|nd|rd|th)?\s(?:of\s)?)?"
    r"(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\.?(?:\s[0-9]|,|$)|,?\s[0-9]{4}-"
)


def _day_word(phrase: Phrase) -> Days | None:
    words = " ".join(phrase.match[0].split())
    if words == "last night" and phrase.follows(_LEADS_ORDER):
        return None
    today = phrase.today().toordinal()
    return today + _DAY_WORDS[words][0], today + _DAY_WORDS[words][1]


def _period(phrase: Phrase) -> Days | None:
    which, unit = " ".join(phrase.group("which").split()), phrase.group("unit")
    if phrase.follows(_LEADS_ORDER) or (which != "this" and phrase.precedes(_OF)):
        return None
    today, step = phrase.today(), _STEPS[which]
    if phrase.group("further"):
        step *= 2
    elif unit == "weekend" and today.weekday() < 5:
        if which == "this coming":
            step = 0
        elif which == "this" and phrase.lean() is Lean.PAST:
            step = -1
    elif which == "this past" and unit != "weekend":
        return shifted(today, unit, -1), today.toordinal()
    first, last = period(today, unit, step)
    # On a weekday, people use "next weekend" both for the one that is coming and for the one after.
    if (which, unit, step) == ("next", "weekend", 1) and today.weekday() < 5:
        first -= 7
    if phrase.group("earlier") and step == 0:
        return (first, today.toordinal()) if phrase.group("earlier") == "earlier" else (today.toordinal(), last)
    return first, last


def _over_the_weekend(phrase: Phrase) -> Days | None:
    today, lean = phrase.today(), phrase.lean()
    if lean is Lean.NEAREST or phrase.precedes(_OF):
        return None
    return period(today, "weekend", -1 if lean is Lean.PAST and today.weekday() < 5 else 0)


def _weekday(phrase: Phrase) -> Days | None:
    name, which = phrase.group("weekday"), " ".join(phrase.group("which").split())
    if phrase.follows(_LEADS_HABIT) or phrase.follows(_LEADS_ORDER) or phrase.precedes(_DATE_FOLLOWS):
        return None
    if week := phrase.group("week") or phrase.group("week_first"):
        day = period(phrase.today(), "week", _STEPS[week])[0] + _WEEKDAYS[name]
        return day, day
    if not which and not (name.endswith("day") and phrase.follows(_LEADS_WEEKDAY)):
        return None
    step = _STEPS.get(which, 0)
    lean = Lean.LAST if step < 0 else Lean.NEXT if step else phrase.lean()
    if lean is Lean.NEAREST:
        lean = Lean.FUTURE if which else Lean.PAST
    return weekday(phrase.today(), _WEEKDAYS[name], lean)


def _ago(phrase: Phrase) -> Days:
    fewest, most = _count(phrase)
    return _counted(phrase, -most, -fewest)


def _from_now(phrase: Phrase) -> Days:
    return _counted(phrase, *_count(phrase))


def _in(phrase: Phrase) -> Days | None:
    # "I read it in two days" and "twice in a week" tell how long, not when.
    lean = phrase.lean()
    if lean is Lean.PAST or phrase.follows(_LEADS_RATE) or phrase.precedes(_OF):
        return None
    if lean is not Lean.FUTURE and (phrase.group("unit") in _HOURS or phrase.group("count") in ("a", "one")):
        return None
    return None if lean is not Lean.FUTURE and phrase.follows(_LEADS_TASK) else _from_now(phrase)


def _rolling(phrase: Phrase) -> Days | None:
    """Read "the past month" or "the next three days", which end or start today."""
    forward = phrase.group("way") in ("next", "coming")
    counted = phrase.group("count") or phrase.group("vague")
    plural = phrase.match[0].endswith("s")
    if phrase.precedes(_OF):
        return None
    if not (counted or phrase.group("lead")) and phrase.group("way") in ("last", "next"):
        return None
    most = _count(phrase)[1] if counted else 4 if plural else 1
    today, unit, count = phrase.today(), _unit(phrase), most if forward else -most
    other = phrase.today(count * _HOURS[unit]).toordinal() if unit in _HOURS else shifted(today, unit, count)
    if unit == "weekend" and not counted:
        return period(today, unit, 0 if forward else -1)
    return min(other, today.toordinal()), max(other, today.toordinal())


def _counted(phrase: Phrase, earliest: float, latest: float) -> Days:
    unit = _unit(phrase)
    if unit in _HOURS:
        return phrase.today(earliest * _HOURS[unit]).toordinal(), phrase.today(latest * _HOURS[unit]).toordinal()
    return about(phrase.today(), unit, earliest, latest)


def _unit(phrase: Phrase) -> str:
    return "day" if phrase.group("unit") == "night" else phrase.group("unit")


def _count(phrase: Phrase) -> tuple[float, float]:
    if vague := phrase.group("vague"):
        return _VAGUE[vague]
    half = 0.5 if phrase.group("half") or phrase.group("half_more") else 0
    counts = [_number(written) + half for written in (phrase.group("count"), phrase.group("most")) if written]
    return min(counts), max(counts)


def _number(written: str) -> float:
    return float(written) if written[0].isdigit() else sum(_NUMBERS[word] for word in written.replace("-", " ").split())


_PERIODS = ["week", "weekend", "month", "quarter", "year"]
_PERIOD = f"(?P<unit>{any_of(_PERIODS)})"

RULES = [
    words_rule(
        [words.split()[-1] for words in _DAY_WORDS if words != "night before last"], any_of(_DAY_WORDS), _day_word
    ),
    words_rule(_PERIODS, f"(?:(?P<earlier>earlier|later) )?{_WHICH} {_PERIOD}", _period),
    words_rule(
        _PERIODS,
        f"the {_PERIOD} (?P<further>before(?= last)|after(?= next)) {_WHICH}(?! (?:{any_of(_PERIODS)}))",
        _period,
    ),
    words_rule(["weekend"], "(?:over|at|on|during) the weekend", _over_the_weekend),
    words_rule(
        _WEEKDAYS,
        f"(?:(?P<week_first>last|this|next) week,? (?:on )?|{_WHICH} )?{_WEEKDAY}"
        "(?: (?:of )?(?P<week>last|this|next) week)?",
        _weekday,
    ),
    words_rule(["ago", "back"], f"{_COUNT} {_UNIT} (?:or so )?(?:ago|back(?! to))", _ago),
    words_rule(["now", "today"], f"(?:in )?{_COUNT} {_UNIT} from (?:now|today)", _from_now),
    words_rule(_UNIT_CUES, f"in (?:about |around |just )?{_COUNT} {_UNIT}(?!-)", _in),
    words_rule(
        ["past", "last", "next", "coming"],
        "(?:(?P<lead>in|over|for|during|within|throughout) the |the |these )?"
        f"(?P<way>past|last|next|coming) (?:{_COUNT} )?{_UNIT}",
        _rolling,
    ),
]
