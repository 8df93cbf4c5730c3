"""Checks what a view derives from each vector space against the ledger's rows."""

from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, to_ordinals
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb_kernels.codebook import FACTOR_BYTES, Codebook
from worlddb_ledger import Reader

_CHUNK_NODES = 4096
# Another processor may round differently, by far less than this.
_ROUNDING = 1e-4


def check_spaces(view: View, reader: Reader, erased: BitMap) -> Iterator[str]:
    count = view.tip.node_count
    standing = to_ordinals(BitMap(range(count)) - erased)
    for space in view.spaces:
        of_space = f"of the space {space.record.name!r}"
        if space.codes is not None and len(space.codes.column) != space.saved_rows:
            yield f"The projections' codes {of_space} do not have a row for each saved vector."
            continue
        if len(space.spans) != count or (
            standing.size and (space.spans.take(standing).sum(axis=1) > len(space.vectors)).any()
        ):
            yield f"The projections' spans {of_space} differ from the ledger."
            continue
        fresh = Space.empty(space.record).extended(reader, count)
        for first in (np.unique(standing // _CHUNK_NODES) * _CHUNK_NODES).tolist():
            end = min(first + _CHUNK_NODES, count)
            numbers = to_ordinals(BitMap(range(first, end)) - erased)
            (rows, counts), where = space.rows_of(numbers), f"in nodes {first} to {end - 1}"
            if not all(map(np.array_equal, (rows, counts), fresh.rows_of(numbers))):
                yield f"The projections' spans {of_space} differ from the ledger {where}."
                continue
            vectors = fresh.vectors.take(rows)
            saved, coded = rows.searchsorted([space.vectors.sealed_rows, space.saved_rows])
            if not np.array_equal(space.vectors.take(rows[saved:]), vectors[saved:]):
                yield f"The projections' vectors {of_space} differ from the ledger {where}."
            codes = space.codes
            if codes and not _same_codes(codes.codebook, codes.column.take(rows[:coded]), vectors[:coded]):
                yield f"The projections' codes are not those of their vectors {of_space} {where}."


def _same_codes(codebook: Codebook, codes: Array, vectors: Array) -> bool:
    wanted = codebook.encode(vectors)
    if codes.shape != wanted.shape:
        return False
    placed = codebook.place(vectors)
    lengths = np.maximum(np.linalg.norm(placed, axis=1, keepdims=True), 1)
    flipped = np.unpackbits((codes ^ wanted)[:, :-FACTOR_BYTES], axis=1, bitorder="little").astype(np.bool_)
    is_rounding = not flipped.any() or (np.abs(codebook.split(placed / lengths)[1][flipped]) < _ROUNDING).all()
    factors, wanted_factors = (each[:, -FACTOR_BYTES:].view("<f4") / lengths for each in (codes, wanted))
    return bool(is_rounding) and np.allclose(factors, wanted_factors, _ROUNDING, _ROUNDING)
