"""Calls the search kernel with one query, and tells which rows it read."""

import numpy as np

from worlddb_kernels import Nearest, Route, Searched

NO_NODES = np.empty(0, np.uint32)


def space_of(vectors, spans, codebook=None, codes=None, metric="cosine", **others):
    """No row counts as checked, so each that is read is reported."""
    unchecked = np.zeros(len(vectors), np.uint8)
    space = Searched(
        codebook.metric if codebook else metric, vectors, vectors[:0], spans, spans[:0], unchecked, **others
    )
    if codebook:
        space.codebook, space.codes = codebook, codebook.encode(vectors) if codes is None else codes
    return space


def search(kernels, space, route, query, k):
    """Return the nodes, their scores and the rows that were read. Nodes in place of a route are reached by codes."""
    found, read = Nearest.room(1, k), [NO_NODES]
    kernels.search(
        space, [route if isinstance(route, Route) else Route(NO_NODES, route)], query[None], found, read.append
    )
    return *found.row(0), np.unique(np.concatenate(read))
