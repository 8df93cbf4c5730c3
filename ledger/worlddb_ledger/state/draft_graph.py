"""The edges as a draft sees them, with a way to look up at once all those that a batch is about to link."""

from collections.abc import Iterable

from worlddb_ledger.log.draft import Draft
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.segments.layers import Layers
from worlddb_ledger.state.graph import Graph
from worlddb_ledger.state.tables import OUTGOING, THREE_NUMBERS, pack


class DraftGraph(Graph):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft, draft.tx)
        self._storage = draft.overlay.base
        self._drafted, self._packed_tx = draft.overlay.changes[Family.TABLES], pack(draft.tx)
        self._never_stored: set[bytes] = set()

    def look_ahead(self, edges: Iterable[tuple[int, int, int]]) -> None:
        """Spare `state` a scan for each (source, type, target) that no earlier commit has. Replaces the last look."""
        if isinstance(self._storage, Layers):
            keys = {OUTGOING + THREE_NUMBERS.pack(*edge) for edge in edges}
            self._never_stored = keys - self._storage.used_prefixes(Family.TABLES, keys)

    def state(self, source: int, link: int, target: int) -> bool | None:
        key = OUTGOING + THREE_NUMBERS.pack(source, link, target)
        if key not in self._never_stored:
            return super().state(source, link, target)
        linked = self._drafted.get(key + self._packed_tx)
        return None if linked is None else linked == b"\1"
