"""Searches a space's HNSW graph, which only `plan="hnsw"` does. The graph knows nothing of scopes."""

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.vectors.ann import Ann
from worlddb.index.vectors.space import Space
from worlddb_kernels import Kernels
from worlddb_kernels.calibration import RECALL_WANTED, is_deep_enough, search_cost
from worlddb_kernels.tuning import JUDGED_MIN

_DEEPENING = 4
# The proposals must hold this much of the eligible nodes that they would if the `k`th lay at the calibrated depth.
_FILLED_SHARE = 0.7


def propose(kernels: Kernels, space: Space, graph: Ann, nodes: Ordinals, query: Array, k: int) -> Ordinals | None:
    """Return those of the sorted nodes that the graph proposes, or None if the codes should answer.

    The search is widened until the proposals themselves show that little can have been missed.
    """
    # The fewer rows pass the filter, the deeper lies the `k`th that does.
    settings, depth = graph.coverage.settings, k * max(1, graph.coverage.rows / len(nodes))
    deep_enough = [each for each in settings if each.depth >= depth] or settings[-1:]
    setting = next((each for each in deep_enough if each.recall >= RECALL_WANTED), deep_enough[0])
    effort, count = setting.effort, _DEEPENING * setting.proposals // 2
    while True:
        owners, estimates = graph.proposer().propose(query, count, effort)
        # The -1 of a short list becomes a number that no node has.
        found, places = np.unique(owners.astype(np.uint32), return_index=True)
        is_kept = nodes.take(nodes.searchsorted(found), mode="clip") == found
        found, places = found[is_kept], places[is_kept]
        # The filter follows topic and the query lies elsewhere, where recall was never measured.
        if len(found) < max(k, _FILLED_SHARE * k * setting.proposals / setting.depth):
            return None
        scores, order = space.scores(kernels, found, query), places.argsort()
        floor = float(np.sort(scores)[-max(k, JUDGED_MIN) :][0])
        if owners[-1] < 0 or is_deep_enough(scores[order], estimates[places[order]], estimates[-1], floor):
            return np.asarray(found, np.uint32)
        count *= _DEEPENING
        if search_cost(effort := max(effort, count), count) >= len(nodes):
            return None
