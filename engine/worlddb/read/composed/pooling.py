"""Pools one level of worlds through the kernels, in batches of bounded size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from worlddb.core.device import Device
from worlddb.index.arrays import Array, Ordinals
from worlddb.index.vectors.space import Space
from worlddb_kernels import unit_rows
from worlddb_ledger import slices

# How many children's vectors are in memory at once.
BATCH_CHILDREN = 8192


class Group(NamedTuple):
    """`content` is the memory that speaks for the parent, if there is one. `children` is sorted."""

    parent: int
    content: int | None
    children: Ordinals


class Pooler:
    """Fills in `composed`, which has a row for each of the sorted `parents`. No temperature means mean pooling."""

    def __init__(
        self, device: Device, space: Space, parents: Ordinals, composed: Array, temperature: float | None
    ) -> None:
        self._device, self._space, self._temperature = device, space, temperature
        self._parents, self._composed = parents, composed

    def pool(self, groups: list[Group]) -> None:
        """Every child that is a parent too must have been pooled already."""
        batch, size = list[Group](), 0
        for group in groups:
            if len(group.children) > BATCH_CHILDREN:
                self._pool_in_parts(group)
                continue
            if size + len(group.children) > BATCH_CHILDREN:
                self._pool_batch(batch)
                batch, size = [], 0
            batch.append(group)
            size += len(group.children) + 1
        if batch:
            self._pool_batch(batch)

    def _pool_batch(self, groups: list[Group]) -> None:
        children, rows = np.unique(np.concatenate([each.children for each in groups]), return_inverse=True)
        vectors = self._vectors_of(children)
        # A child with no vector would take a share of the attention.
        kept = np.flatnonzero(np.take(vectors.any(axis=1), rows))
        bounds = kept.searchsorted(np.cumsum([0, *(len(each.children) for each in groups)]))
        places = self._parents.searchsorted(np.array([each.parent for each in groups], np.uint32))
        self._composed[places] = self._device.pool(
            vectors, rows[kept].astype(np.uint32), bounds, self._contents_of(groups), self._temperature
        )

    def _pool_in_parts(self, group: Group) -> None:
        """The kernel's result for a group too large to gather, by a running softmax."""

        def parts() -> Iterator[Array]:
            for vectors in map(self._vectors_of, slices(group.children, BATCH_CHILDREN)):
                if (has_vector := vectors.any(axis=1)).any():
                    yield vectors[has_vector].astype(np.float64)

        content = self._contents_of([group])[0].astype(np.float64)
        pooled = sum((part.sum(axis=0) for part in parts()), np.zeros_like(content))
        if not content.any():
            content = _unit(pooled)
        if self._temperature is not None:
            pooled, total, top = np.zeros_like(content), 0.0, -2.0
            for part in parts():
                cosines = part @ content
                earlier, top = top, max(top, cosines.max())
                with np.errstate(over="ignore"):
                    weights = np.exp((np.append(cosines, earlier) - top) / self._temperature)
                pooled, total = pooled * weights[-1] + weights[:-1] @ part, total * weights[-1] + weights[:-1].sum()
            pooled /= total or 1.0
        self._composed[self._parents.searchsorted(np.uint32(group.parent))] = _unit(content + pooled)

    def _contents_of(self, groups: list[Group]) -> Array:
        contents = np.zeros((len(groups), self._composed.shape[1]), np.float32)
        if given := {row: each.content for row, each in enumerate(groups) if each.content is not None}:
            nodes, rows = np.unique(np.array(list(given.values()), np.uint32), return_inverse=True)
            contents[list(given)] = self._own_vectors(nodes)[rows]
        return contents

    def _vectors_of(self, nodes: Ordinals) -> Array:
        vectors = self._own_vectors(nodes)
        places = np.minimum(self._parents.searchsorted(nodes), len(self._parents) - 1)
        is_parent = self._parents[places] == nodes
        vectors[is_parent] = self._composed[places[is_parent]]
        return vectors

    def _own_vectors(self, nodes: Ordinals) -> Array:
        """Return the mean of each node's passages at length 1, or zeros."""
        vectors = np.zeros((len(nodes), self._composed.shape[1]), np.float32)
        rows, counts = self._space.rows_of(nodes)
        if not counts.any():
            return vectors
        passages = unit_rows(self._space.vectors.take(rows))
        bounds = np.append(0, counts.cumsum(dtype=np.int64))
        return self._device.cpu.pool(passages, np.arange(len(passages), dtype=np.uint32), bounds, vectors, None)


def _unit(vector: Array) -> Array:
    unit: Array = vector / (np.linalg.norm(vector) or 1.0)
    return unit
