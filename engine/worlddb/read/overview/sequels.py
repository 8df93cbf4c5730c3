"""Finds what a subject said later on the matter of a statement, with no question to go by."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals, to_bitmap
from worlddb.read.evidence.later import chances_of, find_signs, follow, is_statement
from worlddb.read.overview.weighing import Scales
from worlddb.read.rank.candidates import gather
from worlddb.read.rank.weights import FOLLOWING, NOTED_FROM
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb_ledger import FOREVER

# As log-odds. Those of `recall` lean on its question. tools/tune_profile.py prints these.
WEIGHTS = {"bias": -4.71, "change": 3.24, "lead": 27.96, "same_session": -5.31, "asks": -6.24, "lasting": 6.89}
HOPS = 4
# From these chances, a later statement is shown with the earlier one, and is named on its line.
_SHOWN_FROM, _NAMED_FROM = 0.05, 0.5
_SHOWN = 2


class Sequel(NamedTuple):
    """The likeliest first. That one `is_named` if it is likely enough to say so."""

    nodes: list[int]
    is_named: bool = False


class Sequels:
    def __init__(self, reading: Reading, scales: Scales, statements: Eligible) -> None:
        self._scales, self._statements, self._found = scales, statements, dict[int, Sequel]()
        # A pack needs a pool even where it is all facts.
        among = statements if statements.size else reading.eligible(entities=False)
        self.pool = gather(reading, among, scales.question(), {}, 1, "auto")

    def of(self, node: int) -> Sequel:
        if node not in self._found:
            is_followed = node in self._statements.bitmap and is_statement(self.pool, node)
            self._found[node] = self._follow(node) if is_followed else Sequel([])
        return self._found[node]

    def latest(self, node: int) -> int:
        for _ in range(HOPS):
            node = found.nodes[0] if (found := self.of(node)).is_named else node
        return node

    def signs(self, node: int) -> tuple[Ordinals, Array]:
        """The later statements of its speaker and world, and a row for each weight. Its matter is the question."""
        nodes, table = find_signs(replace(self.pool, question=self._scales.question(node)), node, FOREVER)
        later = self._scales.weigh(Eligible(to_bitmap(nodes)))
        signs = dict(zip(FOLLOWING, table[:, nodes.searchsorted(later.nodes)], strict=True), lasting=later.lasting)
        return later.nodes, np.stack([signs[name] for name in WEIGHTS])

    def _follow(self, node: int) -> Sequel:
        if not self._scales.has_vectors:
            found = follow(self.pool, node, FOREVER)
            is_likely = bool(found.nodes) and found.chances[0] >= NOTED_FROM
            return Sequel(found.nodes[:is_likely], is_likely)
        nodes, table = self.signs(node)
        chances = chances_of(np.array(list(WEIGHTS.values())) @ table)
        best = (-chances).argsort(kind="stable")[:_SHOWN]
        return Sequel(nodes[best[chances[best] >= _SHOWN_FROM]].tolist(), bool(chances.max(initial=0) >= _NAMED_FROM))
