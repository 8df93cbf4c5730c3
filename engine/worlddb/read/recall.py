"""`recall`: filter, lanes, fuse, authority, pack, gate."""

from typing import Any

from worlddb.read.authority import Authority
from worlddb.read.evidence import EvidenceSets
from worlddb.read.gate import judge
from worlddb.read.identities import load_entity
from worlddb.read.nodes import load_nodes
from worlddb.read.packer import Packer
from worlddb.read.question import Question, read_questions
from worlddb.read.search import load_hits, rank_holding
from worlddb.read.selection import Eligible, Reading
from worlddb.read.state import as_evidence
from worlddb.requests import Ask
from worlddb.results import Evidence, Reason, Recall, Status
from worlddb.store import Store
from worlddb.text.tokens import estimate_tokens
from worlddb.text.words import terms

_TOKENS_PER_CANDIDATE = 50
_SETS_TRIED_WHEN_FULL = 8
_EXPLANATIONS = {
    Reason.NO_EVIDENCE: "nothing in this world supports an answer.",
    Reason.OVER_BUDGET: "the evidence does not fit. Raise max_tokens.",
    Reason.UNRESOLVED_CONFLICT: "the facts disagree. Retire or retract one side.",
    Reason.AMBIGUOUS_ENTITY: "a name in the question fits several entities. Say which kind is meant, or merge them.",
    Reason.INCOMPLETE_PROVENANCE: "what would answer has lost all its sources.",
}


class _Refusal(Exception):
    def __init__(self, reason: Reason, conflicts: list[Evidence] | None = None, omitted: int = 0) -> None:
        self.reason, self.conflicts, self.omitted = reason, conflicts or [], omitted


def recall(store: Store, request: Ask) -> Recall:
    reading = Reading(store, request.filter)
    trace: dict[str, Any] = {"tx": reading.known.tx}
    try:
        evidence, text, omitted = _answer(Authority(reading), request, trace).finish()
    except _Refusal as refusal:
        status, reason = Status.INSUFFICIENT_EVIDENCE, refusal.reason
        wordings = (f"{status} ({reason}): {_EXPLANATIONS[reason]}", f"{status} ({reason})", str(reason), "")
        text = next(wording for wording in wordings if estimate_tokens(wording) <= request.max_tokens)
        return Recall(status, reason, [], refusal.conflicts, refusal.omitted, text, estimate_tokens(text), trace)
    return Recall(Status.SUPPORTED, None, evidence, [], omitted, text, estimate_tokens(text), trace)


def _answer(authority: Authority, request: Ask, trace: dict[str, Any]) -> Packer:
    reading = authority.reading
    eligible = reading.eligible(entities=False)
    trace["eligible"] = len(eligible.bitmap)
    if not eligible.bitmap:
        raise _Refusal(Reason.NO_EVIDENCE)
    (question,) = read_questions(authority, eligible, [request.question], None, asked_at=request.asked_at)
    if ambiguous := [
        identity for named in question.named if len(named.identities) > 1 for identity in named.identities
    ]:
        trace["ambiguous"] = [load_entity(reading, identity[0]) for identity in ambiguous]
        raise _Refusal(Reason.AMBIGUOUS_ENTITY)

    depth = max(10, request.max_tokens // _TOKENS_PER_CANDIDATE)
    ranking, removed = rank_holding(authority, eligible, question, depth)
    hits = load_hits(reading.store, ranking)
    stated = _stated_facts(authority, eligible, question, removed)
    verdict = judge(question, ranking, hits)
    trace |= {"candidates": [{"id": hit.id, "score": hit.score} for hit in hits], "gate": verdict._asdict()}
    if not stated and not verdict.supported:
        raise _Refusal(Reason.NO_EVIDENCE)

    scores = dict(zip(ranking.nodes.tolist(), ranking.scores.tolist(), strict=True))
    # What the question asks about: the facts that it names or, failing that, the best candidate.
    asked = stated or list(scores)[:1]
    timelines = dict.fromkeys(authority.timeline_of(node) for node in asked if authority.holds(node))
    for timeline in timelines:
        if timeline is not None and (sides := authority.conflict(timeline)):
            raise _Refusal(Reason.UNRESOLVED_CONFLICT, as_evidence(reading.store, sides))
    return _pack(authority, Packer(reading, question, request.max_tokens), asked, scores)


def _pack(authority: Authority, packer: Packer, asked: list[int], scores: dict[int, float]) -> Packer:
    """The gate passed on the strength of what was asked about, so the pack must begin with that."""
    sets, best = EvidenceSets(authority), max(scores.values(), default=0.0)
    first = next((node for node in asked if sets.of(node)), None)
    if first is None:
        raise _Refusal(Reason.INCOMPLETE_PROVENANCE)
    candidates, misses = list(dict.fromkeys([first, *asked, *scores])), 0
    for place, node in enumerate(candidates):
        if packer.admit(sets.of(node), scores.get(node, best)):
            continue
        if node == first:
            raise _Refusal(Reason.OVER_BUDGET, omitted=len(candidates))
        if (misses := misses + 1) == _SETS_TRIED_WHEN_FULL:
            packer.omit(len(candidates) - place - 1)
            break
    return packer


def _stated_facts(authority: Authority, eligible: Eligible, question: Question, removed: list[int]) -> list[int]:
    """The facts that answer a question that names a subject and a predicate.

    Those are the ones that hold, unless the question names a date or a value that has ended.
    """
    reading, words = authority.reading, set(terms(question.text))
    asked = {tuple(timeline.parts) for timeline in question.timelines}
    ended = [node for node in removed if (timeline := authority.timeline_of(node)) and tuple(timeline.parts) in asked]
    facts = [
        number
        for number, node in zip(ended, load_nodes(reading.store, ended), strict=True)
        if node.fact
        and (value := terms(str(getattr(node.fact.value, "name", node.fact.value))))
        and words.issuperset(value)
    ]
    for timeline in question.timelines:
        periods = authority.holding(timeline)
        if question.dates and reading.filter.valid_at is None:
            periods = [
                each for days in question.dates for each in authority.during(timeline, days.start_us, days.end_us)
            ]
        facts += (fact for period in periods for fact in authority.facts_of([period])[:1])
    return [fact for fact in dict.fromkeys(facts) if fact in eligible.bitmap]
