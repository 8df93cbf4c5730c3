"""The groups of arrays that the word and code kernels take and return."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from worlddb_kernels.arrays import Floats, Integers, Ordinals


class Matches(NamedTuple):
    """Where in a scope the nodes with any term are, rising; their scores; and how many of them hold each term."""

    positions: Ordinals
    scores: Floats
    frequencies: Integers


class Nearest(NamedTuple):
    """A row for each query of a batch. Its first `counts[row]` places have nodes and their scores, best first."""

    nodes: Ordinals
    scores: Floats
    counts: Integers

    @classmethod
    def room(cls, queries: int, k: int) -> Self:
        return cls(np.empty((queries, k), np.uint32), np.empty((queries, k), np.float32), np.zeros(queries, np.int64))

    @classmethod
    def of(cls, rows: Sequence[tuple[Ordinals, Floats]], k: int) -> Self:
        found = cls.room(len(rows), k)
        for row, (nodes, scores) in enumerate(rows):
            found.put(row, nodes, scores)
        return found

    def put(self, row: int, nodes: Ordinals | list[int], scores: Floats | list[float]) -> None:
        count = self.counts[row] = len(nodes)
        self.nodes[row, :count], self.scores[row, :count] = nodes, scores

    def row(self, row: int) -> tuple[Ordinals, Floats]:
        count = self.counts[row]
        return self.nodes[row, :count], self.scores[row, :count]
