"""`recall`: filter, rank, gate and pack."""

from typing import Any

from worlddb.read.gate import judge
from worlddb.read.packer import pack
from worlddb.read.question import LANES, read_questions
from worlddb.read.ranking import rank
from worlddb.read.search import load_hits
from worlddb.read.selection import Reading
from worlddb.requests import Ask
from worlddb.results import Reason, Recall, Status
from worlddb.store import Store
from worlddb.text.tokens import estimate_tokens

_TOKENS_PER_CANDIDATE = 50
_EXPLANATIONS = {
    Reason.NO_EVIDENCE: "nothing in this world supports an answer.",
    Reason.OVER_BUDGET: "the evidence does not fit. Raise max_tokens.",
}


def recall(store: Store, request: Ask) -> Recall:
    reading = Reading(store, request.filter)
    eligible = reading.eligible()
    trace: dict[str, Any] = {"tx": reading.known.tx, "eligible": len(eligible.bitmap)}
    if not eligible.bitmap:
        return _refuse(Reason.NO_EVIDENCE, request, trace)
    (question,) = read_questions(reading, eligible, [request.question], None, LANES)
    ranking = rank(reading, eligible, question, max(10, request.max_tokens // _TOKENS_PER_CANDIDATE))
    hits = load_hits(store, ranking)
    verdict = judge(question, ranking, hits)
    trace |= {"candidates": [{"id": hit.id, "score": hit.score} for hit in hits], "gate": verdict._asdict()}
    if not verdict.supported:
        return _refuse(Reason.NO_EVIDENCE, request, trace)
    evidence, text, omitted = pack(reading.view, question, ranking.nodes.tolist(), hits, request.max_tokens)
    if not evidence:
        return _refuse(Reason.OVER_BUDGET, request, trace, omitted)
    return Recall(Status.SUPPORTED, None, evidence, [], omitted, text, estimate_tokens(text), trace)


def _refuse(reason: Reason, request: Ask, trace: dict[str, Any], omitted: int = 0) -> Recall:
    status = Status.INSUFFICIENT_EVIDENCE
    wordings = (f"{status} ({reason}): {_EXPLANATIONS[reason]}", f"{status} ({reason})", str(reason), "")
    text = next(wording for wording in wordings if estimate_tokens(wording) <= request.max_tokens)
    return Recall(status, reason, [], [], omitted, text, estimate_tokens(text), trace)
