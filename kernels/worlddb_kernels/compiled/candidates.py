"""Nodes whose ceilings leave them in doubt. They wait, so that the likeliest are scored first and spare the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.compiled.best import (
    CEILING,
    CLOSENESS,
    FAILED,
    HAS_FLOOR,
    LEFT,
    SCALE,
    WAITING,
    Best,
    Stored,
    floor_of,
    score_nodes,
)
from worlddb_kernels.compiled.estimates import Rounded, to_estimate
from worlddb_kernels.compiled.intrinsics import BLOCK, block_reaching, trailing_zeros
from worlddb_kernels.compiled.jit import part, step
from worlddb_kernels.tuning import first_round_size

# Codes are compared, and nodes scored, this many at a time.
RUN = 256
# A band is scored each time that the waiting candidates have doubled from this. Past the most, half of them must go.
_WAITING_MIN, _WAITING_MAX = 1024, 16_384
ROOM = _WAITING_MAX + RUN

_BAND_MIN = 12
_HALVINGS = 24
_first_round_size = step(first_round_size)


class Search(NamedTuple):
    """All that one query's search works with. `leads` has a row for each of CEILING, SCALE and CLOSENESS."""

    stored: Stored
    query: Floats
    planes: Integers
    rounded: Rounded
    best: Best
    nodes: Ordinals
    leads: Floats
    band: Ordinals
    band_leads: Floats
    # A bit for each node that has been scored, if one may come up twice.
    seen: Bytes
    no_weights: NDArray[np.int32]


@step
def bar_of(search: Search) -> np.float32:
    """The ceiling that a candidate must reach."""
    if not search.best.counts[HAS_FLOOR]:
        return np.float32(-np.inf)
    return np.float32(to_estimate(np.float64(floor_of(search.best)), search.stored.metric, search.rounded))


@step
def enlist(
    search: Search, place: int, node: np.uint32, ceiling: np.float32, scale: np.float32, near: np.float32
) -> None:
    at, leads = np.uint64(place), search.leads
    search.nodes[at], leads[CEILING, at], leads[SCALE, at], leads[CLOSENESS, at] = node, ceiling, scale, near


@step
def make_room(search: Search) -> None:
    waiting = search.best.counts[WAITING]
    if waiting > min(2 * max(search.best.counts[LEFT], _WAITING_MIN), _WAITING_MAX):
        settle(search, waiting - 1 if waiting <= _WAITING_MAX else _WAITING_MAX // 2)


@part
def settle(search: Search, left: int) -> None:
    """Score candidates in ever wider bands of falling ceilings, until no more than `left` could still belong."""
    counts, nodes, leads, seen, band = search.best.counts, search.nodes, search.leads, search.seen, search.band
    ceilings, width = leads[CEILING], _BAND_MIN
    while counts[WAITING] > left:
        waiting, wanted = counts[WAITING], width if counts[HAS_FLOOR] else _first_round_size(len(search.best.heap))
        level, size = level_for(ceilings[:waiting], search.no_weights, wanted), 0
        for block in range(0, waiting, BLOCK):
            reaching = reaching_in(ceilings, block, waiting, level)
            while reaching:
                place, reaching = block + trailing_zeros(reaching), reaching & (reaching - 1)
                node = band[size] = nodes[place]
                for column in range(len(leads)):
                    search.band_leads[column, size] = leads[column, place]
                size += 1
                if node >> 3 < len(seen):
                    size -= seen[node >> 3] >> (node & 7) & 1
                    seen[node >> 3] |= 1 << (node & 7)
            if size > RUN - BLOCK or block + BLOCK >= waiting:
                score_nodes(search.stored, search.query, band[:size], search.band_leads, np.bool_(True), search.best)
                size = 0
        counts[HAS_FLOOR], width = 1, 2 * width
        bar = bar_of(search)
        for block in range(0, 0 if counts[FAILED] else waiting, BLOCK):
            reaching = reaching_in(ceilings, block, waiting, bar) & ~reaching_in(ceilings, block, waiting, level)
            while reaching:
                place, reaching = block + trailing_zeros(reaching), reaching & (reaching - 1)
                enlist(search, size, nodes[place], ceilings[place], leads[SCALE, place], leads[CLOSENESS, place])
                size += 1
        counts[WAITING] = counts[LEFT] = size


@step
def reaching_in(values: Floats, start: int, count: int, level: np.float32) -> int:
    """Return a bit for each value of the block that is `level` or more. The array has room for the whole block."""
    return int(block_reaching(values, start, level) & ~(-1 << min(count - start, BLOCK)))


@part
def level_for(values: Floats, weights: NDArray[np.int32], wanted: int) -> np.float32:
    """Return a level that values of about the wanted weight reach: no less, unless all together weigh less."""
    if weight_reaching(values, weights, np.float32(-np.inf)) <= wanted:
        return np.float32(-np.inf)
    low, high = np.float32(np.inf), np.float32(-np.inf)
    # A sample will do, since either end moves out if it is wrong.
    for place in range(0, len(values), 1 + len(values) // 32):
        if np.isfinite(values[place]):
            low, high = min(low, values[place]), max(high, values[place])
    level, is_bounded = np.float32(-np.inf), False
    for _ in range(_HALVINGS):
        middle = np.float32((low + high) / 2) if is_bounded else high
        weight = weight_reaching(values, weights, middle)
        if weight >= wanted:
            if weight <= wanted + wanted // 4:
                return middle
            level = middle
            low, high = middle, high if is_bounded else np.float32(3 * high - 2 * low + 1e-6)
        elif level == -np.inf and weight_reaching(values, weights, low) < wanted:
            low, high, is_bounded = np.float32(3 * low - 2 * high - 1e-6), low, True
        else:
            level, high, is_bounded = low, middle, True
    return level


@part
def weight_reaching(values: Floats, weights: NDArray[np.int32], level: np.float32) -> int:
    """With no weights, each value weighs 1."""
    total = np.uint32(0)
    if not len(weights):
        for place in range(len(values)):
            total = np.uint32(total + np.uint32(values[place] >= level))
        return int(total)
    for place in range(len(values)):
        total = np.uint32(total + (np.uint32(weights[place]) & np.uint32(-np.int32(values[place] >= level))))
    return int(total)
