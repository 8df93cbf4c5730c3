"""Finds how hard a graph must be searched to keep recall, by asking it for the neighbours of its own rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from worlddb_kernels.ann import NOBODY, Proposer, nearest_rows
from worlddb_kernels.arrays import Floats, Integers, Ordinals, Rows
from worlddb_kernels.lists import Pause
from worlddb_kernels.metrics import unit_rows
from worlddb_kernels.numpy_backend import NumpyKernels

RECALL_WANTED = 0.97

_DEPTHS = (12, 40, 128, 400)
_QUERIES = 192
# A deep search averages over many neighbours, so fewer queries say as much.
_NEIGHBOURS_MAX = 6000
_OWN_ROWS = 64
_TIE = 1e-5
_WALK_MAX = 2048
# What the parts of a search cost, where comparing one row's 1-bit code costs 1.
_CALL_COST, _STEP_COST, _RESCORING_COST = 4000, 600, 80


class Setting(NamedTuple):
    """This many `proposals`, sought with this `effort`, held `recall` of the nearest `depth` rows."""

    depth: int
    effort: int
    proposals: int
    recall: float
    # As the number of 1-bit codes that could be searched in the same time.
    cost: int


def split_rows(owners: Ordinals) -> tuple[Integers, Integers]:
    """Return the rows that will serve as queries, and the others, on which an index may be trained."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(owners != NOBODY))
    return rows[:_QUERIES], rows[_QUERIES:]


def calibrate(
    proposer: Proposer, vectors: Rows, spans: Ordinals, owners: Ordinals, queries: Integers, pause: Pause
) -> list[Setting]:
    """Return for each depth the cheapest setting that keeps recall or, if there is none, the most thorough.

    A query's own node counts neither as wanted nor as found.
    """
    asked = unit_rows(vectors[queries])
    scores, rows = nearest_rows(vectors, asked, _DEPTHS[-1] + _OWN_ROWS, pause)
    is_other = (owners[rows] != owners[queries, None]) & (owners[rows] != NOBODY)
    kernels, settings = NumpyKernels(), list[Setting]()

    def recall_by_count(depth: int, effort: int, most: int) -> Floats:
        found, wanted = np.zeros(most), 0
        for place, row in enumerate(queries[: max(32, _NEIGHBOURS_MAX // depth)]):
            pause()
            true_nodes = np.unique(owners[rows[place][is_other[place]][:depth]])
            if not len(true_nodes):
                continue
            nodes, firsts = np.unique(proposer.propose(asked[place], most, effort)[0], return_index=True)
            is_hit = np.isin(nodes, true_nodes)
            last_score, next_scores = scores[place][is_other[place]][:depth][-1], scores[place][is_other[place]][depth:]
            if not len(next_scores) or next_scores[0] >= last_score - _TIE:
                # Among equals, any will do.
                real = (nodes >= 0) & (nodes != NOBODY) & (nodes != owners[row])
                exact = kernels.scan(vectors, spans, nodes[real].astype(np.uint32), asked[place], "cosine")
                is_hit[real] = exact >= last_score - _TIE
            found[np.sort(firsts[is_hit])[: len(true_nodes)]] += 1
            wanted += len(true_nodes)
        recalls: Floats = (found.cumsum() / max(wanted, 1)).astype(np.float32)
        return recalls

    for depth in _DEPTHS:
        best: Setting | None = None
        for effort, most in _ladder(depth, settings[-1].effort if settings else 1):
            if best is not None and best.recall >= RECALL_WANTED and search_cost(effort, depth) >= best.cost:
                break
            recalls = recall_by_count(depth, effort, most)
            # With room to spare, since a filter thins the proposals unevenly.
            count = min(most, max(2 * depth, 1 + int(recalls.searchsorted(RECALL_WANTED))))
            setting = Setting(depth, effort, count, float(recalls[count - 1]), search_cost(effort, count))
            if (
                best is None
                or best.recall < RECALL_WANTED
                or (setting.recall >= RECALL_WANTED and setting.cost < best.cost)
            ):
                best = setting
        settings += [best] if best else []
    return settings


def _ladder(depth: int, effort: int) -> Iterator[tuple[int, int]]:
    """Yield ever greater efforts, each with the most rows that are worth proposing."""
    effort = max(effort, 2 * depth)
    while True:
        yield effort, min(6 * depth + 128, effort)
        if effort >= _WALK_MAX:
            return
        effort = min(_WALK_MAX, effort + effort // 2)


def search_cost(effort: int, count: int) -> int:
    return _CALL_COST + _STEP_COST * effort + _RESCORING_COST * count


def is_deep_enough(scores: Floats, estimates: Floats, last_estimate: float, floor: float) -> bool:
    """Whether what was not proposed is unlikely to reach `floor`. The two arrays are in the order of the estimates.

    Calibration holds on average, and says little of a cluster that the graph's 8-bit vectors cannot tell apart.
    """
    # The first test fails where the estimates do not order the nodes, and the second where they are far off.
    is_ordered = scores[len(scores) // 2 :].max() < floor
    return bool(is_ordered and last_estimate + (scores - estimates).max() < floor)
