"""Checks that the stored vectors are well-formed and belong to nodes that stand. No hash covers their values."""

from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap

from worlddb.requests import OnProgress
from worlddb_ledger.draft import UNPURGED
from worlddb_ledger.families import Family
from worlddb_ledger.reader import Reader
from worlddb_ledger.tables import unpack
from worlddb_ledger.vectors import dimensions_of, row_bytes, spaces_of, unpack_attachments

_RUN_NODES = 1024


def check_vectors(reader: Reader, erased: BitMap, progress: OnProgress) -> Iterator[str]:
    node_count, spaces = reader.last_tip().node_count, spaces_of(reader)
    for key, _ in reader.source.scan(Family.VECTORS):
        if len(key) != 10 or unpack(key[2:]) >= node_count or unpack(key[:2]) not in spaces:
            yield f"The vectors under the key {key[:64].hex()} belong to no node or to no embedder."
    unpurged = BitMap(unpack(number) for number, _ in reader.source.scan(Family.SETTINGS, UNPURGED))
    for first in range(0, node_count, _RUN_NODES):
        progress("vectors", first, node_count)
        numbers = range(first, min(first + _RUN_NODES, node_count))
        for space in spaces:
            dimensions = dimensions_of(reader, space)
            found = {
                n: attachment
                for n, attachment in zip(numbers, reader.vectors(space, numbers), strict=True)
                if attachment
            }
            for (number, attachment), stored in zip(found.items(), reader.each_node(found), strict=True):
                if number not in erased and not _fit(attachment, dimensions, stored.content().text):
                    yield f"Node {number} ({stored.entry.id.hex()}) has malformed vectors."
                elif number in erased and number not in unpurged and attachment.strip(b"\0"):
                    yield f"Node {number} ({stored.entry.id.hex()}) was erased, but its vectors are still stored."
    progress("vectors", node_count, node_count)


def _fit(attachment: bytes, dimensions: int | None, text: str) -> bool:
    if dimensions is None or dimensions < 1 or not attachment or len(attachment) % row_bytes(dimensions):
        return False
    passages, vectors = unpack_attachments(attachment, dimensions)
    in_text = all(start <= end <= len(text) for start, end in passages.tolist())
    return in_text and bool(np.isfinite(vectors).all() and vectors.any(axis=1).all())
