"""`recall`: filter, lanes, fuse, authority, gate, pack."""

from collections.abc import Callable, Iterator

import numpy as np

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Array
from worlddb.read.evidence.asked_facts import conflict_on_dates, stated_facts
from worlddb.read.evidence.gate import cosine_scale, judge
from worlddb.read.evidence.packer import Pack, Packer
from worlddb.read.evidence.sets import EvidenceSets, Piece
from worlddb.read.evidence.trace import Trace
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import load_entity
from worlddb.read.facts.timeline_reads import as_evidence
from worlddb.read.lanes.question import read_questions, space_asked
from worlddb.read.lanes.question_names import facts_about
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.ranking import Ranking
from worlddb.read.search import rank_holding
from worlddb.read.select.selection import Reading
from worlddb.requests import Ask
from worlddb.results import Evidence, Node, Reason, Recall, Status
from worlddb.text.names import mentions
from worlddb.text.tokens import estimate_tokens
from worlddb_kernels.turns import REACH, Style, Voice

_TOKENS_PER_CANDIDATE = 35
_CANDIDATES_MAX = 10_000
# Few sets cost more than this, so a batch that is sized by it is seldom read in vain.
_TOKENS_PER_SET = 100
_SETS_TRIED_WHEN_FULL = 4
# Of what a question asks about, this many count as used. The rest of a pack is context.
_USED = 8
# A candidate with none of the question's words, in it or beside it, is packed only if its cosine reaches both of these.
_RELEVANT_COSINE, _SHARE_OF_BEST_COSINE = 0.2, 0.45
# NumPy is several times slower to compare with an enum's member.
_USER, _ASSISTANT, _TOOL, _ASKS = map(int, (Voice.USER, Voice.ASSISTANT, Voice.TOOL, Style.ASKS))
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
    places = ranking.pool.layout.nodes.searchsorted(ranking.nodes)
    relevant = ranking.nodes[_relevant(ranking.pool).take(places)].tolist()
    asked = stated or relevant[:1] or ranking.nodes[:1].tolist()
    for timeline in dict.fromkeys(authority.timeline_of(node) for node in asked if authority.holds(node)):
        if timeline is not None and (sides := authority.conflict(timeline)):
            raise _Refusal(Reason.UNRESOLVED_CONFLICT, as_evidence(authority, sides))
    packer = Packer(authority, ranking.pool, request.max_tokens, count)
    omitted = _fill(packer, EvidenceSets(authority), asked, relevant, ranking, _askers(ranking.pool, places), trace)
    if not (pack := packer.finish()).evidence:
        raise _Refusal(Reason.OVER_BUDGET, omitted=omitted + 1)
    reading.snapshot.uses.note(asked[:_USED])
    return pack, omitted, packer.nodes


def _fill(
    packer: Packer,
    sets: EvidenceSets,
    asked: list[int],
    relevant: list[int],
    ranking: Ranking,
    askers: list[int],
    trace: Trace,
) -> int:
    """Return how many candidates the budget left out. The pack begins with what the gate passed, or not at all."""
    first = next((node for node in asked if sets.of(node)), None)
    if first is None:
        raise _Refusal(Reason.INCOMPLETE_PROVENANCE)
    scores = dict(zip(ranking.nodes.tolist(), ranking.scores.tolist(), strict=True))
    candidates = list(dict.fromkeys([first, *asked, *relevant]))
    trace.note("dropped", sorted(scores.keys() - candidates), "unrelated")
    best, left_out = max(scores.values(), default=0.0), list[int]()
    offers = _offers(packer, sets, candidates, dict(zip(scores, askers, strict=True)))
    for place, (node, pieces) in enumerate(offers):
        if not pieces:
            trace.note("removed", [node], "has lost its sources")
            continue
        refused = packer.admit(pieces, scores.get(node, best))
        if refused == "repeats":
            trace.note("dropped", [node], refused)
        elif refused:
            left_out.append(node)
            if node == first or len(left_out) == _SETS_TRIED_WHEN_FULL:
                left_out += candidates[place + 1 :]
                break
    trace.note("dropped", [node for node in left_out if node in scores], "budget")
    if first in left_out:
        raise _Refusal(Reason.OVER_BUDGET, omitted=len(left_out))
    return len(left_out)


def _offers(
    packer: Packer, sets: EvidenceSets, candidates: list[int], askers: dict[int, int]
) -> Iterator[tuple[int, list[Piece]]]:
    """Yield each candidate's set, with the turn that asked. The packer reads them a batch ahead."""
    done = 0
    while batch := candidates[done : done + max(packer.tokens_left // _TOKENS_PER_SET, _SETS_TRIED_WHEN_FULL)]:
        offers = list(map(sets.of, batch))
        for node, pieces in zip(batch, offers, strict=True):
            if pieces and (asker := askers.get(node)) and asker not in [piece.node for piece in pieces]:
                pieces.append(Piece(asker, only_asks=True))
        packer.read([piece.node for pieces in offers for piece in pieces])
        yield from zip(batch, offers, strict=True)
        done += len(batch)


def _relevant(pool: Pool) -> Array:
    """A budget is a limit, not a size to reach: what has no bearing on the question stays out."""
    layout, scale = pool.layout, cosine_scale(pool)
    bears = pool.rarity.dot(pool.counts) > 0
    if scale is not None:
        least = max(_RELEVANT_COSINE, _SHARE_OF_BEST_COSINE * scale.apply(float(pool.lanes["vectors"].max())))
        bears |= pool.lanes["vectors"] >= (least - scale.offset) / scale.slope
    elif pool.question.is_vector_given and np.isfinite(scores := pool.lanes.get("vectors", np.empty(0))).any():
        # The caller's scores have no known scale, so only the nearest is known to bear on it.
        bears |= scores == scores.max()
    for lane in pool.lanes.keys() & {"state", "dates"}:
        bears |= pool.lanes[lane] > 0
    if "entities" in pool.lanes and any(named.identities for named in pool.question.named):
        # An alias shares no word with the name in the question.
        bears |= (pool.lanes["entities"] > 0) & (pool.lanes["words"] == 0)
    for named in (each for each in pool.question.named if each.namesakes):
        others = facts_about(pool.reading, named.namesakes) - facts_about(pool.reading, named.identities)
        bears &= ~layout.mask(others)
    relevant: Array = bears | layout.turns.beside(bears & (layout.traits["style"] & _ASKS > 0), -1)
    return relevant


def _askers(pool: Pool, places: Array) -> list[int]:
    """For each of those candidates that answers, the turn before it; else 0."""
    nodes, traits = pool.layout.nodes, pool.layout.traits
    before = pool.layout.turns.neighbours[REACH - 1].take(places)
    voice, asker = traits["voice"].take(places), traits.take(before, mode="clip")
    is_reply = (voice == _TOOL) | ((voice == _ASSISTANT) & (asker["voice"] == _USER)) | (asker["style"] & _ASKS > 0)
    askers: list[int] = (nodes.take(before, mode="clip") * (is_reply & (before < len(nodes)))).tolist()
    return askers
