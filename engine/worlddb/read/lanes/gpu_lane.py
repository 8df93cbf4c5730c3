"""Hands a batch of searches to the GPU, if the device finds that worth it."""

from collections.abc import Sequence
from operator import attrgetter

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Array
from worlddb.index.vectors.space import Space
from worlddb.read.select.eligible import Eligible
from worlddb_kernels import Nearest, Table


def nearest_on_gpu(
    snapshot: Snapshot, space: Space, scopes: Sequence[Eligible], queries: Array, k: int
) -> Nearest | None:
    """Return each unit query's exact best of its scope's saved nodes, or None if that is left to the CPU."""
    device = snapshot.device
    # Only for unit rows does half precision have a known error.
    if not space.saved_rows or space.record.metric != "cosine":
        return None
    if not device.for_search(sum(map(attrgetter("size"), scopes)), *space.saved_vectors.shape):
        return None
    space.vectors.sealed.whole()
    table = Table(space.saved_vectors, space.spans.sealed.whole(), space.identity)
    return device.run(lambda kernels: kernels.nearest_many(table, scopes, queries, k))
