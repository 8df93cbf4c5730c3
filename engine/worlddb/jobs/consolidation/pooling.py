"""A summary's vectors in the spaces that no model fills: the mean of its sources'."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from worlddb.core.store import Store
from worlddb.index.arrays import expand_ranges
from worlddb_ledger import DEFAULT_SPACE, Reader, SpaceRecord, read_attachments, read_rows, served_spaces

# Sources that lie this close together are read as one stretch.
_SPREAD_MAX = 16
# A mean of directions that is shorter than this is mostly rounding.
_SHORTEST = 1e-3


def pool(store: Store, groups: Sequence[list[int]]) -> Iterator[tuple[int, list[int], NDArray[np.floating]]]:
    """Yield a space's number, the places of the groups in which some node has a vector there, and their means."""
    members = np.fromiter(chain.from_iterable(groups), np.uint32)
    places = np.arange(len(groups)).repeat(list(map(len, groups)))
    for space in served_spaces(store.ledger) if groups else ():
        if space.dimensions and not (space.name == DEFAULT_SPACE and store.embedding.has_model):
            nodes, vectors = _vectors_of(store.ledger, space, np.unique(members))
            starts = nodes.searchsorted(members)
            counts = nodes.searchsorted(members, "right") - starts
            having, firsts = np.unique(places.repeat(counts), return_index=True)
            if len(having):
                rows = vectors[expand_ranges(starts, counts)].astype(np.float32, copy=False)
                yield space.number, having.tolist(), _means(space, rows, np.append(firsts, len(rows)))


def _means(space: SpaceRecord, rows: NDArray[np.float32], edges: NDArray[np.intp]) -> NDArray[np.floating]:
    """Of the rows between each two edges. Under cosine only directions count."""
    sizes = np.diff(edges)
    weights = 1 / sizes.repeat(sizes).astype(np.float32)
    if space.metric == "cosine":
        weights /= _lengths(rows)
    means = np.array([np.einsum("i,ij->j", weights[a:b], rows[a:b]) for a, b in pairwise(edges.tolist())])
    if space.metric == "cosine":
        # Where they cancel out, the last source stands for all.
        cancelled = np.vecdot(means, means) < _SHORTEST**2
        means[cancelled] = rows[edges[1:][cancelled] - 1]
        means /= _lengths(means)[:, None]
    return means.astype(space.dtype, copy=False)


def _lengths(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """A source that was erased a moment ago may be zeros. Its summary will be dropped."""
    lengths = np.sqrt(np.vecdot(rows, rows))
    return np.where(lengths, lengths, np.float32(1))


def _vectors_of(
    reader: Reader, space: SpaceRecord, numbers: NDArray[np.uint32]
) -> tuple[NDArray[np.uint32], NDArray[np.floating]]:
    """The node of each row, rising, and the rows."""
    if len(stretch := range(int(numbers[0]), int(numbers[-1]) + 1)) > _SPREAD_MAX * len(numbers):
        found = [() if each is None else each.vectors for each in read_attachments(reader, space, numbers.tolist())]
        return numbers.repeat(list(map(len, found))), np.array(list(chain.from_iterable(found)))
    rows = read_rows(reader, space, stretch)
    is_wanted, sealed_count = np.isin(rows.nodes, numbers), len(rows.held_rows)
    vectors = rows.unsealed[is_wanted[sealed_count:]]
    if rows.sealed is not None:
        sealed = rows.sealed.data[rows.held_rows[is_wanted[:sealed_count]]].view(space.dtype)
        vectors = np.concatenate([sealed, vectors]) if len(vectors) else sealed
    return rows.nodes[is_wanted], vectors
