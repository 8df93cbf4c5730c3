"""Hands a batch of searches to the GPU, if the device finds that worth it."""

from collections.abc import Sequence

import numpy as np

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Array
from worlddb.index.vectors.space import Space
from worlddb.read.select.eligible import Eligible
from worlddb_kernels import Nearest, Scope, Table


def nearest_on_gpu(
    snapshot: Snapshot, space: Space, scopes: Sequence[Eligible], queries: Array, k: int
) -> Nearest | None:
    """Return each unit query's exact best of its scope's saved nodes, or None if that is left to the CPU."""
    device, saved = snapshot.device, space.spans.sealed_rows
    # Only for unit rows does half precision have a known error.
    if not space.saved_rows or space.record.metric != "cosine":
        return None
    if not device.for_search(sum(each.size for each in scopes), *space.saved_vectors.shape):
        return None
    space.vectors.sealed.whole()
    table = Table(space.saved_vectors, space.spans.sealed.whole(), space.identity)
    own = {each: Scope(each.nodes[: each.nodes.searchsorted(np.uint32(saved))]) for each in set(scopes)}
    found = device.run(lambda kernels: kernels.nearest_many(table, [own[each] for each in scopes], queries, k))
    return None if found is None else Nearest.of(found, k)
