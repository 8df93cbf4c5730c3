"""Says how a recall came to its result, in plain values."""

from collections.abc import Iterable
from typing import Any

from worlddb.index.arrays import Array
from worlddb.read.rank.candidates import Pool
from worlddb.read.select.selection import Reading

_SHOWN_BY_LANE = 10


class Trace:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._ids: dict[int, str] = {}
        self.parts: dict[str, Any] = {
            "tx": reading.known.tx,
            "lanes": {},
            "candidates": [],
            "removed": [],
            "dropped": [],
        }

    def note_lanes(self, pool: Pool) -> None:
        for lane, scores in pool.lanes.items():
            best = self._reading.snapshot.kernels.top_k(scores, _SHOWN_BY_LANE)
            best = best if lane == "vectors" else best[scores[best] > 0]
            self.parts["lanes"][lane] = self.scored(pool.layout.nodes[best], scores[best])

    def note(self, part: str, nodes: Iterable[int], reason: str) -> None:
        self.parts[part] += [{"id": self._id(node), "reason": reason} for node in nodes]

    def scored(self, nodes: Array, scores: Array) -> list[dict[str, Any]]:
        return [{"id": self._id(n), "score": score} for n, score in zip(nodes.tolist(), scores.tolist(), strict=True)]

    def _id(self, node: int) -> str:
        if node not in self._ids:
            self._ids[node] = self._reading.snapshot.ledger.node(node).entry.id.hex()
        return self._ids[node]
