"""`recall`: filter, lanes, fuse, authority, gate, time, pack."""

from collections.abc import Callable

from worlddb.core.snapshot import Snapshot
from worlddb.read.evidence.asked_facts import conflict_on_dates, stated_facts
from worlddb.read.evidence.bearing import askers_of, on_topic
from worlddb.read.evidence.gate import judge
from worlddb.read.evidence.in_time import Arranger
from worlddb.read.evidence.offers import SETS_TRIED_WHEN_FULL, Offers
from worlddb.read.evidence.packer import Pack, Packer
from worlddb.read.evidence.sets import EvidenceSets
from worlddb.read.evidence.trace import Trace
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import load_entity
from worlddb.read.facts.timeline_reads import as_evidence
from worlddb.read.lanes.question import read_questions, space_asked
from worlddb.read.lanes.question_names import facts_about
from worlddb.read.overview.asked import overview_asked
from worlddb.read.rank.ranking import Ranking
from worlddb.read.search import rank_holding
from worlddb.read.select.selection import Reading
from worlddb.requests import Ask
from worlddb.results import Evidence, Node, Reason, Recall, Status
from worlddb.text.names import mentions
from worlddb.text.tokens import estimate_tokens

_TOKENS_PER_CANDIDATE = 35
_CANDIDATES_MAX = 10_000
# Of what a question asks about, this many count as used. The rest of a pack is context.
_USED = 8
_EXPLANATIONS = {
    Reason.NO_EVIDENCE: "nothing in this world supports an answer.",
    Reason.OVER_BUDGET: "the evidence does not fit. Raise max_tokens.",
    Reason.UNRESOLVED_CONFLICT: "the facts disagree. Retire or retract one side.",
    Reason.AMBIGUOUS_ENTITY: "a name fits several entities. Say its kind, ask in a narrower world, or merge them.",
    Reason.INCOMPLETE_PROVENANCE: "what would answer has lost all its sources.",
}


class _Refusal(Exception):
    def __init__(self, reason: Reason, conflicts: list[Evidence] | None = None, omitted: int = 0) -> None:
        self.reason, self.conflicts, self.omitted = reason, conflicts or [], omitted


def recall(snapshot: Snapshot, request: Ask) -> Recall:
    if (overview := overview_asked(snapshot, request)) is not None:
        return overview
    reading = Reading(snapshot, request.filter)
    trace, count = Trace(reading), request.count_tokens or estimate_tokens
    try:
        (evidence, text, tokens), omitted, loaded = _answer(Authority(reading), request, trace, count)
    except _Refusal as refusal:
        status, reason = Status.INSUFFICIENT_EVIDENCE, refusal.reason
        wordings = (f"{status} ({reason}): {_EXPLANATIONS[reason]}", f"{status} ({reason})", str(reason))
        text = next((wording for wording in wordings if count(wording) <= request.max_tokens), "")
        return Recall(status, reason, [], refusal.conflicts, refusal.omitted, text, count(text), trace.finish({}))
    return Recall(Status.SUPPORTED, None, evidence, [], omitted, text, tokens, trace.finish(loaded))


