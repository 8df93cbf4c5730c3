"""Nodes on their way to another process, which does the work of reading them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyroaring import BitMap

from worlddb_ledger.errors import StoreCorrupt, Unavailable
from worlddb_ledger.log.records import Stored, decode_nodes
from worlddb_ledger.segments.nodes import NodeFile, SealedNodes


class OutOfReach(Unavailable):
    """The files that a parcel names are not on this machine, or a purge has replaced them. Send the rows."""


class Parcel(NamedTuple):
    """Some nodes' rows as they are stored, and the files that hold the others."""

    rows: dict[int, bytes]
    folder: str = ""
    # Each file, its `last_entry`, and the nodes wanted from it.
    files: tuple[tuple[NodeFile, bytes, BitMap], ...] = ()

    def open(self) -> dict[int, Stored]:
        try:
            rows = self.rows | dict(self._sealed_rows())
        except (OSError, StoreCorrupt) as error:
            raise OutOfReach(str(error)) from None
        return dict(zip(rows, decode_nodes(list(rows.values())), strict=True))

    def _sealed_rows(self) -> Iterator[tuple[int, bytes]]:
        for file, last_entry, numbers in self.files:
            sealed = SealedNodes(Path(self.folder), [file], first=file.first)
            # A copy of the store at the same path may have gone its own way.
            if sealed.last_entry(file) != last_entry:
                raise OutOfReach(f"The segment {file.file} is another store's.")
            for number in numbers:
                if (row := sealed.row(number)) is None:
                    raise OutOfReach(f"The segment {file.file} has lost node {number}.")
                yield number, row


def files_with(sealed: SealedNodes, numbers: BitMap) -> Iterator[tuple[NodeFile, bytes, BitMap]]:
    """Leaves out the nodes that are not sealed."""
    done = 0
    while done < len(numbers) and numbers[done] < sealed.count:
        file = sealed.file_of(numbers[done])
        yield file, sealed.last_entry(file), (own := numbers[done : numbers.rank(file.end - 1)])
        done += len(own)
