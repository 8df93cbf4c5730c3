"""Follows the log, and says which worlds each entry affects. docs/format.md states the rules."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Protocol

import msgspec

from worlddb_ledger.log.entries import EdgeEntry, EndEntry, EraseEntry, FactEntry, Kind, Link, NodeEntry, RetractEntry
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import decode, encode
from worlddb_ledger.state.graph import closure
from worlddb_ledger.state.tables import pack

# Each of these rows maps node numbers to counts.
_CONTAINERS = b"c"  # node -> those that `contains` edges place it in
_HOLDER = b"k"  # node -> itself, from when it is first among containers or watchers until it is erased
MERGED = b"m"  # entity -> those merged with it
_WATCHERS = b"p"  # timeline or entity -> the containers of its facts that lie away from it

_COUNTS = msgspec.msgpack.Decoder(dict[int, int])
_BOTH_ENDS = frozenset({Link.CONTRADICTS, Link.SAME_AS, Link.IMPLIES})
_REMEMBERED = 4096


class Rows(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, value: bytes | None) -> None: ...


class AffectedWorlds:
    """Reads only entries, never bodies, so a later erasure cannot change what it says of the past."""

    def __init__(self, reader: Reader, rows: Rows) -> None:
        self._rows = rows
        self.entry_of = lru_cache(_REMEMBERED)(lambda number: reader.node(number).entry)
        self._around: dict[int, frozenset[int]] = {}

    def arrive(self, number: int, entry: NodeEntry) -> frozenset[int]:
        nodes = [] if entry.home is None else [entry.home]
        if isinstance(entry, FactEntry):
            nodes += self._watchers(entry)
        elif entry.kind is Kind.ALIAS and entry.about is not None:
            nodes.append(entry.about)
        elif entry.kind is Kind.TIMELINE and entry.about and self.entry_of(entry.about).home != entry.home:
            self._count(_WATCHERS, entry.about, entry.home or 0, 1)
            self._hold(entry.home or 0)
        worlds = self._worlds(nodes)
        return worlds | {number} if entry.kind is Kind.WORLD else worlds

    def link(self, edge: EdgeEntry) -> frozenset[int]:
        nodes = [edge.source, edge.target] if edge.type in _BOTH_ENDS else [edge.source]
        if edge.type == Link.MERGED:
            for entity in self._identity(edge.source) | self._identity(edge.target):
                nodes += [entity, *self._holders(_WATCHERS, entity)]
            self._count(MERGED, edge.source, edge.target, 1 if edge.linked else -1)
            self._count(MERGED, edge.target, edge.source, 1 if edge.linked else -1)
        worlds = self._worlds(nodes)
        if edge.type == Link.CONTAINS:
            self._place(edge.source, edge.target, edge.linked)
        return worlds

    def take_back(self, change: EndEntry | RetractEntry | EraseEntry) -> frozenset[int]:
        node, entry = change.node, self.entry_of(change.node)
        worlds = self._worlds([node, *(self._watchers(entry) if isinstance(entry, FactEntry) else ())])
        if isinstance(change, EraseEntry):
            # An erased world stays where it was placed, for the erasures of what was inside it.
            for container in () if entry.kind is Kind.WORLD else self._counts(_CONTAINERS, node):
                self._place(container, node, False)
            if self._counts(_HOLDER, node):
                self._count(_HOLDER, node, node, -1)
                self._around.clear()
        return worlds

    def _place(self, container: int, node: int, linked: bool) -> None:
        if linked == (container in self._counts(_CONTAINERS, node)):
            return
        change = 1 if linked else -1
        self._count(_CONTAINERS, node, container, change)
        if linked:
            self._hold(container)
        if isinstance(entry := self.entry_of(node), FactEntry):
            self._count(_WATCHERS, entry.timeline, container, change)
            self._count(_WATCHERS, self.entry_of(entry.timeline).about or 0, container, change)
        self._around.clear()

    def _watchers(self, fact: FactEntry) -> list[int]:
        """What holds a fact whose validity may depend on this one."""
        subject = self.entry_of(fact.timeline).about or 0
        merged = self._identity(subject)
        # The log does not say which timelines of merged entities share a predicate.
        watched = merged if len(merged) > 1 else [fact.timeline]
        return [container for node in watched for container in self._holders(_WATCHERS, node)]

    def _identity(self, entity: int) -> set[int]:
        return set(closure([entity], lambda each: self._counts(MERGED, each)))

    def _holders(self, table: bytes, node: int) -> list[int]:
        """An erased node contains nothing."""
        return [container for container in self._counts(table, node) if self._counts(_HOLDER, container)]

    def _hold(self, container: int) -> None:
        self._rows.put(_HOLDER + pack(container), encode({container: 1}))

    def _worlds(self, nodes: Iterable[int]) -> frozenset[int]:
        parts = [self._around.get(node) or self._climb(node) for node in nodes]
        return parts[0] if len(parts) == 1 else frozenset().union(*parts)

    def _climb(self, node: int) -> frozenset[int]:
        """The worlds that contain the node, itself included."""
        worlds: set[int] = set()
        seen, waiting = {node}, [node]
        while waiting:
            if known := self._around.get(inner := waiting.pop()):
                worlds |= known
                continue
            entry = self.entry_of(inner)
            if entry.kind is Kind.WORLD:
                worlds.add(inner)
            fresh = {*self._holders(_CONTAINERS, inner), inner if entry.home is None else entry.home} - seen
            seen |= fresh
            waiting += fresh
        if len(self._around) >= _REMEMBERED:
            self._around.clear()
        found = self._around[node] = frozenset(worlds)
        return found

    def _counts(self, table: bytes, node: int) -> dict[int, int]:
        row = self._rows.get(table + pack(node))
        return {} if row is None else decode(row, _COUNTS)

    def _count(self, table: bytes, node: int, other: int, change: int) -> None:
        counts = self._counts(table, node)
        if (count := counts.pop(other, 0) + change) > 0:
            counts[other] = count
        self._rows.put(table + pack(node), encode(counts) if counts else None)
