"""`state` and `history`: what a subject's timeline says."""

from collections import ChainMap
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from msgspec.structs import asdict
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.read.facts.authority import Authority, cited
from worlddb.read.facts.identities import Identity, check_unambiguous, identities_named, identity_of, load_entity
from worlddb.read.facts.repeats import count_of, facts_in
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.select.selection import Reading
from worlddb.requests import GetHistory, GetState
from worlddb.results import Entity, Evidence, FactValue, Period, Reason, State, Status
from worlddb_ledger import FOREVER, Moment, Stored, Value, periods


def state(snapshot: Snapshot, request: GetState) -> State:
    reading = Reading(snapshot, request.filter)
    subjects = subjects_named(reading, request.subject)
    if len(subjects) != 1:
        return _refuse(Reason.AMBIGUOUS_ENTITY if subjects else Reason.NO_EVIDENCE)
    authority = Authority(reading)
    timeline = authority.timeline(subjects[0], request.predicate)
    shows = _shown_by(reading)
    if sides := authority.conflict(timeline, shows):
        sides = list(filter(shows, sides))
        return _refuse(Reason.UNRESOLVED_CONFLICT if sides else Reason.NO_EVIDENCE, as_evidence(authority, sides))
    held: list[tuple[int, FactValue, list[int]]] = []
    support = cache(authority.support)
    for period in (holding := authority.holding(timeline)):
        if supported := authority.cited(period, lambda fact: shows(fact) and support(fact).is_complete):
            sources = [source for fact in supported for source in support(fact).sources if shows(source)]
            value = _value(reading, period, snapshot.ledger.nodes(cited(reading, period)))
            held.append((period.start, value, supported + sources))
    if not held:
        is_stated = any(cited(reading, period, shows) for period in holding)
        return _refuse(Reason.INCOMPLETE_PROVENANCE if is_stated else Reason.NO_EVIDENCE)
    held.sort(key=lambda each: (each[0], _order(each[1])))
    evidence = list(dict.fromkeys(node for _, _, nodes in held for node in nodes))
    return State(Status.SUPPORTED, None, [value for _, value, _ in held], as_evidence(authority, evidence), [])


def history(snapshot: Snapshot, request: GetHistory) -> list[Period]:
    reading = Reading(snapshot, request.filter)
    if (subject := one_subject(reading, request.subject)) is None:
        return []
    return describe_periods(reading, Authority(reading).timeline(subject, request.predicate).periods())


def describe_periods(reading: Reading, found: list[periods.Period]) -> list[Period]:
    snapshot = reading.snapshot
    numbers = [cited(reading, period) for period in found]
    facts = list(map(snapshot.ledger.nodes, numbers))
    offsets = _offsets(chain.from_iterable(facts))
    shown, passing = [], _passing(reading)
    for period, own_numbers, own in zip(found, numbers, facts, strict=True):
        count = count_of(period) if passing is None else passing.intersection_cardinality(facts_in(period))
        if not count:
            continue
        given = ChainMap(_offsets(own), offsets)
        if period.end != FOREVER and period.end not in given:
            for fact in own_numbers:
                given.update(snapshot.ledger.retirements(fact, reading.known.tx))
        start = Moment(period.start, given.get(period.start, 0)).to_datetime()
        end = None if period.end == FOREVER else Moment(period.end, given.get(period.end, 0)).to_datetime()
        listed = own if passing is None else snapshot.ledger.nodes(cited(reading, period, passing.__contains__))
        ids = [stored.entry.id.hex() for stored in listed]
        shown.append(Period(_value(reading, period, own), start, end, ids, count))
    return sorted(shown, key=lambda period: (period.valid_from, _order(period.value)))


def as_evidence(authority: Authority, numbers: list[int]) -> list[Evidence]:
    nodes = enumerate(load_nodes(authority, numbers), 1)
    return [Evidence(**asdict(node), score=1.0, citation=citation, quote=node.text) for citation, node in nodes]


def one_subject(reading: Reading, subject: str | Entity) -> Identity | None:
    check_unambiguous(subject, subjects := subjects_named(reading, subject))
    return subjects[0] if subjects else None


def subjects_named(reading: Reading, subject: str | Entity) -> list[Identity]:
    if isinstance(subject, str):
        return identities_named(reading, subject)
    # Found as of now: asking what was known of it before it existed is no error.
    number = locate(reading.latest(), subject.id)
    return [identity_of(reading, number)] if reading.believes(number) else []


def _passing(reading: Reading) -> BitMap | None:
    """`where` chooses the nodes that are shown, before a long period is cut to two. All facts decide what holds."""
    where = reading.filter.where
    return None if where is None else reading.passing(reading.scope.members, where, None, None)


def _shown_by(reading: Reading) -> Callable[[int], bool]:
    return (lambda _: True) if (passing := _passing(reading)) is None else passing.__contains__


def _value(reading: Reading, period: periods.Period, facts: list[Stored]) -> FactValue:
    """Of equal values written differently, such as 1 and 1.0, the same one is shown whatever order they came in."""
    ledger = reading.snapshot.ledger
    first = (stored for stored in facts if stored.start == period.start)
    value = min((Value(*stored.content().value or ("plain", "")) for stored in first), key=repr)
    return (
        load_entity(reading, ledger.number_of(bytes.fromhex(value.data)) or 0)
        if value.form == "entity"
        else value.literal()
    )


def _order(value: FactValue) -> str:
    """Orders values that start together, so that the order of their arrival does not show."""
    return repr((value.name, value.kind) if isinstance(value, Entity) else value)


def _offsets(facts: Iterable[Stored]) -> dict[int, int]:
    """The offset that each of the facts' times was given in: of several, the greatest."""
    contents = (stored.content() for stored in facts)
    return dict(sorted(moment for content in contents for moment in (content.at, content.valid_to) if moment))


def _refuse(reason: Reason, conflicts: list[Evidence] | None = None) -> State:
    return State(Status.INSUFFICIENT_EVIDENCE, reason, [], [], conflicts or [])
