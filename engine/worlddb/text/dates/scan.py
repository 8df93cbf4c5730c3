"""Screens a text for cue words, tries the rules near each, and keeps the longest readings."""

import re
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from worlddb.text.dates import absolute, other_languages, relative
from worlddb.text.dates.days import EPOCH_DAY, Days
from worlddb.text.dates.rules import DIGITS, Phrase, Rule
from worlddb_ledger import DAY_US, Moment

_LAST_DAY = date.max.toordinal()
# No phrase reaches further than this from its cue.
_REACH = 48

_CUE = re.compile(f"[a-zß-ÿ]+|(?P<{DIGITS}>[0-9]{{4}})|[{other_languages.CUE_CHARACTERS}]")
# Each character gives exactly one, so that spans hold; "İ" alone would lower to two.
_PLAIN = str.maketrans("İ’\xa0\u202f\u3000–０１２３４５６７８９", "i'   -0123456789")
_RULES = [*absolute.RULES, *relative.RULES, *other_languages.RULES]
_RULES_BY_CUE: dict[str, list[Rule]] = {}
for _rule in _RULES:
    for _cue in _rule.cues:
        _RULES_BY_CUE.setdefault(_cue, []).append(_rule)
_CUE_WORDS = frozenset(cue.encode() for cue in _RULES_BY_CUE)
_LETTERS = bytes(byte if chr(byte).islower() else 32 for byte in range(256))
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


class DateRange(NamedTuple):
    """Whole days of the speaker's calendar: as `[start_us, end_us)`, and as inclusive proleptic ordinals."""

    start_us: int
    end_us: int
    first_day: int
    last_day: int
    span: tuple[int, int]


def date_ranges(text: str, anchor: Moment | None) -> list[DateRange]:
    """Return the dates that `text` mentions, in order. With no anchor, only those that state a year, in UTC."""
    if anchor is None and text.isascii() and not _has_four_digits(text.encode()):
        return []
    lowered = (text if text.isascii() else text.translate(_PLAIN)).lower()
    windows = _windows(lowered)
    if not windows:
        return []
    offset_s = anchor.offset_s if anchor else 0
    now_us = anchor.us + offset_s * 1_000_000 + EPOCH_DAY * DAY_US if anchor else None
    readings = [
        reading
        for rule, stretches in windows.items()
        for reading in _readings(rule, stretches, text, lowered, now_us, offset_s)
    ]
    readings.sort(key=lambda reading: (reading[0][0], -reading[0][1]))
    kept: list[tuple[tuple[int, int], Days | None]] = []
    for (start, end), days in readings:
        if not kept or start >= kept[-1][0][1]:
            kept.append(((start, end), days))
        elif end - start > kept[-1][0][1] - kept[-1][0][0]:
            kept[-1] = ((start, end), days)
    return [
        DateRange(_midnight_us(days[0], offset_s), _midnight_us(days[1] + 1, offset_s), *days, span)
        for span, days in kept
        if days and 1 <= days[0] <= days[1] <= _LAST_DAY
    ]


def _windows(lowered: str) -> dict[Rule, list[list[int]]]:
    """Return, for each rule that has a cue in the text, the separate stretches that lie near one."""
    windows: dict[Rule, list[list[int]]] = {}
    if lowered.isascii():
        # Most messages have no cue, and this says so several times faster than the loop does.
        data = lowered.encode()
        if _CUE_WORDS.isdisjoint(data.translate(_LETTERS).split()) and not _has_four_digits(data):
            return windows
    for cue in _CUE.finditer(lowered):
        for rule in _RULES_BY_CUE.get(cue.lastgroup or cue[0], ()):
            start, end = max(0, cue.start() - _REACH), cue.end() + _REACH
            stretches = windows.setdefault(rule, [])
            if stretches and start <= stretches[-1][1]:
                stretches[-1][1] = end
            else:
                stretches.append([start, end])
    return windows


def _has_four_digits(data: bytes) -> bool:
    return data.translate(_ZEROS).find(b"0000") >= 0


def _readings(
    rule: Rule, stretches: list[list[int]], text: str, lowered: str, now_us: int | None, offset_s: int
) -> Iterator[tuple[tuple[int, int], Days | None]]:
    for start, end in stretches:
        for match in rule.pattern.finditer(lowered, start, end):
            # The window may have cut a word short.
            if match.end() == end:
                continue
            try:
                if days := rule.read(Phrase(match, text, now_us, offset_s)):
                    yield match.span(), days
            except (ValueError, OverflowError):
                # No such day. It keeps its span, so that "30 February 2024" is not read as "February 2024".
                yield match.span(), None


def _midnight_us(day: int, offset_s: int) -> int:
    return (day - EPOCH_DAY) * DAY_US - offset_s * 1_000_000
