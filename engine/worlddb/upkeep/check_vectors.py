"""Checks that the stored vectors are well-formed and belong to nodes that stand. No hash covers their values."""

from collections.abc import Iterator

import numpy as np

from worlddb.requests import OnProgress
from worlddb_ledger.ahead import keys_ahead
from worlddb_ledger.families import Family
from worlddb_ledger.reader import Reader
from worlddb_ledger.tables import unpack
from worlddb_ledger.vectors import read_embedder, row_bytes, unpack_attachments

_PROGRESS_ROWS = 4096


def check_vectors(reader: Reader, progress: OnProgress) -> Iterator[str]:
    embedder, node_count = read_embedder(reader), reader.last_tip().node_count
    reached, ahead = 0, keys_ahead(reader)
    for done, (key, attachment) in enumerate(reader.source.scan(Family.VECTORS)):
        generation, number = unpack(key[:2]), unpack(key[2:])
        if key in ahead and number >= node_count:
            continue
        if len(key) != 10 or number >= node_count or embedder is None:
            yield f"The vectors under the key {key[:64].hex()} belong to no node or to no embedder."
            continue
        if not done % _PROGRESS_ROWS:
            progress("vectors", reached := max(reached, number), node_count)
        stored = reader.node(number)
        if stored.body is None:
            yield f"Node {number} ({stored.entry.id.hex()}) was erased, but its vectors are still stored."
        # Other generations are being filled or cleared, and are not served.
        elif generation == embedder.generation and not _fit(attachment, embedder.dimensions, stored.content().text):
            yield f"Node {number} ({stored.entry.id.hex()}) has malformed vectors."
    progress("vectors", node_count, node_count)


def _fit(attachment: bytes, dimensions: int | None, text: str) -> bool:
    if dimensions is None or dimensions < 1 or not attachment or len(attachment) % row_bytes(dimensions):
        return False
    passages, vectors = unpack_attachments(attachment, dimensions)
    in_text = all(start <= end <= len(text) for start, end in passages.tolist())
    return in_text and bool(np.isfinite(vectors).all() and vectors.any(axis=1).all())
