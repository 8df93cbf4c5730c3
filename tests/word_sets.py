"""Word indexes for the kernels' tests. A term's hash is its number."""

from itertools import pairwise

import numpy as np

from worlddb_kernels.lexicon import DenseScope, Lexicon, WordTable


def lexicon_of(counts, cuts):
    """`counts` has a row for each term and a column for each node. Tables meet at the `cuts`."""
    tables = []
    for first, end in pairwise([0, *cuts, counts.shape[1]]):
        terms, docs = counts[:, first:end].nonzero()
        keys, starts = np.unique(terms, return_index=True)
        arrays = np.uint64(keys), np.append(starts, len(docs)), np.uint32(first + docs)
        tables.append(WordTable(first, end, *arrays, np.uint8(counts[terms, first + docs])))
    return Lexicon(tables)


def postings_of(kernels, counts, cuts, nodes):
    return kernels.locate(lexicon_of(counts, cuts), np.arange(len(counts), dtype=np.uint64), nodes)


def dense_scope(nodes, lengths, lists_outsiders=True):
    """`lengths` are those of all nodes."""
    first, own = int(nodes[0]), np.zeros(nodes[-1] + 1, np.uint16)
    own[nodes] = lengths[nodes]
    outsiders = np.uint32(first + np.flatnonzero(own[first:] != lengths[first : len(own)]))
    mean = float(lengths[nodes].mean()) or 1.0
    return DenseScope(first, own[first:], outsiders if lists_outsiders else None, len(nodes), mean)
