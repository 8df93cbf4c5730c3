"""Each world's Merkle tree, with one leaf for each commit that affected it. Only its size and peaks are kept."""

import struct
from collections import defaultdict
from itertools import chain

import msgspec

from worlddb_ledger.entries import EdgeEntry, Kind, Link, NodeEntry, TaskEntry
from worlddb_ledger.merkle import TREE
from worlddb_ledger.reach import Reach, Rows
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import ENTRY, Commit, decode, encode
from worlddb_ledger.tables import pack

_TREE = b"w"  # world -> size, peaks
_PEAKS = msgspec.msgpack.Decoder(tuple[int, list[bytes]])


class WorldTrees:
    """`rows` hold the state after commit `tx`. If `advance` raises, they are half changed: drop both."""

    def __init__(self, reader: Reader, rows: Rows, tx: int) -> None:
        self.tx = tx
        self._reader, self._rows, self._reach = reader, rows, Reach(reader, rows)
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
        shared: dict[tuple[int, ...], bytes] = {}
        for world, own in groups_of.items():
            if (leaf := shared.get(key := tuple(own))) is None:
                root = TREE.root_of(leaves[i] for i in sorted(chain.from_iterable(positions[each] for each in own)))
                leaf = shared[key] = TREE.leaf(struct.pack(">q", commit.recorded_at) + root)
            size, peaks = self._tree(world)
            self._rows.put(_TREE + pack(world), encode((size + 1, TREE.append(peaks, size, leaf)[0])))
        self.tx += 1
        return len(commit.entries)

    def _read(self, commit: Commit) -> tuple[list[bytes], dict[frozenset[int], list[int]]]:
        """A leaf for each entry that counts, and their positions by the worlds that they affect."""
        reach = self._reach
        leaves: list[bytes] = []
        groups: dict[frozenset[int], list[int]] = defaultdict(list)
        for raw in commit.entries:
            entry = decode(raw, ENTRY)
            if isinstance(entry, TaskEntry):
                continue
            if isinstance(entry, NodeEntry):
                worlds, named = reach.arrive(self._node_count, entry), b""
                self._node_count += 1
            elif isinstance(entry, EdgeEntry):
                target = reach.entry_of(entry.target)
                worlds, named = reach.link(entry), reach.entry_of(entry.source).id + target.id
                if entry.type == Link.CONTAINS and target.kind is Kind.WORLD:
                    named += self.root(entry.target)
            else:
                worlds, named = reach.take_back(entry), reach.entry_of(entry.node).id
            groups[worlds].append(len(leaves))
            leaves.append(TREE.leaf(bytes(raw) + named))
        return leaves, groups

    def _tree(self, world: int) -> tuple[int, list[bytes]]:
        row = self._rows.get(_TREE + pack(world))
        return (0, []) if row is None else decode(row, _PEAKS)
