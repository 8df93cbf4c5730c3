"""Hands a batch of searches to the GPU, if the device finds that faster."""

import time
from collections.abc import Callable, Sequence
from operator import attrgetter

from worlddb.core.device import SearchBatch
from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Array
from worlddb.index.vectors.space import Space
from worlddb.read.select.eligible import Eligible
from worlddb_kernels import Nearest, Table

_SIZE = attrgetter("size")


def nearest_on_either(
    snapshot: Snapshot,
    space: Space,
    scopes: Sequence[Eligible],
    queries: Array,
    k: int,
    is_exact: bool,
    finish: Callable[[Nearest | None], Nearest],
) -> Nearest:
    """`finish` does the CPU's part. It gets the GPU's best of the saved nodes, or None if all is left to it."""
    device = snapshot.device
    # Only for unit rows does half precision have a known error.
    if not space.saved_rows or space.record.metric != "cosine":
        return finish(None)
    if device.choice == "cuda":
        return _finished(space, nearest_on_gpu(snapshot, space, scopes, queries, k), finish)
    searched_rows = sum(map(_SIZE, scopes))
    batch = SearchBatch(space.identity, space.saved_rows, queries.shape[1], is_exact, len(scopes), searched_rows, k)
    is_on_gpu, start = device.for_search(batch), time.perf_counter()
    found = _finished(space, nearest_on_gpu(snapshot, space, scopes, queries, k) if is_on_gpu else None, finish)
    device.record(batch, is_on_gpu, time.perf_counter() - start)
    return found


def nearest_on_gpu(
    snapshot: Snapshot, space: Space, scopes: Sequence[Eligible], queries: Array, k: int
) -> Nearest | None:
    """Return each unit query's exact best of its scope's saved nodes, or None if the GPU failed."""
    space.vectors.sealed.whole()
    table = Table(space.saved_vectors, space.spans.sealed.whole(), space.identity)
    return snapshot.device.run(lambda kernels: kernels.nearest_many(table, scopes, queries, k))


def _finished(space: Space, found: Nearest | None, finish: Callable[[Nearest | None], Nearest]) -> Nearest:
    return finish(found) if found is None or len(space.spans.tail) else found
