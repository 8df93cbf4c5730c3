"""Moves nodes and vectors out of RocksDB and into segments, as part of the batch that makes them enough."""

from itertools import chain
from typing import cast

import numpy as np

from worlddb_ledger.log.overlay import Overlay
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import STORED, decode
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.segments.manifest import Manifest
from worlddb_ledger.segments.mapping import damaged
from worlddb_ledger.segments.nodes import SealedNodes
from worlddb_ledger.segments.vectors import Array, SealedVectors
from worlddb_ledger.state.tables import pack
from worlddb_ledger.state.vectors import SPAN_BYTES, vector_bytes

# A batch seals once this much waits, its own rows included. Less would not be worth the syncs.
NODES_MIN, BYTES_MIN = 1024, 1 << 20
_VECTOR_KEY = np.dtype([("space", ">u2"), ("node", ">u8")])
# How the row of an erased node ends, and few others do.
_STUB_END = b"\xc0\x90\x90\xc0"


def sealable_bytes(overlay: Overlay) -> int:
    rows = chain(overlay.changes[Family.NODES].values(), overlay.changes[Family.VECTORS].values())
    return sum(map(len, filter(None, rows)))


def seal(manifest: Manifest, overlay: Overlay) -> Manifest:
    """Write the segments, and change the batch so that it stores their manifest in place of their rows."""
    nodes, spaces = _seal_nodes(manifest.nodes, overlay), dict(manifest.spaces)
    attachments = _take(overlay, Family.VECTORS, b"")
    keys = sorted(attachments)
    named = np.frombuffer(b"".join(keys), _VECTOR_KEY)
    for space, first, count in zip(
        *(each.tolist() for each in np.unique(named["space"], True, False, True)), strict=True
    ):
        own, numbers = [attachments[key] for key in keys[first : first + count]], named["node"][first : first + count]
        rows = _vector_rows(numbers, own, vector_bytes(Reader(overlay), space))
        if space not in spaces:
            spaces[space] = SealedVectors.first(manifest.folder, space, *rows)
        elif numbers[0] >= spaces[space].node_count:
            spaces[space] = spaces[space].appended(*rows)
        else:
            raise damaged(f"{spaces[space].files[-1].name}.vectors", "holds nodes whose vectors are stored again")
    if nodes is manifest.nodes and not keys:
        return manifest
    return manifest.changed(nodes, spaces)


def is_stub(row: bytes) -> bool:
    return row.endswith(_STUB_END) and decode(row, STORED).body is None


def _seal_nodes(sealed: SealedNodes, overlay: Overlay) -> SealedNodes:
    """An erased node's stub stays in RocksDB, where it also hides the row in a segment that is yet to be purged."""
    waiting = _take(overlay, Family.NODES, pack(sealed.count))
    if not waiting:
        return sealed
    rows = [waiting.get(key, b"") for key in map(pack, range(sealed.count, sealed.count + len(waiting)))]
    if not all(rows):
        raise damaged("that would be next", f"lacks node {sealed.count + rows.index(b'')}")
    for place in [place for place, row in enumerate(rows) if row.endswith(_STUB_END) and is_stub(row)]:
        overlay.changes[Family.NODES][pack(sealed.count + place)], rows[place] = rows[place], b""
    return sealed.appended(rows)


def _take(overlay: Overlay, family: Family, start: bytes) -> dict[bytes, bytes]:
    """Return the rows from `start` on, stored or drafted, and have the batch leave none of them in RocksDB."""
    changes, stored = overlay.changes[family], dict(overlay.base.scan(family, b"", start))
    taken = stored | changes
    earlier = {key: taken.pop(key) for key in [key for key in changes if key < start]} if start else {}
    changes.clear()
    changes.update(earlier | dict.fromkeys(stored))
    if None in taken.values():
        taken = {key: row for key, row in taken.items() if row is not None}
    return cast(dict[bytes, bytes], taken)


def _vector_rows(numbers: Array, ordered: list[bytes], width: int | None) -> tuple[Array, Array, Array]:
    counts, left_over = np.divmod(np.fromiter(map(len, ordered), np.int64), SPAN_BYTES + (width or 0))
    if not width or left_over.any():
        raise damaged("that would be next", "would hold vectors of no known size")
    rows = np.frombuffer(b"".join(ordered), np.uint8).reshape(-1, SPAN_BYTES + width)
    return np.repeat(numbers, counts), rows[:, :SPAN_BYTES].view("<u4"), np.ascontiguousarray(rows[:, SPAN_BYTES:])
