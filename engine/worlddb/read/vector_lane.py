"""The vector lane: scores eligible nodes, and nothing else, through the kernels."""

import numpy as np
from numpy.typing import NDArray

from worlddb.index.ann import Ann
from worlddb.index.arrays import Ordinals, expand_ranges
from worlddb.index.view import View
from worlddb.read.gpu_lane import GPU_PLANS, Wanted, nearest_saved
from worlddb.read.packing import packed_codes
from worlddb.read.planner import choose_setting, is_enough, uses_codes
from worlddb.read.selection import Eligible, Reading
from worlddb.requests import Order
from worlddb_kernels import Kernels
from worlddb_kernels.ann import has_faiss
from worlddb_kernels.calibration import search_cost
from worlddb_kernels.widening import JUDGED_MIN, is_deep_enough
from worlddb_ledger.errors import Unavailable

Scores = NDArray[np.float32]

_DEEPENING = 4


def score_vectors(kernels: Kernels, view: View, nodes: Ordinals, query: Scores) -> Scores:
    """Return each node's cosine with its nearest passage, or -inf if it has no vector. `nodes` is sorted."""
    vectors, spans = view.columns["vectors"], view.columns["spans"]
    saved, recent = _split(view, nodes)
    scores = np.full(len(nodes), -np.inf, np.float32)
    if len(saved) and vectors.sealed_rows:
        spans.sealed.check_rows(saved)
        _check_rows(view, "vectors", saved)
        scores[: len(saved)] = kernels.scan(vectors.sealed.data, spans.sealed.data, saved, query)
    if len(recent) and len(vectors.tail):
        tail_spans = spans.take(recent)
        tail_spans[:, 0] -= vectors.sealed_rows
        scores[len(saved) :] = kernels.scan(vectors.tail, tail_spans, np.arange(len(recent), dtype=np.uint32), query)
    return scores


def nearest(reading: Reading, eligible: Eligible, query: Scores, k: int, plan: str) -> tuple[Ordinals, Scores]:
    """Return the `k` nodes nearest the query, best first, with their exact cosines."""
    kernels, view, nodes = reading.store.kernels, reading.view, eligible.nodes
    wanted, is_forced = Wanted(reading, eligible, query, k), plan in ("ivf", "hnsw")
    if plan in GPU_PLANS and (on_gpu := nearest_saved(wanted)) is not None:
        return _with_recent(reading, *on_gpu, _split(view, nodes)[1], query, k)
    ann = _index_for(reading, plan)
    covered = int(nodes.searchsorted(np.uint32(ann.coverage.nodes))) if ann else 0
    if ann is None or not covered or (proposed := _proposed(reading, ann, nodes[:covered], query, k, plan)) is None:
        if is_forced and (on_gpu := nearest_saved(wanted)) is not None:
            return _with_recent(reading, *on_gpu, _split(view, nodes)[1], query, k)
        return _nearest_unindexed(reading, nodes, query, k, plan)
    found, scores = proposed
    if covered < len(nodes):
        newer, newer_scores = _nearest_unindexed(reading, nodes[covered:], query, k, plan)
        found, scores = np.concatenate([found, newer]), np.concatenate([scores, newer_scores])
    best = kernels.top_k(scores, k)
    return found[best], scores[best]


def plan_of(order: Order) -> str:
    """Raises unless the plan can run here, however small the scope is."""
    plan = "exact" if order.exact else order.plan
    if plan in ("ivf", "hnsw") and not has_faiss():
        raise Unavailable(
            f"plan={plan!r} needs FAISS. Install the extra with pip install 'worlddb[ann]', or use plan='auto'."
        )
    return plan


def _index_for(reading: Reading, plan: str) -> Ann | None:
    if plan == "auto":
        return reading.view.anns.get("ivf")
    if plan in ("ivf", "hnsw"):
        return reading.store.index.forced_ann(reading.view, "ivf" if plan == "ivf" else "hnsw")
    return None


