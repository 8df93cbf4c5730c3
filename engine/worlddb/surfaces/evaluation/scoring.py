"""Puts each question to the engine, which sees only its text and `asked_at`, and averages the outcomes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from worlddb.api.database import Database
from worlddb.api.world import World
from worlddb.results import Node, Status
from worlddb.surfaces.evaluation.changes import read_changes, score_change
from worlddb.surfaces.evaluation.sets import History, Labelled, all_nodes

_ASKED_WITHOUT_EVIDENCE = 20


class Settings(NamedTuple):
    fusion: str = "context"
    lanes: Sequence[str] | None = None
    strictness: float = 0.5
    budgets: Sequence[int] = (2000, 4000)
    consolidates: bool = False
    # Also ask about changes that are buried in the histories, and each question without its evidence.
    probes: bool = False


def score_set(
    database: Database, histories: Sequence[History], settings: Settings, advance: Callable[[], object]
) -> dict[str, float]:
    """Return the counts of questions, and each measure in percent."""
    outcomes: dict[str, list[float]] = defaultdict(list)
    changes = list(enumerate(read_changes())) if settings.probes else []
    for place, history in enumerate(histories):
        world = database.world((history.name,))
        history.store_in(world)
        if settings.consolidates:
            database.consolidate()
        for question in history.questions:
            for measure, outcome in _outcomes(world, question, settings).items():
                outcomes[measure].append(outcome)
            advance()
        if own := changes[place :: len(histories)]:
            turns = all_nodes(world)
            for number, change in own:
                for measure, outcome in score_change(world, turns, change, number, settings.strictness).items():
                    outcomes[measure].append(outcome)
        if settings.probes:
            outcomes["refused without its evidence"] += _refusals_without_evidence(world, history, settings)
    counts = {kind: len(outcomes.get(f"{kind} refused", ())) for kind in ("answerable", "unanswerable")}
    in_order = sorted(
        filter(outcomes.get, outcomes),
        key=lambda name: ("update" in name or "change" in name, name == "unanswerable refused"),
    )
    return counts | {measure: 100 * fmean(outcomes[measure]) for measure in in_order}


def _outcomes(world: World, labelled: Labelled, settings: Settings) -> dict[str, float]:
    question, asked_at = labelled.question, labelled.asked_at
    budgets = settings.budgets if labelled.answerable else settings.budgets[:1]
    packs = [world.recall(question, max_tokens=n, asked_at=asked_at, strictness=settings.strictness) for n in budgets]
    is_refused = packs[0].status is not Status.SUPPORTED
    if not labelled.answerable:
        return {"unanswerable refused": is_refused}
    hits = world.search(question, k=10, asked_at=asked_at, fusion=settings.fusion, lanes=settings.lanes)
    return {
        "Hit@10": _share_found(labelled, hits) > 0,
        "Recall@10": _share_found(labelled, hits),
        "Recall@5": _share_found(labelled, hits[:5]),
        **{
            f"all in {n:,} tokens": _share_found(labelled, p.evidence) == 1 for n, p in zip(budgets, packs, strict=True)
        },
        "answerable refused": is_refused,
    }


def _refusals_without_evidence(world: World, history: History, settings: Settings) -> list[float]:
    """The evidence of the first few questions is retracted. A few, since the rest of the history should stay."""
    asked = [each for each in history.questions if each.answerable][:_ASKED_WITHOUT_EVIDENCE]
    for key in {key for each in asked for key in each.evidence}:
        world.retract(world.get(key=key).id)
    packs = (world.recall(each.question, asked_at=each.asked_at, strictness=settings.strictness) for each in asked)
    return [pack.status is not Status.SUPPORTED for pack in packs]


def _share_found(labelled: Labelled, nodes: Sequence[Node]) -> float:
    evidence = set(labelled.evidence)
    return len(evidence.intersection(node.key for node in nodes)) / len(evidence)
