"""`facts`: one fact for each value that holds."""

from collections.abc import Iterator
from itertools import islice

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import Identity
from worlddb.read.facts.repeats import facts_in, in_order
from worlddb.read.facts.timeline_reads import one_subject
from worlddb.read.nodes import load_nodes, locate_cursor
from worlddb.read.select.selection import Reading
from worlddb.requests import ListFacts
from worlddb.results import Page
from worlddb_ledger import Period, Timeline


def list_facts(snapshot: Snapshot, request: ListFacts) -> Page:
    """The cursor is the id of the last fact shown, as in `list`."""
    authority = Authority(reading := Reading(snapshot, request.filter))
    facts = reading.eligible(entities=False).bitmap & authority.facts
    if request.subject is not None:
        facts &= facts_of_subject(authority, one_subject(reading, request.subject) or ())
    last = locate_cursor(reading, request.cursor)
    numbers = list(islice(_holding_after(authority, facts, last or 0), request.limit + 1))
    page = load_nodes(authority, numbers[: request.limit])
    return Page(page, page[-1].id if len(numbers) > request.limit else None)


def facts_of_subject(authority: Authority, subject: Identity) -> BitMap:
    return authority.facts_on(authority.timeline_parts(subject))


def timelines_of(authority: Authority, facts: BitMap) -> Iterator[Timeline]:
    """Each once, beginning with the one that was last written to."""
    waiting = facts.copy()
    while waiting:
        if (timeline := authority.timeline_of(last := waiting.max())) is not None:
            waiting -= authority.facts_on(timeline.parts)
            yield timeline
        waiting.discard(last)


def fact_for(authority: Authority, period: Period, among: BitMap) -> int | None:
    """The fact that stands for a period: the earliest that has not lost its sources."""
    facts = in_order(authority.reading.view, period) if among.intersect(facts_in(period)) else ()
    return next((fact for fact in facts if fact in among and authority.support(fact).is_complete), None)


def _holding_after(authority: Authority, facts: BitMap, last: int) -> Iterator[int]:
    """In the order stored. A timeline's past is passed over in one step, and so are a value's repeats."""
    waiting, chosen, visited = facts.copy(), set[int](), set[tuple[int, ...]]()
    waiting.remove_range(0, last + 1)
    while waiting:
        waiting.remove(fact := waiting.min())
        if fact not in chosen and (timeline := authority.timeline_of(fact)) is not None:
            held = authority.held(timeline)
            if (parts := tuple(timeline.parts)) not in visited:
                visited.add(parts)
                waiting -= authority.facts_on(timeline.parts) - held.facts
            if fact in held:
                chosen.add(first := fact_for(authority, held[fact], facts) or 0)
                waiting -= facts_in(held[fact]) - BitMap([first])
        if fact in chosen:
            yield fact
