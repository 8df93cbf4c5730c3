"""Each world's Merkle tree, with one leaf for each commit that affected it. Only its size and peaks are kept."""

import struct
from collections import defaultdict
from itertools import chain, groupby
from operator import attrgetter

import msgspec

from worlddb_ledger.log.entries import EdgeEntry, EndEntry, EraseEntry, Kind, Link, NodeEntry, RetractEntry, TaskEntry
from worlddb_ledger.log.merkle import TREE, Leaves
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Commit, decode, encode
from worlddb_ledger.proofs.affected_worlds import AffectedWorlds, Rows
from worlddb_ledger.state.tables import pack
from worlddb_ledger.system.gil import sharing_gil

_EVENT = Kind.EVENT
_TREE = b"w"  # world -> size, peaks
_PEAKS = msgspec.msgpack.Decoder(tuple[int, list[bytes]])


class WorldTrees:
    """`rows` hold the state after commit `tx`. If `advance` raises, they are half changed: drop both."""

    def __init__(self, reader: Reader, rows: Rows, tx: int) -> None:
        self.tx = tx
        self._reader, self._rows, self._affected = reader, rows, AffectedWorlds(reader, rows)
        self._node_count = reader.tip(tx).node_count

    def root(self, world: int) -> bytes:
        return TREE.fold(self._tree(world)[1])

    def advance(self) -> int:
        """Take in the next commit, and return how many entries it had."""
        commit = self._reader.commit(self.tx + 1)
        leaves, groups = self._read(commit)
        positions = list(groups.values())
        groups_of: dict[int, list[int]] = defaultdict(list)
        for group, worlds in enumerate(groups):
            for world in worlds:
                groups_of[world].append(group)
        # Nested worlds mostly see the same entries, so depth does not multiply the hashing.
        distinct = list(dict.fromkeys(map(tuple, groups_of.values())))
        runs = [
            sorted(chain.from_iterable(positions[each] for each in own), key=attrgetter("start")) for own in distinct
        ]
        roots, time = dict(zip(distinct, leaves.roots(runs), strict=True)), struct.pack(">q", commit.recorded_at)
        for world, own in sharing_gil(groups_of.items()):
            leaf = TREE.leaf(time + roots[tuple(own)])
            size, peaks = self._tree(world)
            self._rows.put(_TREE + pack(world), encode((size + 1, TREE.append(peaks, size, leaf)[0])))
        self.tx += 1
        return len(commit.entries)

    def _read(self, commit: Commit) -> tuple[Leaves, dict[frozenset[int], list[range]]]:
        """A leaf for each entry that counts, and their positions by the worlds that they affect."""
        affected, done = self._affected, 0
        leaves: list[bytes | msgspec.Raw] = []
        groups: dict[frozenset[int], list[range]] = defaultdict(list)
        entries = commit.decode_entries()
        # Events that arrive in one home all affect the same worlds.
        homes = [entry.home if type(entry) is NodeEntry and entry.kind is _EVENT else None for entry in entries]
        for home, run in sharing_gil(groupby(homes)):
            raws = commit.entries[done : (done := done + len(list(run)))]
            if home is not None and isinstance(first := entries[done - len(raws)], NodeEntry):
                groups[affected.arrive(self._node_count, first)].append(range(len(leaves), len(leaves) + len(raws)))
                self._node_count += len(raws)
                leaves += raws
                continue
            for raw, entry in sharing_gil(zip(raws, entries[done - len(raws) : done], strict=True)):
                if not isinstance(entry, TaskEntry):
                    worlds, named = self._follow(entry)
                    groups[worlds].append(range(len(leaves), len(leaves) + 1))
                    leaves.append(bytes(raw) + named)
        return Leaves(leaves), groups

    def _follow(
        self, entry: NodeEntry | EdgeEntry | EndEntry | RetractEntry | EraseEntry
    ) -> tuple[frozenset[int], bytes]:
        """The worlds that it affects, and the ids of what it names."""
        affected = self._affected
        if isinstance(entry, NodeEntry):
            self._node_count += 1
            return affected.arrive(self._node_count - 1, entry), b""
        if not isinstance(entry, EdgeEntry):
            return affected.take_back(entry), affected.entry_of(entry.node).id
        target = affected.entry_of(entry.target)
        worlds, named = affected.link(entry), affected.entry_of(entry.source).id + target.id
        is_world = entry.type == Link.CONTAINS and target.kind is Kind.WORLD
        return worlds, named + self.root(entry.target) if is_world else named

    def _tree(self, world: int) -> tuple[int, list[bytes]]:
        row = self._rows.get(_TREE + pack(world))
        return (0, []) if row is None else decode(row, _PEAKS)
