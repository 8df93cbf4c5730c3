"""The vector lane: scores eligible nodes, and nothing else, through the kernels."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worlddb.index.arrays import Checked, Ordinals, expand_ranges, to_ordinals
from worlddb.index.vectors.ann import Ann
from worlddb.index.vectors.space import Space
from worlddb.read.lanes.code_copies import packed_codes
from worlddb.read.lanes.gpu_lane import nearest_on_gpu
from worlddb.read.lanes.planner import choose_setting, is_enough, uses_codes
from worlddb.read.lanes.question import Question
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import Order
from worlddb_kernels import Kernels
from worlddb_kernels.ann import has_faiss
from worlddb_kernels.calibration import search_cost
from worlddb_kernels.widening import JUDGED_MIN, is_deep_enough
from worlddb_ledger import InvalidInput, Unavailable

Scores = NDArray[np.float32]

_DEEPENING = 4
_INDEX_PLANS = ("ivf", "hnsw")


class Wanted(NamedTuple):
    reading: Reading
    eligible: Eligible
    space: Space
    query: Scores
    k: int


def nearest_saved(wanted: Wanted) -> tuple[Ordinals, Scores] | None:
    found = nearest_on_gpu(wanted.reading.snapshot, wanted.space, [wanted.eligible], wanted.query[None], wanted.k)
    return found and found.row(0)


def score_vectors(kernels: Kernels, space: Space, nodes: Ordinals, query: Scores) -> Scores:
    """Return the score of each node's nearest passage, or -inf if it has no vector. `nodes` is sorted."""
    vectors, spans, metric = space.vectors, space.spans, space.record.metric
    saved, recent = _split(space, nodes)
    scores = np.full(len(nodes), -np.inf, np.float32)
    if len(saved) and space.saved_rows:
        spans.sealed.check_rows(saved)
        _check_rows(space, vectors.sealed, saved)
        scores[: len(saved)] = kernels.scan(vectors.sealed.data, spans.sealed.data, saved, query, metric)
    if len(recent) and len(vectors) > space.saved_rows:
        own, places = spans.take(recent), np.arange(len(recent), dtype=np.uint32)
        cut = int(own[:, 0].searchsorted(np.uint32(vectors.sealed_rows)))
        if cut:
            vectors.sealed.check_range(int(own[0, 0]), int(own[cut - 1].sum()))
            scores[len(saved) :][:cut] = kernels.scan(vectors.sealed.data, own, places[:cut], query, metric)
        if cut < len(recent):
            own[cut:, 0] -= vectors.sealed_rows
            scores[len(saved) + cut :] = kernels.scan(vectors.tail, own, places[cut:], query, metric)
    return scores


def nearest(reading: Reading, eligible: Eligible, question: "Question", k: int, plan: str) -> tuple[Ordinals, Scores]:
    """Return the `k` nodes nearest the question's vector, best first, with their exact scores."""
    assert question.vector is not None
    wanted = Wanted(reading, eligible, question.space, question.vector, k)
    nodes = wanted.eligible.nodes
    if plan in ("auto", "exact") and (on_gpu := nearest_saved(wanted)) is not None:
        return _with_recent(wanted, *on_gpu, _split(wanted.space, nodes)[1])
    ann = _index_for(wanted.reading, wanted.space, plan)
    covered = int(nodes.searchsorted(np.uint32(ann.coverage.nodes))) if ann else 0
    if ann is None or not covered or (proposed := _proposed(wanted, ann, nodes[:covered], plan)) is None:
        if plan in _INDEX_PLANS and (on_gpu := nearest_saved(wanted)) is not None:
            return _with_recent(wanted, *on_gpu, _split(wanted.space, nodes)[1])
        return _nearest_unindexed(wanted, nodes, plan)
    found, scores = proposed
    if covered < len(nodes):
        newer, newer_scores = _nearest_unindexed(wanted, nodes[covered:], plan)
        found, scores = np.concatenate([found, newer]), np.concatenate([scores, newer_scores])
    best = wanted.reading.snapshot.kernels.top_k(scores, wanted.k)
    return found[best], scores[best]


def plan_of(order: Order, space: Space) -> str:
    """Raises unless the plan can run here, however small the scope is."""
    plan = "exact" if order.exact else order.plan
    if plan in _INDEX_PLANS and space.record.metric != "cosine":
        raise InvalidInput(
            f"plan={plan!r} serves only cosine, and this space's metric is {space.record.metric!r}. Use plan='auto'."
        )
    if plan in _INDEX_PLANS and not has_faiss():
        raise Unavailable(
            f"plan={plan!r} needs FAISS. Install the extra with pip install 'worlddb[ann]', or use plan='auto'."
        )
    return plan


