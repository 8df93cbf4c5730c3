"""Hands the saved vectors' part of a batch of searches to the GPU, if the device finds that worth it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.vectors.space import Space
from worlddb.read.select.selection import Eligible, Reading
from worlddb_kernels import Table

# The GPU finds just what the exact scan does, so it may serve both.
GPU_PLANS = ("auto", "exact")


class Wanted(NamedTuple):
    reading: Reading
    eligible: Eligible
    space: Space
    query: Array
    k: int


def search_ahead(batch: Sequence[Wanted]) -> None:
    """Leave each result with its reading, for `nearest_saved`. All share one view."""
    for name, k in {(each.space.record.name, each.k) for each in batch}:
        alike = [each for each in batch if (each.space.record.name, each.k) == (name, k)]
        for each, found in zip(alike, _search(alike) or (), strict=False):
            each.reading.found_ahead[id(each.eligible), id(each.query)] = (k, *found)


def nearest_saved(wanted: Wanted) -> tuple[Ordinals, Array] | None:
    """Return the exact best of the eligible nodes that are in the files, or None if that is left to the CPU."""
    k, nodes, scores = wanted.reading.found_ahead.get((id(wanted.eligible), id(wanted.query)), (0, None, None))
    if k >= wanted.k:
        return nodes[: wanted.k], scores[: wanted.k]
    found = _search([wanted])
    return found[0] if found else None


def _search(batch: Sequence[Wanted]) -> list[tuple[Ordinals, Array]] | None:
    device, space = batch[0].reading.snapshot.device, batch[0].space
    searched = sum(len(each.eligible.bitmap) for each in batch)
    # Only for unit rows does half precision have a known error.
    if not space.saved_rows or space.record.metric != "cosine":
        return None
    if not device.for_search(searched, *space.saved_vectors.shape):
        return None
    space.vectors.sealed.whole()
    table = Table(space.saved_vectors, space.spans.sealed.whole(), space.identity)
    scopes = [each.eligible.scope_below(space.spans.sealed_rows) for each in batch]
    queries = np.stack([each.query for each in batch])
    return device.run(lambda kernels: kernels.nearest_many(table, scopes, queries, batch[0].k))
