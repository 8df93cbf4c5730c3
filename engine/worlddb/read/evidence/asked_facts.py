"""The facts that answer a question which names a subject and a predicate."""

import re
from collections.abc import Sequence
from itertools import chain

from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question import Question
from worlddb.read.nodes import load_nodes
from worlddb.read.select.eligible import Eligible
from worlddb.results import Entity, Node
from worlddb.text.dates import DateRange
from worlddb.text.words import terms
from worlddb_ledger import BEGINNING, Period, Timeline

_OF_THE_PAST = re.compile(
    r"\b(?:previous(?:ly)?|former(?:ly)?|used to|in the past)\b"
    r"|\b(?:did|was|were|had|has|have)\b[^.?!]{0,200}\b(?:before|earlier|prior|use to|ever)\b",
    re.IGNORECASE,
)
_PAST_PERIODS = 8


def stated_facts(authority: Authority, eligible: Eligible, question: Question, ended: list[int]) -> list[int]:
    """Those that hold, unless the question names a date, the past, or the value of one of the `ended` candidates."""
    if not question.timelines:
        return []
    words = set(terms(question.text))
    asked = {tuple(timeline.parts) for timeline in question.timelines}
    ended = [node for node in ended if (timeline := authority.timeline_of(node)) and tuple(timeline.parts) in asked]
    facts = [n for n, node in zip(ended, load_nodes(authority, ended), strict=True) if _is_named(node, words)]
    for timeline in question.timelines:
        dated = _on_dates(authority, question, timeline)
        facts += authority.firsts_of(chain(_past(authority, question, timeline)[::-1], *dated), eligible.bitmap)
        facts += [] if dated else authority.firsts_holding(timeline, eligible.bitmap)
    return [fact for fact in dict.fromkeys(facts) if fact in eligible.bitmap]


def conflict_on_dates(authority: Authority, question: Question) -> list[int]:
    """Every side of a conflict within a time that the question asks about, or nothing."""
    singles = (timeline for timeline in question.timelines if timeline.single)
    spans = ([_past(authority, question, each), *_on_dates(authority, question, each)] for each in singles)
    for periods in chain.from_iterable(spans):
        longest = None
        for period in periods:
            if longest is not None and period.start < longest.end:
                return [*authority.cited(longest), *authority.cited(period)]
            longest = period if longest is None or period.end > longest.end else longest
    return []


def _dates(question: Question) -> Sequence[DateRange]:
    """All the periods before a date could be any number, so "before" takes the last few instead."""
    return question.timing.named if question.dates and question.dates[0].start_us == BEGINNING else question.dates


def _on_dates(authority: Authority, question: Question, timeline: Timeline) -> list[list[Period]]:
    dates = _dates(question) if authority.reading.filter.valid_at is None else []
    return [authority.during(timeline, days.start_us, days.end_us) for days in dates]


def _past(authority: Authority, question: Question, timeline: Timeline) -> list[Period]:
    """The last periods that began before now, or before the first date named, if the question looks back."""
    if not _OF_THE_PAST.search(question.text):
        return []
    end = min([authority.reading.time, *(days.start_us for days in _dates(question))])
    return authority.during(timeline, BEGINNING, end)[-_PAST_PERIODS:]


def _is_named(node: Node, words: set[str]) -> bool:
    value = node.fact.value if node.fact else ""
    own = terms(value.name if isinstance(value, Entity) else str(value))
    return bool(own) and words.issuperset(own)
