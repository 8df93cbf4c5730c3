"""Turns the rows that a GPU proposes for a batch into each query's exact best nodes."""

import numpy as np

from worlddb_kernels.arrays import Bytes, Floats, Integers, Keys, Ordinals
from worlddb_kernels.compiled.intrinsics import COSINE, compare, float_at, prefetch, prefetch_row
from worlddb_kernels.compiled.jit import kernel, reads, step, writes
from worlddb_kernels.compiled.passes import END, LISTED, PLACE, QUERY

UNSURE = -1

# The most that rounding two unit vectors to half precision can move their dot product, and some for the sums.
_HALF_ERROR = 2**-10 + 1e-4
# What a key adds to its score.
KEY_OFFSET = 4
_ROWS_AHEAD = 2

_PROPOSED = (reads("uint64", 2), reads("uint32", 2), reads("uint32"), reads("uint32"))


@kernel(*_PROPOSED, reads("uint8", 2), reads("float32", 2), writes("uint32", 2), writes("float32", 2), writes("int64"))
def rescore_proposals(
    keys: Keys,
    asked: Ordinals,
    words: Ordinals,
    owners: Ordinals,
    vectors: Bytes,
    queries: Floats,
    nodes: Ordinals,
    scores: Floats,
    counts: Integers,
) -> bool:
    """Fill the rows of the last three that `asked` names. Return False if a proposal is outside its scope.

    A query's keys fall. They are scored until the next is too low for its row to be among the best, whatever half
    precision did to it. If they run out before that, the query's count is `UNSURE`.
    """
    depth, k, row_bytes = keys.shape[1], nodes.shape[1], vectors.shape[1]
    for each in range(len(keys)):
        own, scope, query = keys[each], asked[each], asked[each, QUERY]
        # The first k are always scored, so their pages are looked up side by side.
        for place in range(k):
            row = _row_of(own[place], scope, words)
            prefetch(owners, 4 * row)
            prefetch(vectors, row * row_bytes)
        count, counts[query] = 0, UNSURE
        for place in range(depth):
            rough = float_at(own, 8 * place + 4) - KEY_OFFSET
            if not own[place] or (count == k and rough + _HALF_ERROR < scores[query, k - 1]):
                counts[query] = count
                break
            if place + _ROWS_AHEAD <= k:
                prefetch_row(vectors, _row_of(own[place + _ROWS_AHEAD], scope, words), row_bytes)
            row = _row_of(own[place], scope, words)
            if row < 0:
                return False
            score = compare(vectors, row, row_bytes, queries[query], queries.shape[1], COSINE)
            count = _insert(nodes[query], scores[query], count, owners[row], score)
    return True


@step
def _row_of(key: np.uint64, scope: Ordinals, words: Ordinals) -> int:
    """Return -1 unless the host's own copy of the scope has the row."""
    index = ~np.int64(key) & 0xFFFFFFFF
    if scope[LISTED]:
        row = np.int64(words[scope[PLACE] + index]) if index < scope[LISTED] else np.int64(scope[END])
        return int(row) if row < scope[END] else -1
    return int(index) if index < scope[END] and words[scope[PLACE] + (index >> 5)] >> (index & 31) & 1 else -1


@step
def _insert(nodes: Ordinals, scores: Floats, count: int, node: int, score: np.float32) -> int:
    """Keep the best in order, each node once and ties to the lower. Return how many there are now."""
    hole = 0
    while hole < count and nodes[hole] != node:
        hole += 1
    if hole < count and scores[hole] >= score:
        return count
    count = min(count + (hole == count), len(nodes))
    while hole and (scores[hole - 1] < score or (scores[hole - 1] == score and nodes[hole - 1] > node)):
        if hole < len(nodes):
            nodes[hole], scores[hole] = nodes[hole - 1], scores[hole - 1]
        hole -= 1
    if hole < len(nodes):
        nodes[hole], scores[hole] = node, score
    return count
