"""Copies the codes of a busy scope side by side. Scattered, they take three times as long to read."""

import numpy as np

from worlddb.index.arrays import Ordinals, expand_ranges
from worlddb.index.cache import Slot
from worlddb.index.columns import Column
from worlddb.index.vectors.codes import Codes
from worlddb.read.select.selection import Reading
from worlddb_kernels import Packed

# Packing costs about as much as this many searches save.
_FROM_SEARCHES = 3
_FROM_NODES = 4096
# Of the cache, so that one scope cannot drive out the others.
_SHARE_MAX = 1 / 4


# How often the nodes have been searched with no copy; or which nodes they are, and their copy.
_PACKED = Slot[tuple[int, Ordinals | None, Packed | None]]()


def packed_codes(reading: Reading, spans: Column, codes: Codes, nodes: Ordinals) -> Packed | None:
    """`nodes` are saved ones, so a write to the scope spoils its copy only once that is saved too."""
    cache = reading.snapshot.caches
    if len(nodes) < _FROM_NODES or 2 * len(nodes) > nodes[-1] - nodes[0]:
        return None
    key = (codes.column.stored.file, len(nodes), *nodes[:: len(nodes) // 8].tolist())
    searches, packed_nodes, packed = cache.get(_PACKED, key) or (0, nodes, None)
    if packed is not None and packed_nodes is not None and np.array_equal(packed_nodes, nodes):
        return packed
    if searches + 1 < _FROM_SEARCHES or len(nodes) * codes.codebook.code_bytes > _SHARE_MAX * cache.budget_bytes:
        cache.put(_PACKED, key, (searches + 1, None, None), 0)
        return None
    firsts, counts = spans.take(nodes).T
    if int(counts.sum()) * codes.codebook.code_bytes > _SHARE_MAX * cache.budget_bytes:
        cache.put(_PACKED, key, (0, None, None), 0)
        return None
    own = np.stack([counts.cumsum(dtype=np.uint32) - counts, counts], axis=1)
    made = Packed(codes.column.take(expand_ranges(firsts, counts)), own, np.arange(len(nodes), dtype=np.uint32))
    cache.put(_PACKED, key, (0, nodes, made), sum(part.nbytes for part in (nodes, *made)))
    return made
