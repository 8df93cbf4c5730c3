"""Says whether a node holds and, if it does not, why."""

from itertools import groupby
from operator import attrgetter

from worlddb.read.facts.authority import Authority
from worlddb.results import NodeStatus
from worlddb_ledger import FactEntry, Kind, Link, Stored, could_correct


def status_of(authority: Authority, number: int, stored: Stored) -> NodeStatus:
    reading, entry = authority.reading, stored.entry
    withdrawn, ledger = reading.withdrawn, reading.snapshot.ledger
    if number not in withdrawn.hidden and (entry.kind not in (Kind.FACT, Kind.SUMMARY) or authority.holds(number)):
        return NodeStatus.HOLDS
    successors = ledger.nodes(list(reading.graph.sources(number, Link.SUPERSEDES)))
    if number in withdrawn.retracted:
        is_amended = entry.kind is Kind.FACT and any(could_correct(successor, stored) for successor in successors)
        return NodeStatus.AMENDED if is_amended else NodeStatus.RETRACTED
    if number in withdrawn.amended:
        return NodeStatus.AMENDED
    if entry.kind is Kind.SUMMARY and stored.content().implied:
        return NodeStatus.ENDED
    if isinstance(entry, FactEntry) and stored.start > reading.time:
        return NodeStatus.FUTURE
    if any(successor.start <= reading.time for successor in successors):
        return NodeStatus.SUPERSEDED
    return _fact_status(authority, number, stored, entry) if isinstance(entry, FactEntry) else NodeStatus.RETIRED


def _fact_status(authority: Authority, number: int, stored: Stored, entry: FactEntry) -> NodeStatus:
    """From a few rows, since a timeline may be too long to read for one fact."""
    reading, timeline = authority.reading, authority.timeline_with(entry.timeline)
    until = reading.time if entry.valid_to is None else min(reading.time, entry.valid_to)
    if any(stored.start < at.us <= until for at in reading.snapshot.ledger.retirements(number, reading.known.tx)):
        return NodeStatus.RETIRED
    earlier = timeline.backward(until) if timeline.single and entry.valid_to is None else iter(())
    # All that share the last start count, since their order is only that of arrival.
    start, last = next(groupby(earlier, attrgetter("start")), (stored.start, earlier))
    own = timeline.assertion(number, stored.start, entry.valid_to, (entry.timeline, entry.value), stored.value_key)
    if start > stored.start and (not all(map(own.is_restated_by, last)) or authority.holding(timeline)):
        return NodeStatus.SUPERSEDED
    is_retired = until != entry.valid_to and timeline.has_retirement(stored.start + 1, until)
    return NodeStatus.RETIRED if is_retired else NodeStatus.ENDED
