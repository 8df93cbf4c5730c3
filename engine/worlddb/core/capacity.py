"""Refuses a commit that would take a store past what its projections can number in 32 bits."""

from worlddb.index.view import View
from worlddb.limits import TEXT_CHARACTERS, check_limit
from worlddb_ledger import SPAN_BYTES, Draft, Family, served_spaces, vector_key

NODES_MAX = PASSAGES_MAX = 2**32 - 1


def check_capacity(draft: Draft, view: View) -> None:
    """`view` is of any earlier commit."""
    remedy = "Nothing was stored. Export some of its worlds to a new store, and write there."
    if draft.node_count > NODES_MAX and draft.forgotten():
        remedy = "Nothing was stored. Close the store and open it, with room for a copy, to free the unused numbers."
    check_limit(draft.node_count, NODES_MAX, "Nodes in the store", remedy)
    later = range(view.tip.node_count, draft.node_count)
    # No passage is empty, so most commits need no counting.
    if view.spaces.rows + len(later) * TEXT_CHARACTERS <= PASSAGES_MAX:
        return
    drafted = draft.overlay.changes[Family.VECTORS]
    for space in served_spaces(draft):
        written = (vector_key(space.number, number) for number in range(later.start, draft.previous.node_count))
        size = sum(len(draft.source.get(Family.VECTORS, key) or b"") for key in written if key not in drafted)
        prefix = space.number.to_bytes(2)
        size += sum(len(each) for key, each in drafted.items() if each and key.startswith(prefix))
        indexed = len(own.vectors) if (own := view.spaces.by_name.get(space.name)) else 0
        check_limit(indexed + size // (SPAN_BYTES + space.vector_bytes), PASSAGES_MAX, "Passages in the store", remedy)
