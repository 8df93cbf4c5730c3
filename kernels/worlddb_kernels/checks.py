"""Constant-time checks of types and shapes, shared by the back ends."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.arrays import Floats, Integers, Keys, Ordinals, Rows
from worlddb_kernels.lexicon import DenseScope, Postings
from worlddb_kernels.records import Nearest
from worlddb_kernels.routes import Route, Searched
from worlddb_kernels.scopes import Scope, Table
from worlddb_kernels.turns import TRAITS, Turns, Wording

ROUTE_UNFIT = "A route does not fit the space: a node lies outside spans, a row outside vectors, or its codes differ."
POSTINGS_OUTSIDE = "A term's start and end lie outside its postings."
COUNTS_DIFFER = "The counts do not add up to the number of rows."
SEGMENT_OUTSIDE = "The bounds fall or lie outside rows, or a row lies outside vectors."

_needs = attrgetter("needs")
_FLOAT16, _FLOAT32, _INT64, _UINT8, _UINT32 = map(np.dtype, ("float16", "float32", "int64", "uint8", "uint32"))
_BOOL, _UINT16, _UINT64 = map(np.dtype, ("bool", "uint16", "uint64"))


def check_rows(vectors: Rows, dimensions: int) -> None:
    _check_array("vectors", vectors, _FLOAT16 if vectors.dtype == _FLOAT16 else _FLOAT32, (len(vectors), dimensions))


def check_scan(vectors: Rows, spans: Ordinals, nodes: Ordinals, query: Floats) -> None:
    _check_array("query", query, _FLOAT32, (query.size,))
    check_rows(vectors, query.size)
    _check_array("spans", spans, _UINT32, (len(spans), 2))
    _check_array("nodes", nodes, _UINT32, (nodes.size,))


def check_batch(table: Table, scopes: Sequence[Scope], queries: Floats, k: int) -> None:
    check_rows(table.vectors, table.vectors.shape[-1])
    _check_array("spans", table.spans, _UINT32, (len(table.spans), 2))
    _check_array("queries", queries, _FLOAT32, (len(scopes), table.vectors.shape[1]))
    _check_k(k)


def check_top_k(scores: Floats, k: int) -> None:
    _check_array("scores", scores, _FLOAT32, (scores.size,))
    _check_k(k)


def check_search(space: Searched, routes: Sequence[Route], queries: Floats, found: Nearest) -> None:
    if not space.is_checked:
        _check_searched(space)
        space.is_checked = True
    _check_array("queries", queries, _FLOAT32, (len(routes), space.vectors.shape[1]))
    if not (found.nodes.shape == found.scores.shape and len(found.nodes) == len(found.counts) == len(routes)):
        raise ValueError("found must have a row for each query.")
    if space.codebook is None and any(map(_needs, routes)):
        raise ValueError(ROUTE_UNFIT)


def _check_searched(space: Searched) -> None:
    check_rows(space.vectors, dimensions := space.vectors.shape[-1])
    _check_array("tail", space.tail, space.vectors.dtype, (len(space.tail), dimensions))
    for spans in (space.spans, space.tail_spans):
        _check_array("spans", spans, _UINT32, (len(spans), 2))
    _check_array("checked", space.checked, _UINT8, (len(space.checked) and len(space.vectors),))
    if (codebook := space.codebook) is not None:
        if codebook.dimensions != dimensions:
            raise ValueError(f"The codebook has {codebook.dimensions} dimensions, but vectors have {dimensions}.")
        _check_array("codes", space.codes, _UINT8, (len(space.codes), codebook.code_bytes))
    if space.centres is not None:
        _check_array("centres", space.centres.rows, _FLOAT16, (len(space.centres.rows), dimensions))


def check_locate(hashes: Keys, nodes: Ordinals) -> None:
    _check_array("hashes", hashes, _UINT64, (hashes.size,))
    _check_array("nodes", nodes, _UINT32, (nodes.size,))


def check_bm25(postings: Postings, nodes: Ordinals, lengths: Floats) -> None:
    check_postings(postings, nodes)
    _check_array("lengths", lengths, _FLOAT32, nodes.shape)


def check_best_words(postings: Postings, scope: DenseScope, k: int) -> None:
    check_postings(postings, scope.outsiders)
    _check_array("lengths", scope.lengths, _UINT16, (scope.lengths.size,))
    _check_k(k)


def check_postings(postings: Postings, nodes: Ordinals | None) -> None:
    _check_array("ranges", postings.ranges, _INT64, (len(postings.lexicon.tables), 2, postings.ranges.shape[-1]))
    if nodes is not None:
        _check_array("nodes", nodes, _UINT32, (nodes.size,))


def check_turns(traits: NDArray[Any], lengths: Floats, places: Integers) -> None:
    _check_array("traits", traits, TRAITS, (traits.size,))
    _check_array("lengths", lengths, _FLOAT32, traits.shape)
    _check_array("places", places, _INT64, traits.shape)


def check_wording(turns: Turns, wording: Wording) -> None:
    terms = wording.rarity.size
    _check_array("counts", wording.counts, _FLOAT32, (terms, len(turns.lengths)))
    _check_array("rarity", wording.rarity, _FLOAT32, (terms,))
    _check_array("is_topic", wording.is_topic, _BOOL, (terms,))
    _check_array("frequencies", wording.frequencies, _INT64, (terms,))
    if not len(turns.lengths):
        raise ValueError("There must be a candidate.")


def check_passages(rows: Floats, counts: Ordinals) -> None:
    _check_array("rows", rows, _FLOAT32, (len(rows), rows.shape[-1]))
    _check_array("counts", counts, _UINT32, (counts.size,))


def check_centred(vectors: Floats, centre: Floats, query: Floats, turns: Turns) -> None:
    _check_array("vectors", vectors, _FLOAT32, (len(turns.lengths), query.size))
    check_floats(query.size, centre, query)


def check_floats(size: int, *arrays: Floats) -> None:
    for array in arrays:
        _check_array("scores", array, _FLOAT32, (size,))


def check_ordinals(*arrays: Ordinals) -> None:
    for array in arrays:
        _check_array("nodes", array, _UINT32, (array.size,))


def check_claims(turns: Turns, fused: Floats, is_named: NDArray[np.bool_]) -> None:
    _check_array("fused", fused, _FLOAT32, turns.lengths.shape)
    _check_array("is_named", is_named, _BOOL, turns.lengths.shape)


def check_table(table: Floats, weights: Floats) -> None:
    _check_array("weights", weights, _FLOAT32, (weights.size,))
    _check_array("table", table, _FLOAT32, (weights.size, table.shape[-1]))


def check_pool(vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None) -> None:
    _check_array("vectors", vectors, _FLOAT32, (len(vectors), vectors.shape[-1]))
    _check_array("rows", rows, _UINT32, (rows.size,))
    _check_array("contents", contents, _FLOAT32, (len(contents), vectors.shape[1]))
    _check_array("bounds", bounds, _INT64, (len(contents) + 1,))
    if temperature is not None and not temperature > 0:
        raise ValueError(f"temperature must be above 0, or None, not {temperature}.")


def _check_k(k: int) -> None:
    if k < 0:
        raise ValueError(f"k must be 0 or more, not {k}.")


def _check_array(name: str, array: NDArray[Any], dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"{name} must be {dtype} of shape {shape}, not {array.dtype} of shape {array.shape}.")
    if not array.flags.c_contiguous:
        raise ValueError(f"{name} must be C-contiguous.")
