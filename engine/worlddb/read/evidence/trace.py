"""Says how a recall came to its result, in plain values."""

from collections.abc import Iterable, Mapping
from typing import Any

from worlddb.index.arrays import Array
from worlddb.read.rank.candidates import Pool
from worlddb.read.select.selection import Reading
from worlddb.results import Node

_SHOWN_BY_LANE = 10


class Trace:
    """Its entries name nodes by number until `finish`, so that their ids are read in one batch."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._entries: list[dict[str, Any]] = []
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
            best = best if lane == "vectors" or not len(best) or scores[best[-1]] > 0 else best[scores[best] > 0]
            self.parts["lanes"][lane] = self.scored(pool.layout.nodes.take(best), scores.take(best))

    def note(self, part: str, nodes: Iterable[int], reason: str) -> None:
        entries = [{"id": node, "reason": reason} for node in nodes]
        self._entries += entries
        self.parts[part] += entries

    def scored(self, nodes: Array, scores: Array) -> list[dict[str, Any]]:
        entries = [{"id": node, "score": score} for node, score in zip(nodes.tolist(), scores.tolist(), strict=True)]
        self._entries += entries
        return entries

    def finish(self, loaded: Mapping[int, Node]) -> dict[str, Any]:
        """The nodes that are `loaded` already are not read again."""
        reading, ids = self._reading, {number: node.id for number, node in loaded.items()}
        rest = list({entry["id"] for entry in self._entries} - ids.keys())
        for number, stored in zip(rest, reading.snapshot.ledger.standing(rest, reading.view.tip), strict=True):
            ids[number] = stored.entry.id.hex()
        for entry in self._entries:
            entry["id"] = ids[entry["id"]]
        return self.parts
