"""Checks an extractor's proposals against what it was shown, and turns each into ordinary writes."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from worlddb.core.store import Store
from worlddb.inputs.facts import as_claim
from worlddb.inputs.values import as_moment
from worlddb.jobs.consolidation.briefing import Briefing
from worlddb.requests import AssertFacts, ChangeLinks, Claim, Path, Retire, Retract
from worlddb.results import Entity, Fact, Node
from worlddb.write.endings import RetireNode, RetractNode
from worlddb.write.facts import AssertClaims
from worlddb.write.graph.links import ChangeLinksWrite
from worlddb.write.writer import Write
from worlddb_ledger import FactEntry, InvalidInput, Moment


class _Proposal(Struct, tag_field="action", forbid_unknown_fields=True):
    sources: list[str]


class _Add(_Proposal, tag="add"):
    subject: str
    predicate: str
    value: Any
    valid_from: Any = None
    valid_to: Any = None


class _Update(_Proposal, tag="update"):
    fact: str
    value: Any
    valid_from: Any = None


class _Retire(_Proposal, tag="retire"):
    fact: str
    valid_to: Any = None


def is_testimony(turn: Node) -> bool:
    """An assistant's words are not enough for a fact, or its guesses would come back to it as memories."""
    return turn.role != "assistant"


def writes_for(store: Store, world: Path, briefing: Briefing, proposed: object) -> list[Write]:
    """Raises `InvalidInput` if the proposal is unusable."""
    try:
        proposal: _Add | _Update | _Retire = msgspec.convert(proposed, _Add | _Update | _Retire)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"It does not fit the schema: {error}.") from None
    cited = set(proposal.sources)
    said_at = [turn.at or turn.recorded_at for turn in briefing.turns if turn.id in cited and is_testimony(turn)]
    if not said_at:
        raise InvalidInput("It cites no new turn, or only an assistant's.")
    if isinstance(proposal, _Retire):
        end = as_moment(proposal.valid_to or min(said_at), "valid_to")
        if end.us <= Moment.of(_shown(briefing, proposal.fact).valid_from).us:
            raise InvalidInput("It retires a fact no later than its start.")
        return [RetireNode(store, Retire(world, proposal.fact, end))]
    if isinstance(proposal.value, str) and not proposal.value.strip():
        raise InvalidInput("Its value is empty.")
    row = {
        "value": proposal.value,
        "valid_from": proposal.valid_from or min(said_at),
        "sources": list(dict.fromkeys(turn.id for turn in (*briefing.context, *briefing.turns) if turn.id in cited)),
    }
    if isinstance(proposal, _Add):
        row |= {
            "subject": proposal.subject,
            "predicate": proposal.predicate.strip(),
            "valid_to": proposal.valid_to or None,
        }
        return [AssertClaims(store, AssertFacts(world, [replace(as_claim(row), is_extracted=True)]))]
    old = _shown(briefing, proposal.fact)
    claim = as_claim(row | {"subject": _subject(store, proposal.fact, old), "predicate": old.predicate})
    return _replacement(store, world, proposal.fact, Moment.of(old.valid_from), replace(claim, is_extracted=True))


def _replacement(store: Store, world: Path, old_id: str, old_start: Moment, claim: Claim) -> list[Write]:
    """An edge ends the earlier value, rather than a retirement, so retracting the later one brings it back."""
    write = AssertClaims(store, AssertFacts(world, [claim]))
    start = (claim.valid_from or old_start).us
    if start == old_start.us:
        return [write, RetractNode(store, Retract(world, old_id))]
    (new_id,) = write.expect({})
    later, earlier = (new_id, old_id) if start > old_start.us else (old_id, new_id)
    return [write, ChangeLinksWrite(store, ChangeLinks(world, [(later, "supersedes", earlier)]))]


def _shown(briefing: Briefing, fact_id: str) -> Fact:
    for node in briefing.facts:
        if node.id == fact_id and node.fact is not None:
            return node.fact
    raise InvalidInput("It names no fact that was shown.")


def _subject(store: Store, fact_id: str, fact: Fact) -> Entity:
    """The entity itself, since its name may fit several."""
    ledger = store.ledger
    entry = ledger.node(ledger.number_of(bytes.fromhex(fact_id)) or 0).entry
    if not isinstance(entry, FactEntry):
        raise InvalidInput("It names no fact that was shown.")
    return Entity(ledger.node(ledger.node(entry.timeline).entry.about or 0).entry.id.hex(), fact.subject, None)
