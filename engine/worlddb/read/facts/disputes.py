"""Finds which of many nodes have ever had a `contradicts` edge, without looking at each one again for each read."""

from typing import NamedTuple

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.cache import Slot
from worlddb_ledger import INCOMING, OUTGOING, EdgeEntry, Family, Link, pack

_LOOKED_UP_AT_ONCE = 4096


class _Known(NamedTuple):
    """`found` is complete as of `tx`, for the nodes that were looked up and for all from `first_node` on."""

    tx: int
    first_node: int
    looked_up: BitMap
    found: BitMap


_KNOWN = Slot[_Known]()


def ever_disputed(snapshot: Snapshot, nodes: BitMap) -> BitMap:
    ledger, view = snapshot.ledger, snapshot.view
    kept = known = snapshot.caches.get(_KNOWN)
    if known is not None and known.tx < view.revised_tx:
        if view.revised_tx - known.tx > len(nodes) or known.tx < ledger.horizon().tx:
            known = None
        else:
            entries = (
                entry for commit in ledger.commits(known.tx, view.revised_tx) for entry in commit.decode_entries()
            )
            edges = (entry for entry in entries if isinstance(entry, EdgeEntry) and entry.type == Link.CONTRADICTS)
            known = known._replace(
                found=known.found | BitMap(end for edge in edges for end in (edge.source, edge.target))
            )
    if known is None:
        # The edge is a revision, so a node that came after the last one has none.
        unrevised = ledger.tip(min(max(view.revised_tx, ledger.horizon().tx), view.tip.tx)).node_count
        known = _Known(view.tip.tx, unrevised, BitMap(), BitMap())
    if known.tx < view.tip.tx:
        known = known._replace(tx=view.tip.tx)
    new = nodes - known.looked_up
    new.remove_range(known.first_node, max(known.first_node, view.tip.node_count))
    if new:
        link, found = pack(Link.CONTRADICTS), known.found.copy()
        for first in range(0, len(new), _LOOKED_UP_AT_ONCE):
            some = new[first : first + _LOOKED_UP_AT_ONCE]
            prefixes = {table + pack(node) + link: node for table in (INCOMING, OUTGOING) for node in some}
            found.update(prefixes[used] for used in ledger.storage.used_prefixes(Family.TABLES, prefixes))
        known = known._replace(looked_up=known.looked_up | new, found=found)
    if known is not kept:
        snapshot.caches.put(_KNOWN, None, known, 2 * len(known.looked_up))
    return known.found & nodes