def _answer(
    authority: Authority, request: Ask, trace: Trace, count: Callable[[str], int]
) -> tuple[Pack, int, dict[int, Node]]:
    """Return the pack, how many candidates its budget left out, and the nodes that were read."""
    reading = authority.reading
    space_asked(reading.snapshot, request.space, request.vector)
    eligible = reading.eligible(entities=False)
    trace.parts["eligible"] = len(eligible.bitmap)
    trace.parts["withdrawn"] = reading.withdrawn.hidden.intersection_cardinality(reading.scope.members)
    if not eligible.bitmap:
        raise _Refusal(Reason.NO_EVIDENCE)
    (question,) = read_questions(
        authority, eligible, [request.question], request.vector, asked_at=request.asked_at, space_name=request.space
    )
    depth = min(max(10, request.max_tokens // _TOKENS_PER_CANDIDATE), _CANDIDATES_MAX)
    ranking, ended = rank_holding(authority, eligible, question, depth, request.order, pooled=True)
    if ranking.pool is None or ranking.fused is None:
        raise _Refusal(Reason.NO_EVIDENCE)
    for named in (each for each in question.named if len(each.identities) > 1):
        # A common word that happens to name entities, as in "the user manual", matters only if it leads to them.
        if (
            named.key in mentions(question.text)
            or not len(ranking.nodes)
            or int(ranking.nodes[0]) in facts_about(reading, named.identities)
        ):
            trace.parts["ambiguous"] = [load_entity(reading, identity[0]).id for identity in named.identities]
            raise _Refusal(Reason.AMBIGUOUS_ENTITY)
    if sides := conflict_on_dates(authority, question):
        raise _Refusal(Reason.UNRESOLVED_CONFLICT, as_evidence(authority, sides))
    stated = stated_facts(authority, eligible, question, ended)
    verdict = judge(ranking.pool, ranking.fused, ranking.nodes, ended, request.strictness)
    trace.note_lanes(ranking.pool)
    trace.note("removed", ended, "does not hold")
    trace.parts["candidates"] = trace.scored(ranking.nodes, ranking.scores)
    trace.parts["gate"] = verdict._asdict() | {"supported": verdict.supported or bool(stated), "stated": len(stated)}
    if not stated and not verdict.supported:
        raise _Refusal(Reason.NO_EVIDENCE)

    # What the question asks about: the facts that it names or, failing that, the best candidate.
    pool, askers = ranking.pool, askers_of(ranking.pool)
    places, bears = pool.layout.nodes.searchsorted(ranking.nodes), on_topic(pool)
    is_relevant = (bears | (pool.lanes["dates"] > 0) if "dates" in pool.lanes else bears).take(places)
    relevant = places[is_relevant]
    trace.note("dropped", sorted(ranking.nodes[~is_relevant].tolist()), "unrelated")
    arranged = Arranger(pool, ranking.fused, bears, askers > 0).arrange(
        relevant if len(relevant) or stated else places[:1], depth
    )
    for reason, dropped in arranged.dropped.items():
        trace.note("dropped", dropped, reason)
    if not (asked := stated or arranged.nodes[:1]):
        raise _Refusal(Reason.NO_EVIDENCE)
    for timeline in dict.fromkeys(authority.timeline_of(node) for node in asked if authority.holds(node)):
        if timeline is not None and (sides := authority.conflict(timeline)):
            raise _Refusal(Reason.UNRESOLVED_CONFLICT, as_evidence(authority, sides))
    packer = Packer(authority, pool, request.max_tokens, count)
    asker_of = dict(zip(pool.layout.nodes[askers > 0].tolist(), askers[askers > 0].tolist(), strict=True))
    omitted = _fill(packer, Offers(EvidenceSets(authority), arranged, asker_of), asked, ranking, trace)
    if not (pack := packer.finish()).evidence:
        raise _Refusal(Reason.OVER_BUDGET, omitted=omitted + 1)
    reading.snapshot.uses.note(asked[:_USED])
    return pack, omitted, packer.nodes


def _fill(packer: Packer, offers: Offers, asked: list[int], ranking: Ranking, trace: Trace) -> int:
    """Return how many candidates the budget left out. The pack begins with what the gate passed, or not at all."""
    first = next((node for node in asked if offers.of(node)), None)
    if first is None:
        raise _Refusal(Reason.INCOMPLETE_PROVENANCE)
    scores = dict(zip(ranking.nodes.tolist(), ranking.scores.tolist(), strict=True))
    candidates = list(dict.fromkeys([first, *asked, *offers.arranged.nodes]))
    best, left_out = max(scores.values(), default=0.0), list[int]()
    for place, (node, pieces) in enumerate(offers.read_ahead(packer, candidates)):
        if not pieces:
            trace.note("removed", [node], "has lost its sources")
            continue
        refused = packer.admit(pieces, scores.get(node, best))
        if refused and offers.arranged.best is not None and node == first == offers.arranged.nodes[0]:
            # A guess must not take the only place from what was found.
            left_out, first = [node], offers.arranged.best
            continue
        if refused == "budget" and node in offers.arranged.later:
            refused = packer.admit(offers.of(node, with_later=False), scores.get(node, best))
        if refused == "repeats":
            trace.note("dropped", [node], refused)
        elif refused:
            left_out.append(node)
            if node == first or len(left_out) == SETS_TRIED_WHEN_FULL:
                left_out += candidates[place + 1 :]
                break
    left_out = [node for node in left_out if not packer.shows(node)]
    trace.note("dropped", [node for node in left_out if node in scores], "budget")
    if first in left_out:
        raise _Refusal(Reason.OVER_BUDGET, omitted=len(left_out))
    return len(left_out)
