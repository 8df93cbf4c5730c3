"""Keeps the worlds' hashes near the head, so that the first one after a load need not read the whole log."""

from worlddb.core.store import Store
from worlddb.jobs.scheduler import Steps, Wait, Work

# A caller works out the hashes of this many in a twentieth of a second.
_BEHIND_NODES = 16_384


def keep_hashes_up(store: Store) -> Steps:
    while True:
        yield _more_nodes(store)
        behind = _BEHIND_NODES
        while 2 * behind >= _BEHIND_NODES:
            yield Work("hashing the worlds")
            with store.hashing:
                reached = store.hashes.step_towards(store.shown.tx)
            behind = store.shown.node_count - store.ledger.tip(reached).node_count


def _more_nodes(store: Store) -> Wait:
    enough = store.shown.node_count + _BEHIND_NODES
    return Wait("more nodes", until=lambda: store.shown.node_count >= enough)