def _proposed(
    reading: Reading, ann: Ann, nodes: Ordinals, query: Scores, k: int, plan: str
) -> tuple[Ordinals, Scores] | None:
    """Return those of `nodes` that the index proposes, sorted, and their scores; or None if the codes should answer.

    The search is widened until the proposals themselves show that little can have been missed.
    """
    setting = choose_setting(plan, ann.coverage, len(nodes), k)
    if setting is None or not has_faiss():
        return None
    on_gpu = plan == "ivf" and reading.store.device.choice == "cuda" and ann is reading.view.anns.get("ivf")
    proposer = (
        ann.proposer_on_gpu(reading.view.columns) if on_gpu and reading.store.device.for_faiss() else ann.proposer()
    )
    effort, count = setting.effort, _DEEPENING * setting.proposals // 2
    while True:
        owners, estimates = proposer.propose(query, count, effort)
        # The -1 of a short list becomes a number that no node has.
        found, places = np.unique(owners.astype(np.uint32), return_index=True)
        is_kept = nodes.take(nodes.searchsorted(found), mode="clip") == found
        found, places = found[is_kept], places[is_kept]
        if not is_enough(setting, len(found), k):
            return None
        scores = score_vectors(reading.store.kernels, reading.view, found, query)
        best, order = np.sort(scores)[-max(k, JUDGED_MIN) :].tolist(), places.argsort()
        is_deep = owners[-1] < 0 or is_deep_enough(scores[order], estimates[places[order]], estimates[-1], best[0])
        needed = proposer.effort_needed(query, best[-k])
        if is_deep and needed <= effort:
            return found, scores
        count *= 1 if is_deep else _DEEPENING
        effort = max(effort, needed if proposer.lists else count)
        if search_cost(proposer, effort, count) >= len(nodes):
            return None


def _nearest_unindexed(reading: Reading, nodes: Ordinals, query: Scores, k: int, plan: str) -> tuple[Ordinals, Scores]:
    kernels, view = reading.store.kernels, reading.view
    saved, recent = _split(view, nodes)
    if view.codebook is None or not uses_codes(plan, len(saved), len(query), k):
        scores = score_vectors(kernels, view, nodes, query)
        best = kernels.top_k(scores, k)
        return nodes[best], scores[best]
    vectors, spans, codes = (view.columns[name].sealed for name in ("vectors", "spans", "codes"))
    if (packed := packed_codes(reading, saved)) is None:
        spans.check_rows(saved)
        _check_rows(view, "codes", saved)
    found, scores, rescored = kernels.search_codes(
        view.codebook, codes.data, vectors.data, spans.data, saved, query, k, packed
    )
    _check_rows(view, "vectors", rescored)
    return _with_recent(reading, found, scores, recent, query, k)


def _with_recent(
    reading: Reading, found: Ordinals, scores: Scores, recent: Ordinals, query: Scores, k: int
) -> tuple[Ordinals, Scores]:
    """The best of the saved nodes that were found, and of those in the tail."""
    if not len(recent):
        return found, scores
    kernels = reading.store.kernels
    scores = np.concatenate([scores, score_vectors(kernels, reading.view, recent, query)])
    best = kernels.top_k(scores, k)
    return np.concatenate([found, recent])[best], scores[best]


def _split(view: View, nodes: Ordinals) -> tuple[Ordinals, Ordinals]:
    """Into the nodes that are in the files, and those in the tail."""
    saved = view.columns["spans"].sealed_rows
    cut = len(nodes) if len(nodes) and nodes[-1] < saved else nodes.searchsorted(np.uint32(saved))
    return nodes[:cut], nodes[cut:]


def _check_rows(view: View, name: str, nodes: Ordinals) -> None:
    """Of a column that has a row for each passage. The nodes' spans have been checked."""
    column, spans = view.columns[name].sealed, view.columns["spans"].sealed.data
    if column.is_whole or not len(nodes):
        return
    if 2 * len(nodes) > nodes[-1] - nodes[0]:
        column.check_range(int(spans[nodes[0], 0]), int(spans[nodes[-1]].sum()))
    else:
        firsts, counts = spans.take(nodes, axis=0).T
        column.check_rows(expand_ranges(firsts, counts) if np.count_nonzero(counts - 1) else firsts)
