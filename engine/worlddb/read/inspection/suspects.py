"""Narrows a world's timelines to the few that can be in conflict, without reading any of them.

A later start ends every open assertion before it. So two values hold at once only if the last start is shared, an
assertion has a stated end, or several stored timelines are read as one.
"""

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb.read.inspection.leads import Leads
from worlddb.read.select.selection import Reading


def suspect_timelines(reading: Reading, leads: Leads) -> BitMap:
    """Every part of each single-valued timeline in conflict, and some that are not."""
    view = reading.view
    single = BitMap.union(BitMap(), *map(view.tagged, leads.single))
    if not (parts := reading.known_only(single & reading.scope.structure)):
        return parts
    return parts & (leads.bounded | _tied(reading, parts) | _joined(view, leads.merged))


def _tied(reading: Reading, parts: BitMap) -> BitMap:
    """Those whose last start, among the assertions that count, is that of several."""
    view = reading.view
    timelines, facts = _postings(view, Tag.TIMELINE, parts.min(), parts.max())
    starts = view.columns["times"].take(facts)
    counts = (starts <= reading.time) & (facts < reading.known.node_count)
    counts &= np.isin(facts, to_ordinals(reading.withdrawn.retracted | view.erased()), invert=True)
    (distinct, places), starts = np.unique(timelines[counts], return_inverse=True), starts[counts]
    last = np.full(len(distinct), np.iinfo(np.int64).min)
    np.maximum.at(last, places, starts)
    return to_bitmap(distinct[np.bincount(places[starts == last[places]], minlength=len(distinct)) > 1])


def _joined(view: View, merged: BitMap) -> BitMap:
    """Those of a subject that is merged, or that has a timeline outside its own home."""
    subjects, parts = _postings(view, Tag.TIMELINE_OF, 0, view.tip.node_count)
    distinct, places = np.unique(subjects, return_inverse=True)
    traits = view.columns["traits"]
    abroad = subjects[traits.take(distinct)["home"][places] != traits.take(parts)["home"]]
    return to_bitmap(parts[np.isin(subjects, to_ordinals(merged | to_bitmap(abroad)))])


def _postings(view: View, tag: Tag, first: int, last: int) -> tuple[Ordinals, Ordinals]:
    """Return the tag's number and the node, for each node that has it with a number in that range. The nodes rise."""
    low, high = np.uint64(tag.of(first)), np.uint64(tag.of(last))
    numbers: list[Array] = []
    nodes: list[Array] = []
    for segment in view.segments:
        keys, offsets = segment.tags.keys.whole(), segment.tags.offsets.whole()
        start, end = keys.searchsorted(low), keys.searchsorted(high, "right")
        # The cast drops the tag's kind, which is in the highest byte.
        numbers.append(keys[start:end].astype(np.uint32).repeat(np.diff(offsets[start : end + 1])))
        nodes.append(segment.tags.between(low, high))
    order = (joined := np.concatenate(nodes)).argsort(kind="stable")
    return np.concatenate(numbers)[order], joined[order]
