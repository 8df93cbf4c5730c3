"""Remembers which nodes a search's filter lets through, so that asking again before the next commit costs a lookup."""

from typing import NamedTuple

import msgspec

from worlddb.core.snapshot import Snapshot
from worlddb.index.cache import Slot
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger import BEGINNING, FOREVER

_encode = msgspec.json.Encoder().encode


class _Kept(NamedTuple):
    tx: int
    # The clock's times at which it holds, since a memory may end with no commit.
    since: int
    until: int
    eligible: Eligible


_KEPT = Slot[_Kept]()


def eligible_for_search(snapshot: Snapshot, wanted: Filter) -> Eligible:
    """As `Reading.eligible`, without entities."""
    kept, tip = snapshot.caches.get(_KEPT, key := _encode(wanted)), snapshot.view.tip
    now = max(tip.recorded_at or 0, snapshot.ledger.clock_us())
    if kept is not None and kept.tx == tip.tx and kept.since <= now < kept.until:
        return kept.eligible
    reading = Reading(snapshot, wanted)
    eligible, is_of_now = reading.eligible(entities=False), wanted.valid_at is None and wanted.known_at is None
    times = (reading.withdrawn.since, reading.withdrawn.until) if is_of_now else (BEGINNING, FOREVER)
    snapshot.caches.put(_KEPT, key, _Kept(tip.tx, *times, eligible), len(key) + eligible.bitmap.__sizeof__())
    return eligible
