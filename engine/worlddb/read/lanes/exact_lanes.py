"""The lanes that find nodes by exact signs, not by similarity: entities, typed state and dates."""

import math

from pyroaring import BitMap

from worlddb.index.arrays import to_bitmap
from worlddb.index.mentions import day_tags, month_tags
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question import Question
from worlddb.read.lanes.question_names import referring_to
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.text.dates import DateRange
from worlddb_ledger import DAY_US

# Sets of eligible nodes, each with the score from 0 to 1 that belonging to it adds.
ExactMatches = list[tuple[BitMap, float]]

_DAYS_MAX = 366
_DATES_MAX = 8


def find_exact_matches(authority: Authority, eligible: Eligible, question: Question) -> dict[str, ExactMatches]:
    reading = authority.reading
    stated = [authority.held(timeline).facts for timeline in question.timelines]
    lanes = {
        "entities": [_by_rarity(referring_to(reading, named, eligible.bitmap), eligible) for named in question.named],
        "state": [(facts & eligible.bitmap, 1.0) for facts in stated],
        "dates": [_by_rarity(_on_dates(reading, eligible, days), eligible) for days in question.dates[:_DATES_MAX]],
    }
    return {lane: found for lane, signs in lanes.items() if (found := [sign for sign in signs if sign[0]])}


def _by_rarity(nodes: BitMap, eligible: Eligible) -> tuple[BitMap, float]:
    """A sign that most of the scope shares says little."""
    nodes, total = nodes & eligible.bitmap, len(eligible.bitmap)
    return nodes, math.log(1 + total / max(len(nodes), 1)) / math.log(1 + total)


def _on_dates(reading: Reading, eligible: Eligible, days: DateRange) -> BitMap:
    """The nodes that are dated then or, if undated, were recorded then; and those whose text speaks of then."""
    times = reading.view.columns["starts"].take(eligible.nodes)
    dated = to_bitmap(eligible.nodes[(times >= days.start_us) & (times < days.end_us)])
    # A text names days, and says nothing of part of one.
    if days.last_day - days.first_day > _DAYS_MAX or days.end_us - days.start_us < DAY_US:
        return dated
    return dated | reading.mentioning([*day_tags(days), *month_tags(days)], eligible.bitmap)
