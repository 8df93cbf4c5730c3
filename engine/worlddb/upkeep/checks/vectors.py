"""Checks that the stored vectors are well-formed and belong to nodes that stand. No hash covers their values."""

from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap

from worlddb_ledger import (
    SPAN_BYTES,
    Family,
    OnProgress,
    Reader,
    SpaceRecord,
    all_spaces,
    read_rows,
    unpack,
    unpack_attachments,
    unpurged_nodes,
)

_RUN_NODES = 1024


def check_vectors(reader: Reader, erased: BitMap, progress: OnProgress) -> Iterator[str]:
    node_count, spaces = reader.last_tip().node_count, {space.number: space for space in all_spaces(reader)}
    for key, _ in reader.source.scan(Family.VECTORS):
        if len(key) != 10 or unpack(key[2:]) >= node_count or unpack(key[:2]) not in spaces:
            yield f"The vectors under the key {key[:64].hex()} belong to no node or to no space."
    unpurged, forgotten = unpurged_nodes(reader), reader.forgotten()
    for first in range(0, node_count, _RUN_NODES):
        progress("vectors", first, node_count)
        numbers = range(first, min(first + _RUN_NODES, node_count))
        is_forgotten = forgotten.contains_range(first, numbers.stop)
        for space in spaces.values():
            if is_forgotten and not (space.dimensions and len(read_rows(reader, space, numbers).nodes)):
                continue
            found = {n: each for n, each in zip(numbers, reader.vectors(space.number, numbers), strict=True) if each}
            for (number, attachment), stored in zip(found.items(), reader.each_node(found), strict=True):
                if number not in erased and not _fit(attachment, space, stored.content().text):
                    yield f"Node {number} ({stored.entry.id.hex()}) has malformed vectors."
                elif number in erased and number not in unpurged and attachment.strip(b"\0"):
                    yield f"Node {number} ({stored.entry.id.hex()}) was erased, but its vectors are still stored."
    progress("vectors", node_count, node_count)


def _fit(attachment: bytes, space: SpaceRecord, text: str) -> bool:
    if space.dimensions is None or space.dimensions < 1 or len(attachment) % (SPAN_BYTES + space.vector_bytes):
        return False
    passages, vectors = unpack_attachments(attachment, space.dimensions, space.dtype)
    in_text = all(start <= end <= len(text) for start, end in passages.tolist())
    return in_text and bool(np.isfinite(vectors).all() and (space.metric != "cosine" or vectors.any(axis=1).all()))
