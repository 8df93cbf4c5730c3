"""Keeps a pack to the period that its question names.

When something was said is not always when it was so. So a period drops a candidate only in favour of one that answers
about as well, or where the question asks what happened.
"""

from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array
from worlddb.index.tags import Tag
from worlddb.read.rank.candidates import Pool
from worlddb.text.dates import date_ranges
from worlddb_ledger import BEGINNING, DAY_US, FOREVER, Kind, Moment

# In log-odds, without what a date adds. Within this of the best, a candidate may answer as well as the best does.
_MARGIN = 3.0
# Things are often told this long after they happen.
_TOLD_WITHIN_US = 5 * DAY_US
_READ_FOR_DATES, _READ_CHARACTERS = 8, 2000


class Bounded(NamedTuple):
    places: Array
    # When the repeats and the updates of those candidates may have been said.
    period: tuple[int, int] = BEGINNING, FOREVER
    # Whether the best is from before the period, and may have held through it.
    is_carried: bool = False


def bound(pool: Pool, fused: Array, on_topic: Array, places: Array, period: tuple[int, int]) -> Bounded:
    """`places` are in the pool, best first. The other arrays have an item for each of its nodes."""
    question, layout, (start, end) = pool.question, pool.layout, period
    starts, fused, on_topic = layout.starts(pool.reading.view)[places], fused[places], on_topic[places]
    inside = (start <= starts) & (starts < end)
    is_said_inside = inside.copy()
    if "dates" in pool.lanes:
        inside |= pool.lanes["dates"][places] > 0
    if not question.has_topic:
        return Bounded(places[inside], period)
    topic = fused if pool.for_dates is None else fused - pool.for_dates[places]
    is_good = on_topic & (topic >= topic.max(initial=-np.inf) - _MARGIN)
    if quoted := [row for row, term in enumerate(question.terms) if term in question.timing.quoted]:
        inside |= pool.counts[quoted][:, places].all(axis=0) & is_good
    if end - start > 366 * DAY_US:
        # Too long for the lane to look up each of its days.
        unread = np.flatnonzero(is_good & ~inside)[:_READ_FOR_DATES]
        inside[unread] = _speak_of(pool, layout.nodes[places[unread]].tolist(), period)
    # A fact has a period of its own, which the ledger has judged.
    is_fact = layout.mask(pool.reading.view.tagged(Tag.KIND.of(Kind.FACT)))[places]
    if (inside & is_good).any():
        answering, others = inside & on_topic, is_fact & ~inside
        if not question.timing.is_range:
            others |= np.where(inside, ~on_topic, fused > fused[answering].max() - _MARGIN / 2)
        said = period if (is_said_inside & is_good).any() else (BEGINNING, FOREVER)
        return Bounded(np.concatenate([places[answering], places[others]]), said)
    is_told_late = (end <= starts) & (starts < end + _TOLD_WITHIN_US) & (end - start >= DAY_US) & (start > BEGINNING)
    if question.timing.is_range and question.timing.asks == "event":
        return Bounded(places[is_fact | (on_topic & (inside | is_told_late))])
    is_by_then = (starts < end) | is_told_late | inside
    order = np.lexsort((-topic, ~is_by_then))
    if not (is_by_then & on_topic).any():
        return Bounded(places)
    return Bounded(places[order], (BEGINNING, end), bool(starts[order[0]] < start))


def _speak_of(pool: Pool, nodes: list[int], period: tuple[int, int]) -> list[bool]:
    stored = pool.reading.snapshot.ledger.standing(nodes, pool.reading.view.tip)
    dates = (date_ranges(each.content().text[:_READ_CHARACTERS], Moment(each.start)) for each in stored)
    return [any(days.start_us < period[1] and period[0] < days.end_us for days in own) for own in dates]
