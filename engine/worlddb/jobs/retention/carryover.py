"""What one run of retention tells the next, so that old nodes which must stay are not judged again and again."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.select.selection import Reading
from worlddb_ledger import (
    BEGINNING,
    LIGHT,
    EdgeEntry,
    Entry,
    FactEntry,
    Kind,
    Link,
    NodeEntry,
    TaskEntry,
    closure,
    sharing_gil,
)

# To judge a node costs about as much as to read this many commits.
_COMMITS_PER_NODE = 4


class Carryover(NamedTuple):
    """As of a commit and a valid time. Never changes."""

    tx: int = 0
    time: int = BEGINNING
    staying: BitMap = BitMap()
    hidden: BitMap = BitMap()
    # For some stored timelines, when what holds on them changes with no write.
    next_changes: Mapping[int, int] = MappingProxyType({})

    def as_of(self, reading: Reading) -> "Carryover":
        """Without the nodes that the time since, or a commit since, may have let go."""
        now = self._replace(tx=reading.known.tx, time=reading.time, hidden=reading.withdrawn.hidden)
        if (touched := self._touched(reading)) is None:
            return now._replace(staying=BitMap(), next_changes={})
        parts = {part for part, time in self.next_changes.items() if time <= reading.time}
        next_changes = {part: time for part, time in self.next_changes.items() if part not in parts}
        for number, stored in zip(touched, sharing_gil(reading.snapshot.ledger.each_node(touched)), strict=True):
            if isinstance(stored.entry, FactEntry) or stored.entry.kind is Kind.TIMELINE:
                parts.add(stored.entry.timeline if isinstance(stored.entry, FactEntry) else number)
        authority, staying = Authority(reading), (self.staying & reading.scope.members) - touched
        for part in sharing_gil(reading.scope.structure & BitMap(parts)):
            staying -= authority.facts_on(authority.timeline_with(part).parts)
        return now._replace(staying=staying, next_changes=next_changes)

    def _touched(self, reading: Reading) -> BitMap | None:
        """None if it may be any node, or if it is quicker to judge them all."""
        ledger, commits = reading.snapshot.ledger, reading.known.tx - self.tx
        if not 0 <= commits <= _COMMITS_PER_NODE * len(self.staying) or not self.staying:
            return None
        if reading.time < self.time or self.tx < ledger.horizon().tx:
            return None
        touched, changed = BitMap(), (self.hidden ^ reading.withdrawn.hidden) & reading.scope.members
        for commit in sharing_gil(ledger.commits(self.tx, reading.known.tx), LIGHT):
            for entry in commit.decode_entries():
                if changes_all(entry):
                    return None
                if isinstance(entry, FactEntry):
                    touched.add(entry.timeline)
                elif isinstance(entry, EdgeEntry):
                    touched.update((entry.source, entry.target))
                    changed.update([entry.source] if entry.source in self.staying else [])
                elif not isinstance(entry, NodeEntry | TaskEntry):
                    changed.add(entry.node)
        for node in sharing_gil(changed):
            touched.update(other for way in (True, False) for _, other in reading.graph.edges(node, outgoing=way))
        # What rests on a summary keeps its sources too.
        summaries = reading.view.tagged(Tag.SUMMARY.of(0))
        beneath = closure(
            touched & summaries,
            lambda node: reading.graph.targets(node, Link.DERIVED_FROM) if node in summaries else (),
        )
        return changed | ((touched | BitMap(beneath)) - reading.view.erased())


def changes_all(entry: Entry) -> bool:
    """Whether it may change what is old, or what holds on any timeline."""
    if isinstance(entry, EdgeEntry):
        return entry.type in (Link.MERGED, Link.CONTAINS) or (entry.type == Link.TWIN and entry.source == entry.target)
    return isinstance(entry, NodeEntry) and entry.kind in (Kind.DEFINITION, Kind.RETENTION)
