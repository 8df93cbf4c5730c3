"""Numbers nodes afresh, in the same order, without those that pruning has forgotten.

The log keeps the bytes that were hashed. Its older entries are translated as they are read.
"""

from msgspec.structs import replace
from pyroaring import BitMap

from worlddb_ledger.log.entries import REGISTERED_LINKS, EdgeEntry, EndEntry, Entry, FactEntry, NodeEntry
from worlddb_ledger.log.records import Commit


class Numbering:
    def __init__(self, kept: BitMap) -> None:
        self.kept = kept

    def node(self, old: int) -> int:
        return self.kept.rank(old) - 1

    def count(self, old: int) -> int:
        """How many of the first `old` nodes are kept."""
        return self.kept.rank(old - 1) if old else 0

    def entry(self, old: Entry) -> Entry:
        if isinstance(old, NodeEntry):
            return self.arrival(old)
        if isinstance(old, EdgeEntry):
            return replace(old, source=self.node(old.source), type=self._type(old.type), target=self.node(old.target))
        if isinstance(old, EndEntry):
            return replace(old, node=self.node(old.node), by=old.by and self.node(old.by))
        return replace(old, node=self.node(old.node))

    def arrival(self, old: NodeEntry) -> NodeEntry:
        new = replace(old, home=old.home and self.node(old.home), about=old.about and self.node(old.about))
        if isinstance(new, FactEntry):
            return replace(new, timeline=self.node(new.timeline), value=self.node(new.value))
        return new

    def _type(self, old: int) -> int:
        return old if old < REGISTERED_LINKS else REGISTERED_LINKS + self.node(old - REGISTERED_LINKS)


class Renumbered(Commit, frozen=True):
    """Never stored as such."""

    numberings: tuple[Numbering, ...] = ()

    def decode_entries(self) -> list[Entry]:
        entries = Commit.decode_entries(self)
        for numbering in self.numberings:
            entries = list(map(numbering.entry, entries))
        return entries
