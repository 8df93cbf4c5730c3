"""Checks what a view derives from each vector space against the ledger's rows."""

from collections.abc import Iterator

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb_kernels.codebook import FACTOR_BYTES, Codebook
from worlddb_ledger import Reader

_CHUNK_NODES = 4096
# Another processor may round differently, by far less than this.
_ROUNDING = 1e-4


def check_spaces(view: View, reader: Reader, erased: Ordinals) -> Iterator[str]:
    count = view.tip.node_count
    for space in view.spaces:
        of_space, fresh = f"of the space {space.record.name!r}", Space.empty(space.record).extended(reader, count)
        if len(space.vectors) != len(fresh.vectors) or not np.array_equal(space.spans.whole(), fresh.spans.whole()):
            yield f"The projections' spans {of_space} differ from the ledger."
            continue
        if space.codes is not None and len(space.codes.column) != space.saved_rows:
            yield f"The projections' codes {of_space} do not have a row for each saved vector."
            continue
        for first in range(0, count, _CHUNK_NODES):
            numbers = np.arange(first, min(first + _CHUNK_NODES, count), dtype=np.uint32)
            rows = space.rows_of(numbers[erased.searchsorted(numbers) == erased.searchsorted(numbers, "right")])[0]
            vectors, where = fresh.vectors.take(rows), f"in nodes {first} to {numbers[-1]}"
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
