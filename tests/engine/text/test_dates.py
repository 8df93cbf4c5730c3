"""Dates in text, read against the time at which they were said."""

import random
from datetime import date, datetime

import pytest

from worlddb.text.dates import date_ranges, scan
from worlddb_ledger.log.moments import BEGINNING, FOREVER, Moment


def moment(text):
    return Moment.of(datetime.fromisoformat(text))


FRIDAY = moment("2024-03-01T10:00+01:00")


def read(text, anchor=FRIDAY):
    ranges = [(date.fromordinal(each.first_day), date.fromordinal(each.last_day)) for each in date_ranges(text, anchor)]
    return " ".join(str(first) if first == last else f"{first}..{last}" for first, last in ranges)


ABSOLUTE = {
    "2023-05-08": "2023-05-08",
    "2023/5/8": "2023-05-08",
    "for 2023-05": "2023-05-01..2023-05-31",
    "29 February 2024": "2024-02-29",
    "Monday, Oct. 9th, 2023": "2023-10-09",
    "the third of May, 2021": "2021-05-03",
    "May 3-5, 2021": "2021-05-03..2021-05-05",
    "25/12/2023 or 12/26/2023": "2023-12-25 2023-12-26",
    "May\xa02023": "2023-05-01..2023-05-31",
    "in 2022": "2022-01-01..2022-12-31",
    "in the 1990s": "1990-01-01..1999-12-31",
    "Q2 2023": "2023-04-01..2023-06-30",
    "summer of 2021": "2021-06-01..2021-08-31",
    "the first week of May 2023": "2023-05-01..2023-05-07",
    "the last weekend of May 2023": "2023-05-27..2023-05-28",
    "我在2023年5月8日搬家": "2023-05-08",
    "二〇二三年十二月": "2023-12-01..2023-12-31",
    "２０２３年５月８日に": "2023-05-08",
    "2023년 5월 8일에": "2023-05-08",
    "el 8 de mayo de 2023": "2023-05-08",
    "le 1er août 2023": "2023-08-01",
    "am 8. März 2023": "2023-03-08",
}
RELATIVE = {
    "I sold the kayak yesterday": "2024-02-29",
    "TODAY, tonight and tomorrow": "2024-03-01 2024-03-01 2024-03-02",
    "last\nnight": "2024-02-29",
    "the day before yesterday": "2024-02-28",
    "last Friday": "2024-02-23",
    "next Friday": "2024-03-08",
    "this Sunday": "2024-03-03",
    "Tuesday last week": "2024-02-20",
    "We met on Monday": "2024-02-26",
    "I'll call on Monday": "2024-03-04",
    "last week": "2024-02-19..2024-02-25",
    "the week before last": "2024-02-12..2024-02-18",
    "last weekend": "2024-02-24..2024-02-25",
    "this weekend": "2024-03-02..2024-03-03",
    "I hiked this weekend": "2024-02-24..2024-02-25",
    "last month": "2024-02-01..2024-02-29",
    "the end of last month": "2024-02-20..2024-02-29",
    "next year": "2025-01-01..2025-12-31",
    "last summer": "2023-06-01..2023-08-31",
    "last winter": "2023-12-01..2024-02-29",
    "March 3rd": "2024-03-03",
    "I moved on March 3rd": "2023-03-03",
    "June 5 last year": "2023-06-05",
    "I moved in June": "2023-06-01..2023-06-30",
    "I will move in December": "2024-12-01..2024-12-31",
    "early March": "2024-03-01..2024-03-11",
    "mid-March": "2024-03-11..2024-03-21",
    "late March": "2024-03-21..2024-03-31",
    "three weeks ago": "2024-02-06..2024-02-12",
    "twenty-one days ago": "2024-02-09",
    "a couple of days ago": "2024-02-27..2024-02-28",
    "12 hours ago": "2024-02-29",
    "in two weeks": "2024-03-12..2024-03-18",
    "the past month": "2024-02-01..2024-03-01",
    "in the last 3 days": "2024-02-27..2024-03-01",
    "我昨天卖了船": "2024-02-29",
    "三天前": "2024-02-27",
    "去年の5月": "2023-05-01..2023-05-31",
    "一昨日と来週": "2024-02-28 2024-03-04..2024-03-10",
    "어제 팔았다": "2024-02-29",
    "pasado mañana": "2024-03-03",
    "mañana por la mañana": "2024-03-02",
    "Je l'ai vendu hier": "2024-02-29",
    "il y a trois jours": "2024-02-27",
    "gestern Morgen": "2024-02-29",
    "letzte Woche": "2024-02-19..2024-02-25",
}
NO_DATES = """03/04/2026|version 1.2.2024|v2024.3.1|2000 tokens|in 2000 tokens|in 2000 households|from 2000 to 3000
|you may go|this may help|these 3 may fail|we march 20 miles|May I?|a gift from April|in June's car|the 2010-11 season
|30 February 2024|2023-02-29|2023-13-01|2023年2月30日|0000-01-01|every Monday|on Mondays|my last year|the next week
|the last day of school|I read it in two days|twice in a week|they fall|Ich bin hier|Guten Morgen|以前天气很好"""


