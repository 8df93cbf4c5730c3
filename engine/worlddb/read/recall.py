"""`recall`: filter, lanes, fuse, authority, gate, time, pack."""

from worlddb.core.snapshot import Snapshot
from worlddb.models.counting import token_counter
from worlddb.models.verifiers import verify
from worlddb.read.evidence.asked_facts import conflict_on_dates, stated_facts
from worlddb.read.evidence.bearing import askers_of, on_topic, or_on_date
from worlddb.read.evidence.gate import judge
from worlddb.read.evidence.in_time import Arranger
from worlddb.read.evidence.lines import unmatched_line
from worlddb.read.evidence.offers import SETS_TRIED_WHEN_FULL, Offers
from worlddb.read.evidence.packer import Packer
from worlddb.read.evidence.refusals import Refusal
from worlddb.read.evidence.restated import without_restatements
from worlddb.read.evidence.sets import EvidenceSets
from worlddb.read.evidence.strangers import unsaid_by_user
from worlddb.read.evidence.trace import Trace
from worlddb.read.evidence.unmatched import unheard_of, unmatched_by
from worlddb.read.evidence.verbatim import said_verbatim, unanswered_askings
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import load_entity
from worlddb.read.facts.timeline_reads import as_evidence
from worlddb.read.lanes.question import read_questions, space_asked
from worlddb.read.lanes.question_names import facts_about
from worlddb.read.overview.asked import overview_asked
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.ranking import Ranking
from worlddb.read.search import rank_holding
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import Ask
from worlddb.results import Reason, Recall, Status
from worlddb.text.names import mentions

# Enough are ranked to fill the budget with lines of this length, or of the scope's usual one if that is less.
_TOKENS_PER_CANDIDATE, _HEADING_TOKENS = 35, 14
_CANDIDATES_MAX = 10_000
# Of what a question asks about, this many count as used. The rest of a pack is context.
_USED = 8


def recall(snapshot: Snapshot, request: Ask) -> Recall:
    if (found := overview_asked(snapshot, request)) is None:
        trace = Trace(reading := Reading(snapshot, request.filter))
        try:
            found = _answer(Authority(reading), request, trace)
        except Refusal as refusal:
            return refusal.as_recall(request.max_tokens, request.count_tokens or token_counter(), trace.finish({}))
    if snapshot.verifier is not None and found.status is Status.SUPPORTED:
        found.trace["verified"] = verify(snapshot.verifier, request.question, found.text)
        if not found.trace["verified"]:
            return Refusal(Reason.NO_EVIDENCE, unmatched=found.unmatched).as_recall(
                request.max_tokens, request.count_tokens or token_counter(), found.trace
            )
    return found


