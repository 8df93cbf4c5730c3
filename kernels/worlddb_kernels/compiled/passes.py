"""Reads off where a batch's scopes lie on a GPU, so that the host does little for each query."""

from numba import types

from worlddb_kernels.arrays import Integers, Ordinals
from worlddb_kernels.compiled.jit import kernel, reads, writes

# The columns of a scope's entry. The kernels' `Asked` has the first four, and then the query's number.
PLACE, LISTED, FIRST, END, ROWS, ROOM, TAKEN, WAITING, USED = range(9)
QUERY = ROWS


@kernel(writes("int64", 2), reads("int64"), reads("int64"), types.int64, types.int64, types.int64, writes("int64", 2))
def look_up(
    entries: Integers, slots: Integers, sizes: Integers, node_count: int, row_count: int, batch: int, placed: Integers
) -> tuple[int, int]:
    """Copy the slots' entries to `placed`, cut to a table of these counts, and mark them used by the batch.

    Return how many scopes have nodes in the table that their entries lack, and how many are smaller than their entries.
    """
    behind = ahead = 0
    for each in range(len(slots)):
        entry = entries[slots[each]]
        entry[USED] = batch
        for column in range(len(entry)):
            placed[each, column] = entry[column]
        placed[each, END] = min(entry[END], row_count)
        behind += sizes[each] > entry[TAKEN] and entry[WAITING] < node_count
        ahead += sizes[each] < entry[TAKEN]
    return behind, ahead


@kernel(reads("int64", 2), reads("int64"), writes("uint32", 2))
def fill_asked(placed: Integers, numbers: Integers, asked: Ordinals) -> tuple[int, int, int, float]:
    """Return what a pass of these queries needs to know.

    That is the range of rows that any may see, the most places that one scan goes through, and the largest one's share
    of all their rows.
    """
    first, end, longest, largest, total = placed[0, FIRST], 0, 0, 0, 0
    for each in range(len(placed)):
        own = placed[each]
        for column in range(QUERY):
            asked[each, column] = own[column]
        asked[each, QUERY] = numbers[each]
        first, end = min(first, own[FIRST]), max(end, own[END])
        longest = max(longest, own[LISTED] if own[LISTED] else own[END] - own[FIRST])
        largest, total = max(largest, own[ROWS]), total + own[ROWS]
    return first, end, longest, largest / max(total, 1)