def _index_for(reading: Reading, space: Space, plan: str) -> Ann | None:
    if plan in _INDEX_PLANS:
        return reading.snapshot.forced_ann(space, "ivf" if plan == "ivf" else "hnsw")
    return space.anns.get("ivf") if plan == "auto" else None


def _proposed(wanted: Wanted, ann: Ann, nodes: Ordinals, plan: str) -> tuple[Ordinals, Scores] | None:
    """Return those of `nodes` that the index proposes, sorted, and their scores; or None if the codes should answer.

    The search is widened until the proposals themselves show that little can have been missed.
    """
    reading, _, space, query, k = wanted
    setting, device = choose_setting(plan, ann.coverage, len(nodes), k), reading.snapshot.device
    if setting is None or not has_faiss():
        return None
    if plan == "ivf" and device.choice == "cuda" and ann is space.anns.get("ivf") and device.for_faiss():
        proposer = ann.proposer_on_gpu(space.vectors.sealed, partial(space.owners, to_ordinals(reading.view.erased())))
    else:
        proposer = ann.proposer()
    effort, count = setting.effort, _DEEPENING * setting.proposals // 2
    while True:
        owners, estimates = proposer.propose(query, count, effort)
        # The -1 of a short list becomes a number that no node has.
        found, places = np.unique(owners.astype(np.uint32), return_index=True)
        is_kept = nodes.take(nodes.searchsorted(found), mode="clip") == found
        found, places = found[is_kept], places[is_kept]
        if not is_enough(setting, len(found), k):
            return None
        scores = score_vectors(reading.snapshot.kernels, space, found, query)
        best, order = np.sort(scores)[-max(k, JUDGED_MIN) :].tolist(), places.argsort()
        is_deep = owners[-1] < 0 or is_deep_enough(scores[order], estimates[places[order]], estimates[-1], best[0])
        needed = proposer.effort_needed(query, best[-k])
        if is_deep and needed <= effort:
            return found, scores
        count *= 1 if is_deep else _DEEPENING
        effort = max(effort, needed if proposer.lists else count)
        if search_cost(proposer, effort, count) >= len(nodes):
            return None


def _nearest_unindexed(wanted: Wanted, nodes: Ordinals, plan: str) -> tuple[Ordinals, Scores]:
    reading, _, space, query, k = wanted
    kernels, (saved, recent) = reading.snapshot.kernels, _split(space, nodes)
    if space.codes is None or not uses_codes(plan, len(saved), len(query), k):
        scores = score_vectors(kernels, space, nodes, query)
        best = kernels.top_k(scores, k)
        return nodes[best], scores[best]
    spans, codes = space.spans.sealed, space.codes.column.sealed
    if (packed := packed_codes(reading, space.spans, space.codes, saved)) is None:
        spans.check_rows(saved)
        _check_rows(space, codes, saved)
    found, scores, rescored = kernels.search_codes(
        space.codes.codebook, codes.data, space.saved_vectors, spans.data, saved, query, k, packed
    )
    _check_rows(space, space.vectors.sealed, rescored)
    return _with_recent(wanted, found, scores, recent)


def _with_recent(wanted: Wanted, found: Ordinals, scores: Scores, recent: Ordinals) -> tuple[Ordinals, Scores]:
    """The best of the saved nodes that were found, and of those in the tail."""
    if not len(recent):
        return found, scores
    kernels = wanted.reading.snapshot.kernels
    scores = np.concatenate([scores, score_vectors(kernels, wanted.space, recent, wanted.query)])
    best = kernels.top_k(scores, wanted.k)
    return np.concatenate([found, recent])[best], scores[best]


def _split(space: Space, nodes: Ordinals) -> tuple[Ordinals, Ordinals]:
    """Into the nodes that are in the files, and those in the tail."""
    saved = space.spans.sealed_rows
    cut = len(nodes) if len(nodes) and nodes[-1] < saved else nodes.searchsorted(np.uint32(saved))
    return nodes[:cut], nodes[cut:]


def _check_rows(space: Space, column: Checked, nodes: Ordinals) -> None:
    """Of a column that has a row for each passage. The nodes' spans have been checked."""
    if column.is_whole or not len(nodes):
        return
    spans = space.spans.sealed.data
    if 2 * len(nodes) > nodes[-1] - nodes[0]:
        column.check_range(int(spans[nodes[0], 0]), int(spans[nodes[-1]].sum()))
    else:
        firsts, counts = spans.take(nodes, axis=0).T
        column.check_rows(expand_ranges(firsts, counts) if np.count_nonzero(counts - 1) else firsts)