def _answer(authority: Authority, request: Ask, trace: Trace) -> Recall:
    reading = authority.reading
    space_asked(reading.snapshot, request.space, request.vector)
    eligible = reading.eligible(entities=False)
    trace.parts["eligible"] = len(eligible.bitmap)
    trace.parts["withdrawn"] = reading.withdrawn.hidden.intersection_cardinality(reading.scope.members)
    if not eligible.bitmap:
        raise Refusal(Reason.NO_EVIDENCE)
    (question,) = read_questions(
        authority, eligible, [request.question], request.vector, asked_at=request.asked_at, space_name=request.space
    )
    eligible = without_restatements(authority, eligible, question)
    line_tokens = min(_HEADING_TOKENS + int(eligible.lengths(reading.view)[1]), _TOKENS_PER_CANDIDATE)
    depth = min(max(10, request.max_tokens // line_tokens), _CANDIDATES_MAX)
    ranking, ended = rank_holding(authority, eligible, question, depth, request.order, pooled=True)
    # A question is no evidence for itself, and as the best match it would also distort every other score.
    while ranking.pool is not None and (askings := unanswered_askings(ranking.pool)):
        trace.note("dropped", list(askings), "only asks the same")
        if not (eligible := Eligible(eligible.bitmap - askings)).size:
            raise Refusal(Reason.NO_EVIDENCE)
        ranking, ended = rank_holding(authority, eligible, question, depth, request.order, pooled=True)
    if ranking.pool is None or ranking.fused is None:
        raise Refusal(Reason.NO_EVIDENCE)
    for named in (each for each in question.named if len(each.identities) > 1):
        # A common word that happens to name entities, as in "the user manual", matters only if it leads to them.
        if (
            named.key in mentions(question.text)
            or not len(ranking.nodes)
            or int(ranking.nodes[0]) in facts_about(reading, named.identities)
        ):
            trace.parts["ambiguous"] = [load_entity(reading, identity[0]).id for identity in named.identities]
            raise Refusal(Reason.AMBIGUOUS_ENTITY)
    if sides := conflict_on_dates(authority, question):
        raise Refusal(Reason.UNRESOLVED_CONFLICT, as_evidence(authority, sides))
    stated = stated_facts(authority, eligible, question, ended)
    verdict = judge(ranking.pool, ranking.fused, ranking.nodes, ended, request.strictness)
    trace.note_lanes(ranking.pool)
    trace.note("removed", ended, "does not hold")
    trace.parts["candidates"] = trace.scored(ranking.nodes, ranking.scores)
    verbatim = [node] if (node := said_verbatim(ranking.pool)) is not None and authority.holds(node) else []
    is_supported = verdict.supported or bool(stated or verbatim)
    trace.parts["gate"] = verdict._asdict() | {
        "supported": is_supported,
        "stated": len(stated),
        "verbatim": bool(verbatim),
    }
    if not is_supported:
        raise Refusal(Reason.NO_EVIDENCE, unmatched=unheard_of(ranking.pool, unsaid_by_user(ranking.pool)))

    # What the question asks about: the facts that it names or, failing that, the best candidate.
    pool, askers = ranking.pool, askers_of(ranking.pool)
    places, bears = pool.layout.nodes.searchsorted(ranking.nodes), on_topic(pool)
    is_relevant = or_on_date(pool, bears).take(places)
    relevant = places[is_relevant]
    trace.note("dropped", sorted(ranking.nodes[~is_relevant].tolist()), "unrelated")
    arranged = Arranger(pool, ranking.fused, bears, askers > 0).arrange(
        relevant if len(relevant) or stated else places[:1], depth
    )
    for reason, dropped in arranged.dropped.items():
        trace.note("dropped", dropped, reason)
    # Only an update of the very words that were asked comes before them.
    leading = arranged.nodes[:1] if not verbatim or verbatim[0] in arranged.later or "?" in question.text else []
    if not (asked := list(dict.fromkeys([*(stated or leading), *verbatim]))):
        raise Refusal(Reason.NO_EVIDENCE)
    for timeline in authority.timelines_holding(asked):
        if sides := authority.conflict(timeline):
            raise Refusal(Reason.UNRESOLVED_CONFLICT, as_evidence(authority, sides))
    asker_of = dict(zip(pool.layout.nodes[askers > 0].tolist(), askers[askers > 0].tolist(), strict=True))
    return _pack(authority, pool, request, Offers(EvidenceSets(authority), arranged, asker_of), asked, ranking, trace)


def _pack(
    authority: Authority, pool: Pool, request: Ask, offers: Offers, asked: list[int], ranking: Ranking, trace: Trace
) -> Recall:
    count = request.count_tokens or token_counter()
    packer, unmatched = Packer(authority, pool, request.max_tokens, count), unmatched_by(pool, asked[:1])
    # More evidence can only shorten that line.
    omitted = _fill(packer, offers, asked, ranking, trace, count(unmatched_line(unmatched)) + 1 if unmatched else 0)
    evidence, text, tokens = packer.finish()
    if not evidence:
        raise Refusal(Reason.OVER_BUDGET, omitted=omitted + 1)
    if unmatched or not packer.shows(asked[0]):
        unmatched = unmatched_by(pool, packer.shown())
    if unmatched and (more := count(noted := f"{text}\n{unmatched_line(unmatched)}")) <= request.max_tokens:
        text, tokens = noted, more
    pool.reading.snapshot.uses.note(asked[:_USED])
    return Recall(
        Status.SUPPORTED, None, evidence, [], omitted, text, tokens, trace.finish(packer.nodes), [], unmatched
    )


def _fill(packer: Packer, offers: Offers, asked: list[int], ranking: Ranking, trace: Trace, kept_tokens: int) -> int:
    """Return how many candidates the budget left out. The pack begins with what the gate passed, or not at all.

    Only that may use the `kept_tokens`.
    """
    first = next((node for node in asked if offers.of(node)), None)
    if first is None:
        raise Refusal(Reason.INCOMPLETE_PROVENANCE)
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
        if node == first:
            packer.tokens_left -= kept_tokens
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
        raise Refusal(Reason.OVER_BUDGET, omitted=len(left_out))
    return len(left_out)
