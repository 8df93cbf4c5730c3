"""Moves nodes and vectors out of RocksDB and into segments, as part of the batch that makes them enough."""

from collections import defaultdict
from itertools import chain

import numpy as np

from worlddb_ledger.families import Family
from worlddb_ledger.overlay import Overlay
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import STORED, decode
from worlddb_ledger.segments.manifest import Manifest
from worlddb_ledger.segments.mapping import damaged
from worlddb_ledger.segments.nodes import SealedNodes
from worlddb_ledger.segments.vectors import SealedVectors
from worlddb_ledger.tables import pack, unpack
from worlddb_ledger.vectors import SPAN_BYTES, vector_bytes

# A batch seals once this much waits, its own rows included. Less would not be worth the syncs.
NODES_MIN, BYTES_MIN = 1024, 1 << 20
# How the row of an erased node ends, and few others do.
_STUB_END = b"\xc0\x90\x90\xc0"


def sealable_bytes(overlay: Overlay) -> int:
    rows = chain(overlay.changes[Family.NODES].values(), overlay.changes[Family.VECTORS].values())
    return sum(map(len, filter(None, rows)))


def seal(manifest: Manifest, overlay: Overlay) -> Manifest:
    """Write the segments, and change the batch so that it stores their manifest in place of their rows."""
    nodes, spaces = _seal_nodes(manifest.nodes, overlay), dict(manifest.spaces)
    by_space: dict[int, dict[int, bytes]] = defaultdict(dict)
    for key, attachment in _take(overlay, Family.VECTORS, b"").items():
        by_space[unpack(key[:2])][unpack(key[2:])] = attachment
    for space, attachments in by_space.items():
        rows = _vector_rows(attachments, vector_bytes(Reader(overlay), space))
        if space not in spaces:
            spaces[space] = SealedVectors.first(manifest.folder, space, *rows)
        elif min(attachments) >= spaces[space].node_count:
            spaces[space] = spaces[space].appended(*rows)
        else:
            raise damaged(f"{spaces[space].files[-1].name}.vectors", "holds nodes whose vectors are stored again")
    if nodes is manifest.nodes and not by_space:
        return manifest
    return manifest.changed(nodes, spaces)


def is_stub(row: bytes) -> bool:
    return row.endswith(_STUB_END) and decode(row, STORED).body is None


def _seal_nodes(sealed: SealedNodes, overlay: Overlay) -> SealedNodes:
    """An erased node's stub stays in RocksDB, where it also hides the row in a segment that is yet to be purged."""
    waiting = _take(overlay, Family.NODES, pack(sealed.count))
    if not waiting:
        return sealed
    rows = [waiting.get(pack(number), b"") for number in range(sealed.count, sealed.count + len(waiting))]
    if not all(rows):
        raise damaged("that would be next", f"lacks node {sealed.count + rows.index(b'')}")
    for place in [place for place, row in enumerate(rows) if row.endswith(_STUB_END) and is_stub(row)]:
        overlay.changes[Family.NODES][pack(sealed.count + place)], rows[place] = rows[place], b""
    return sealed.appended(rows)


def _take(overlay: Overlay, family: Family, start: bytes) -> dict[bytes, bytes]:
    """Return the rows from `start` on, stored or drafted, and have the batch leave none of them in RocksDB."""
    changes, stored = overlay.changes[family], dict(overlay.base.scan(family, b"", start))
    drafted = {key: row for key, row in changes.items() if key >= start}
    earlier = {key: row for key, row in changes.items() if key < start} if len(drafted) < len(changes) else {}
    changes.clear()
    changes.update(earlier | dict.fromkeys(stored))
    return {key: row for key, row in (stored | drafted).items() if row is not None}


def _vector_rows(attachments: dict[int, bytes], width: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    numbers = sorted(attachments)
    ordered = [attachments[number] for number in numbers]
    counts, left_over = np.divmod(np.fromiter(map(len, ordered), np.int64), SPAN_BYTES + (width or 0))
    if not width or left_over.any():
        raise damaged("that would be next", "would hold vectors of no known size")
    rows = np.frombuffer(b"".join(ordered), np.uint8).reshape(-1, SPAN_BYTES + width)
    return np.repeat(numbers, counts), rows[:, :SPAN_BYTES].view("<u4"), np.ascontiguousarray(rows[:, SPAN_BYTES:])
