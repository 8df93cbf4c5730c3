"""Hands the saved vectors' part of a batch of searches to the GPU, if the device finds that worth it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.read.selection import Eligible, Reading
from worlddb_kernels import Table

# The GPU finds just what the exact scan does, so it may serve both.
GPU_PLANS = ("auto", "exact")


class Wanted(NamedTuple):
    reading: Reading
    eligible: Eligible
    query: Array
    k: int


def search_ahead(batch: Sequence[Wanted]) -> None:
    """Leave each result with its reading, for `nearest_saved`. All share one view."""
    for k in {each.k for each in batch}:
        alike = [each for each in batch if each.k == k]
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
    device, columns = batch[0].reading.store.device, batch[0].reading.view.columns
    vectors, spans = columns["vectors"], columns["spans"]
    searched = sum(len(each.eligible.bitmap) for each in batch)
    if vectors.saved is None or not device.for_search(searched, *vectors.sealed.data.shape):
        return None
    # The file's name changes with a rebuild, a purge or another model, and the device then starts afresh.
    table = Table(vectors.sealed.whole(), spans.sealed.whole(), vectors.saved.file)
    scopes = [each.eligible.scope_below(spans.sealed_rows) for each in batch]
    queries = np.stack([each.query for each in batch])
    return device.run(lambda kernels: kernels.nearest_many(table, scopes, queries, batch[0].k))
