"""The facts that answer a question which names a subject and a predicate."""

import re
from itertools import product

from worlddb.read.authority import Authority
from worlddb.read.nodes import load_nodes
from worlddb.read.question import Question
from worlddb.read.selection import Eligible
from worlddb.results import Entity, Node
from worlddb.text.words import terms
from worlddb_ledger.moments import BEGINNING

_OF_THE_PAST = re.compile(r"\b(?:before|previous(?:ly)?|former(?:ly)?|earlier|prior|used? to|ever|in the past)\b", re.I)
_PAST_PERIODS = 8


def stated_facts(authority: Authority, eligible: Eligible, question: Question, ended: list[int]) -> list[int]:
    """Those that hold, unless the question names a date, the past, or the value of one of the `ended` candidates."""
    if not question.timelines:
        return []
    reading, words = authority.reading, set(terms(question.text))
    asked = {tuple(timeline.parts) for timeline in question.timelines}
    ended = [node for node in ended if (timeline := authority.timeline_of(node)) and tuple(timeline.parts) in asked]
    facts = [n for n, node in zip(ended, load_nodes(reading.store, ended), strict=True) if _is_named(node, words)]
    for timeline in question.timelines:
        periods = authority.holding(timeline)
        if question.dates and reading.filter.valid_at is None:
            periods = [p for days in question.dates for p in authority.during(timeline, days.start_us, days.end_us)]
        elif _OF_THE_PAST.search(question.text):
            periods = [*periods, *authority.during(timeline, BEGINNING, reading.time)[: -_PAST_PERIODS - 1 : -1]]
        facts += (fact for period in periods for fact in authority.facts_of([period])[:1])
    return [fact for fact in dict.fromkeys(facts) if fact in eligible.bitmap]


def conflict_on_dates(authority: Authority, question: Question) -> list[int]:
    """Every side of a conflict within a time that the question names, or nothing."""
    if authority.reading.filter.valid_at is not None:
        return []
    for timeline, days in product(question.timelines, question.dates):
        periods = authority.during(timeline, days.start_us, days.end_us) if timeline.single else []
        longest = None
        for period in periods:
            if longest is not None and period.start < longest.end:
                return authority.facts_of([longest, period])
            longest = period if longest is None or period.end > longest.end else longest
    return []


def _is_named(node: Node, words: set[str]) -> bool:
    value = node.fact.value if node.fact else ""
    own = terms(value.name if isinstance(value, Entity) else str(value))
    return bool(own) and words.issuperset(own)
