"""What stays on the disk for each erased event, once `optimize` has run."""

import tempfile

import worlddb

from .workloads import draw_vectors, unit

EVENTS = 5000


class Erasure:
    params = (1, 1000)
    param_names = ("events in a commit",)
    timeout = 300

    @unit("bytes")
    def track_bytes_left(self, batch):
        vectors = draw_vectors(EVENTS, 1)
        with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, embedder=None, sync=False) as db:
            world = db.world("a")
            world.erase(world.add("The store's fixed cost is measured first.", vectors=vectors[:1]).ids)
            before, ids = _optimized_bytes(db), []
            for first in range(0, EVENTS, batch):
                rows = range(first, first + batch)
                events = [{"content": f"Pallet {n} was moved.", "at": "2026-06-08", "key": str(n)} for n in rows]
                ids += world.add(events, vectors=vectors[first : first + batch]).ids
            world.erase(ids)
            return (_optimized_bytes(db) - before) / EVENTS


def _optimized_bytes(db):
    db.optimize()
    stats = db.stats()
    return stats.ledger_bytes + stats.index_bytes
