"""`consolidate`: the passes in order, and their report."""

from msgspec import Struct

from worlddb.consolidate.extraction import Extraction
from worlddb.requests import Consolidate
from worlddb.store import Store
from worlddb.write.second_look import second_look
from worlddb_ledger.entries import Task


class Consolidation(Struct, frozen=True, kw_only=True):
    """What one call of `consolidate` did. The first two count events."""

    extracted: int = 0
    extractions_failed: int = 0
    proposals_dropped: int = 0
    merges_proposed: int = 0


def consolidate(store: Store, request: Consolidate) -> Consolidation:
    store.check_writable()
    if store.extractor is None:
        return Consolidation(merges_proposed=second_look(store))
    extraction = Extraction(store, store.extractor, isolate=True)
    # In the order of arrival, so that each batch sees the facts of those before it.
    durable = store.tip().node_count
    extraction.run([event for event, _ in store.ledger.unfinished(Task.EXTRACT) if event < durable])
    return Consolidation(
        extracted=extraction.extracted,
        extractions_failed=extraction.failed,
        proposals_dropped=extraction.dropped,
        merges_proposed=second_look(store),
    )
