"""Narrows a world's timelines to the few that can be in conflict, without reading any of them.

A later start ends every open assertion before it. So two values hold at once only if the last start is shared, an
assertion has a stated end, or several stored timelines are read as one.
"""

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import to_bitmap
from worlddb.index.tags import Tag
from worlddb.read.facts.assertions import Assertions, joined_timelines, single_timelines
from worlddb.read.facts.veils import has_veils
from worlddb.read.select.selection import Reading
from worlddb_ledger import FOREVER, Kind


def suspect_timelines(reading: Reading) -> BitMap:
    """A part of each single-valued timeline in conflict, and of some that are not."""
    view = reading.view
    parts = reading.known_only(reading.scope.structure & view.tagged(Tag.KIND.of(Kind.TIMELINE)))
    single, joined = single_timelines(reading, parts), parts & joined_timelines(reading)
    # A part that erasure took out of sight may be what makes a timeline single-valued.
    suspects = joined if has_veils(reading) else joined & (single | view.flags.twinned)
    if not single:
        return suspects
    rows = Assertions.begun(reading, reading.scope.members & view.tagged(Tag.KIND.of(Kind.FACT)))
    places = rows.timelines - rows.timelines.min(initial=single.min())
    is_last = rows.starts == rows.last_starts(places)
    is_tied = np.bincount(places, is_last)[places] > 1
    is_bounded = (rows.ends > reading.time) & (rows.ends != FOREVER)
    return suspects | (single & to_bitmap(rows.timelines[is_tied | is_bounded]))