@pytest.mark.parametrize(("text", "expected"), ABSOLUTE.items())
def test_absolute_dates_need_no_anchor(text, expected):
    assert read(text) == read(text, None) == expected


@pytest.mark.parametrize(("text", "expected"), RELATIVE.items())
def test_relative_dates_need_one(text, expected):
    assert read(text) == expected
    assert read(text, None) == ""


@pytest.mark.parametrize("text", NO_DATES.replace("\n", "").split("|"))
def test_what_is_no_date_gives_nothing(text):
    assert read(text) == ""


def test_today_is_the_speakers_day():
    tokyo, utc = moment("2026-04-02T00:30+09:00"), moment("2026-04-01T15:30Z")
    assert (read("today", tokyo), read("today", utc)) == ("2026-04-02", "2026-04-01")
    [today] = date_ranges("today", tokyo)
    assert (today.start_us, today.end_us) == (moment("2026-04-02T00:00+09:00").us, moment("2026-04-03T00:00+09:00").us)
    assert read("2026-04-02T00:30+09:00 is 2026-04-01T15:30Z", tokyo) == "2026-04-02 2026-04-02"


def test_a_leap_day_finds_its_year():
    assert read("It was on 29 February", moment("2027-06-01")) == "2024-02-29"


def test_spans_count_the_characters_as_written():
    text = "İİ 😀 ß Last Friday, 昨天"
    assert [text[slice(*each.span)] for each in date_ranges(text, FRIDAY)] == ["Last Friday", "昨天"]


def mixtures(count):
    chance = random.Random(5)
    phrases = [*ABSOLUTE, *RELATIVE, *NO_DATES.split("|"), "9999-12-31", "0001-01-01T00:00+09:00", "999 decades ago"]
    pieces = [*phrases, *" ".join(phrases).split(), "\ud800", "\0", "十十月", "and so on, " * 6]
    return [chance.choice([" ", ". ", ""]).join(chance.choices(pieces, k=12)) for _ in range(count)]


@pytest.mark.parametrize(
    "anchor", [FRIDAY, None, moment("0001-01-01"), moment("9999-12-31T23:00-11:00"), Moment(BEGINNING), Moment(FOREVER)]
)
def test_any_text_gives_ordered_whole_days(anchor):
    for text in mixtures(100):
        end = 0
        for each in date_ranges(text, anchor):
            assert end <= each.span[0] < each.span[1] <= len(text)
            assert date.fromordinal(each.first_day) <= date.fromordinal(each.last_day)
            assert each.end_us - each.start_us == (each.last_day - each.first_day + 1) * 86_400_000_000
            end = each.span[1]


def test_the_screen_loses_nothing(monkeypatch):
    texts = [*ABSOLUTE, *RELATIVE, *(text for text in mixtures(200) if ". " in text)]
    screened = [date_ranges(text, FRIDAY) for text in texts]
    monkeypatch.setattr(scan, "_windows", lambda lowered: {rule: [[0, len(lowered) + 1]] for rule in scan._RULES})
    assert screened == [date_ranges(text, FRIDAY) for text in texts]
