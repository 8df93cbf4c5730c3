"""The manifest: which segment files make up the store, and how much of each counts.

Its rows lie in RocksDB. So it changes in the same atomic batch as the commit that fills a segment, and followers get it
as they get commits.
"""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec

from worlddb_ledger.log.records import decode, encode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.rocks.families import Family, Source
from worlddb_ledger.segments.nodes import NodeFile, SealedNodes
from worlddb_ledger.segments.vectors import SealedVectors, VectorFile
from worlddb_ledger.state.tables import pack

# Random, and new with each change.
STAMP = Setting.SEGMENT + b"stamp"
_NODES, _VECTORS = Setting.SEGMENT + b"N", Setting.SEGMENT + b"V"
_NODE_FILE, _VECTOR_FILE = msgspec.msgpack.Decoder(NodeFile), msgspec.msgpack.Decoder(VectorFile)


@dataclass(frozen=True)
class Manifest:
    """Holds its files mapped, so it can be read after they are deleted."""

    folder: Path
    stamp: bytes | None
    nodes: SealedNodes
    spaces: dict[int, SealedVectors]

    @classmethod
    def empty(cls, folder: Path) -> "Manifest":
        return cls(folder, None, SealedNodes(folder), {})

    def reread(self, source: Source) -> "Manifest":
        """What is unchanged stays mapped. Raises `FileNotFoundError` if a file that it names is gone."""
        if (stamp := source.get(Family.SETTINGS, STAMP)) == self.stamp:
            return self
        by_space: dict[int, list[VectorFile]] = defaultdict(list)
        for _, row in source.scan(Family.SETTINGS, _VECTORS):
            by_space[(file := decode(row, _VECTOR_FILE)).space].append(file)
        files = [decode(row, _NODE_FILE) for _, row in source.scan(Family.SETTINGS, _NODES)]
        spaces = {space: SealedVectors(self.folder, own, self.spaces.get(space)) for space, own in by_space.items()}
        return Manifest(self.folder, stamp, SealedNodes(self.folder, files, self.nodes), spaces)

    def changed(self, nodes: SealedNodes, spaces: dict[int, SealedVectors]) -> "Manifest":
        return Manifest(self.folder, os.urandom(8), nodes, spaces)

    def rows_since(self, earlier: "Manifest") -> dict[bytes, bytes | None]:
        """The settings that turn that manifest into this."""
        before, after = earlier._files(), self._files()
        rows = {key: encode(file) for key, file in after.items() if before.get(key) != file}
        return {**dict.fromkeys(before.keys() - after.keys()), **rows, STAMP: self.stamp}

    def sizes(self) -> dict[str, int]:
        return {name: size for file in self._files().values() for name, size in file.sizes.items()}

    def drop_the_rest(self) -> None:
        """Delete the files, and the ends of files, that it does not name. Only the owner may, once this is durable."""
        sizes = self.sizes()
        for file in os.scandir(self.folder):
            if file.name not in sizes:
                # File systems and file managers leave things here that cannot be deleted so.
                if file.name.endswith((".nodes", ".vectors", ".passages")):
                    Path(file.path).unlink()
            elif file.stat().st_size > sizes[file.name]:
                os.truncate(file.path, sizes[file.name])

    def _files(self) -> dict[bytes, NodeFile | VectorFile]:
        vectors = (file for space in self.spaces.values() for file in space.files)
        return {
            **{_NODES + pack(file.first): file for file in self.nodes.files},
            **{_VECTORS + pack(file.space) + pack(file.place): file for file in vectors},
        }
