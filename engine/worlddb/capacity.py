"""Refuses a commit that would take a store past what its projections can number in 32 bits."""

from worlddb.index.view import View
from worlddb.limits import TEXT_CHARACTERS, check_limit
from worlddb_ledger.draft import Draft
from worlddb_ledger.families import Family
from worlddb_ledger.reader import vector_key
from worlddb_ledger.vectors import dimensions_of, row_bytes

NODES_MAX = PASSAGES_MAX = 2**32 - 1


def check_capacity(draft: Draft, view: View) -> None:
    """`view` is of any earlier commit."""
    remedy = "Nothing was stored. Export some of its worlds to a new store, and write there."
    check_limit(draft.node_count, NODES_MAX, "Nodes in the store", remedy)
    indexed, later = len(view.columns["vectors"]), range(view.tip.node_count, draft.node_count)
    # No passage is empty, so most commits need no counting.
    if indexed + len(later) * TEXT_CHARACTERS <= PASSAGES_MAX:
        return
    if (dimensions := dimensions_of(draft, view.generation)) is not None:
        drafted = draft.overlay.changes[Family.VECTORS]
        written = range(later.start, draft.previous.node_count)
        keys = (vector_key(view.generation, number) for number in written)
        size = sum(len(draft.source.get(Family.VECTORS, key) or b"") for key in keys if key not in drafted)
        size += sum(map(len, filter(None, drafted.values())))
        check_limit(indexed + size // row_bytes(dimensions), PASSAGES_MAX, "Passages in the store", remedy)
