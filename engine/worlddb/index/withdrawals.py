"""Which nodes no longer hold, or never did. A fact's end is its timeline's business, and is not here."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, to_bitmap
from worlddb_ledger import BEGINNING, FOREVER


class Ending(IntEnum):
    END = 1
    END_WITHDRAWN = 2
    RETRACTED = 3


class Withdrawn(NamedTuple):
    """What the first `rows` endings hide, at any valid time from `since` up to `until`. Never change the bitmaps."""

    rows: int = 0
    since: int = BEGINNING
    until: int = FOREVER
    retracted: BitMap = BitMap()
    # The retracted nodes, and those that have ended.
    hidden: BitMap = BitMap()
    # Those that a correction stands in for, at every valid time. An amended fact is retracted instead.
    amended: BitMap = BitMap()


def fold_endings(before: Withdrawn, endings: Array, time: int) -> Withdrawn:
    """Add later rows. A withdrawn end must be folded together with the end that it withdraws."""
    ends = endings[(endings["kind"] == Ending.END) & _in_force(endings)]
    is_past = ends["at"] <= time
    retracted = to_bitmap(endings["node"][endings["kind"] == Ending.RETRACTED])
    return Withdrawn(
        before.rows + len(endings),
        int(ends["at"][is_past].max(initial=before.since)),
        int(ends["at"][~is_past].min(initial=before.until)),
        before.retracted | retracted,
        before.hidden | retracted | to_bitmap(ends["node"][is_past]),
        before.amended | to_bitmap(ends["node"][ends["at"] == BEGINNING]),
    )


def last_of_each(first: Array, second: Array) -> Array:
    """Return a mask of the rows that are the last with their pair of node numbers."""
    _, places = np.unique((first.astype(np.uint64) << np.uint64(32) | second)[::-1], return_index=True)
    mask = np.zeros(len(first), np.bool_)
    mask[len(first) - 1 - places] = True
    return mask


def _in_force(endings: Array) -> Array:
    if not (endings["kind"] == Ending.END_WITHDRAWN).any():
        return np.ones(len(endings), np.bool_)
    in_force: Array = (endings["by"] == 0) | last_of_each(endings["node"], endings["by"])
    return in_force
