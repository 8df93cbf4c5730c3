"""Tells an erased fact's value, from a standing fact that its `twin` edges lead to."""

from collections.abc import Sequence
from typing import NamedTuple

from worlddb_ledger.log.entries import FactEntry, Link
from worlddb_ledger.log.moments import FOREVER
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.state.graph import Graph


class TwinValue(NamedTuple):
    key: bytes
    # False if an edge on the way went by a merge of two values, which may not hold.
    is_exact: bool


class TwinValues:
    """Erasure holds at every `known_at`, so the edges that it leaves are read as they are now."""

    def __init__(self, reader: Reader, parts: Sequence[int]) -> None:
        self._reader, self._parts = reader, parts
        self._known: dict[int, TwinValue | None] = {}

    def of(self, erased: int) -> TwinValue | None:
        """It remembers all on the way, since facts that were erased in turn make one long chain."""
        graph, waiting, came_from = Graph(self._reader, FOREVER), [erased], {erased: erased}
        for fact in waiting:
            if fact not in self._known and fact != erased and (key := self._reader.node(fact).value_key) is not None:
                self._known[fact] = TwinValue(key, True)
            if (found := self._known.get(fact)) is not None:
                while fact != erased:
                    fact = came_from[fact]
                    is_exact = found.is_exact and not graph.state(fact, Link.TWIN, fact)
                    found = self._known[fact] = TwinValue(found.key, is_exact)
                return found
            for twin in () if fact in self._known else filter(self._is_seen, graph.targets(fact, Link.TWIN)):
                if twin not in came_from:
                    came_from[twin] = fact
                    waiting.append(twin)
        self._known.update(dict.fromkeys(waiting))
        return None

    def _is_seen(self, twin: int) -> bool:
        """Or a world's answer would depend on the facts of one that it cannot see."""
        return isinstance(entry := self._reader.node(twin).entry, FactEntry) and entry.timeline in self._parts
