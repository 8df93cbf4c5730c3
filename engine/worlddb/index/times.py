"""Finds nodes by time. Each is tagged with the second in which it starts, and a column has the microsecond."""

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb_ledger import BEGINNING, FOREVER

_TICK_BITS = 20
_WIDENING = 8


def start_tags(starts: Array) -> Array:
    """Tags that rise with the time."""
    ticks = (starts >> _TICK_BITS) - (BEGINNING >> _TICK_BITS)
    tags: Array = ticks.astype(np.uint64) | np.uint64(Tag.START.of(0))
    return tags


def dated_within(view: View, nodes: BitMap, since_us: int | None, until_us: int | None) -> BitMap:
    """Those whose `at` is in `[since, until)`."""
    # An undated node has the time BEGINNING.
    since, until = BEGINNING + 1 if since_us is None else since_us, FOREVER if until_us is None else until_us
    return _within(view, nodes, "times", since, until)


def starting_within(view: View, nodes: BitMap, since_us: int, until_us: int) -> BitMap:
    """Likewise, but an undated node starts when it was recorded."""
    return _within(view, nodes, "starts", since_us, until_us)


def _within(view: View, nodes: BitMap, column: str, since: int, until: int) -> BitMap:
    """It reads the nodes or the range, whichever has fewer."""
    low, high = start_tags(np.array([since, until]))
    if sum(segment.tags.count_between(low, high) for segment in view.segments) < len(nodes):
        nodes = nodes & _tagged_between(view, low, high)
    numbers = to_ordinals(nodes)
    times = view.columns[column].take(numbers)
    return to_bitmap(numbers[(times >= since) & (times < until)])


def next_by_start(view: View, nodes: BitMap, last: int | None, count: int, backward: bool) -> list[int]:
    """The `count` nodes that follow `last` in the order of (start, number)."""
    sign, starts = -1 if backward else 1, view.columns["starts"]
    from_us = -sign * FOREVER if last is None else int(starts.row(last))

    def following(numbers: Ordinals) -> list[int]:
        times, order = sign * (starts.take(numbers) - from_us), sign * numbers.astype(np.int64)
        kept = np.flatnonzero((times > 0) | ((times == 0) & (order > sign * (last or 0))))
        found: list[int] = numbers[kept[np.lexsort((order[kept], times[kept]))[:count]]].tolist()
        return found

    near, far = start_tags(np.array([from_us, sign * FOREVER]))
    reach = _WIDENING * count
    while reach * len(view.segments) < len(nodes):
        # Every node up to the nearest of the segments' edges is read, so none that comes earlier is missed.
        edges = [each.tags.key_beyond(near, -reach if backward else reach) for each in view.segments]
        edge = (max if backward else min)([far, *(each for each in edges if each is not None)])
        found = following(to_ordinals(nodes & _tagged_between(view, min(near, edge), max(near, edge))))
        if len(found) == count or edge == far:
            return found
        reach *= _WIDENING
    return following(to_ordinals(nodes))


def _tagged_between(view: View, low: np.generic, high: np.generic) -> BitMap:
    return BitMap().union(*(to_bitmap(segment.tags.between(low, high)) for segment in view.segments))
