"""Where turns stand in their conversations. A turn that a read may not see leaves a gap, so strangers never meet."""

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.tags import Tag
from worlddb.read.select.selection import Reading
from worlddb_ledger import Link


class Conversations:
    def __init__(self, reading: Reading, eligible: BitMap) -> None:
        self._reading, self._eligible = reading, eligible
        self._known: dict[int, tuple[BitMap, dict[int, int]]] = {}

    def places(self, nodes: Ordinals, traits: Array) -> tuple[NDArray[np.int64], dict[int, int]]:
        """Return each turn's place, from 0, and for each amendment among them the turn whose place it takes."""
        places, stands_for, known = list[int](), dict[int, int](), self._known
        for node, home, is_turn in zip(nodes.tolist(), traits["home"].tolist(), traits["voice"].tolist(), strict=True):
            if not is_turn:
                places.append(0)
                continue
            turns, replaced = known.get(home) or self._of(home)
            if node in replaced:
                stands_for[node] = replaced[node]
            places.append(turns.rank(replaced.get(node, node)) - 1)
        return np.array(places, np.int64), stands_for

    def around(self, node: int, home: int, reach: int) -> BitMap:
        """The eligible turns within `reach` places of this one."""
        turns, replaced = self._of(home)
        place = turns.rank(replaced.get(node, node)) - 1
        near = turns[max(place - reach, 0) : place + reach + 1]
        if replaced:
            near |= BitMap(new for new, old in replaced.items() if old in near)
        return near & self._eligible

    def _of(self, home: int) -> tuple[BitMap, dict[int, int]]:
        """All of a conversation's turns, and the first version of each that was amended, by its latest."""
        if home not in self._known:
            reading, hidden = self._reading, self._reading.withdrawn.hidden
            replaced: dict[int, int] = {}
            turns = reading.view.tagged(Tag.TURN_IN.of(home))
            for old in (turns & hidden) - self._eligible if hidden else ():
                successors = reading.graph.sources(old, Link.SUPERSEDES)
                if (new := next((each for each in successors if each > old and each in turns), None)) is not None:
                    replaced[new] = replaced.get(old, old)
            self._known[home] = turns, replaced
        return self._known[home]
