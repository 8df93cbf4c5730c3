"""Copies a ledger row by row into a new one, for a backup or a migration.

Rows, and not files: those hold what was erased until it is purged, and the copy must never.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from pyroaring import BitMap

from worlddb_ledger.errors import StoreCorrupt
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.reader import Reader, vector_key
from worlddb_ledger.log.records import Tip
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.rocks.families import Family, Row
from worlddb_ledger.segments.sealing import is_stub
from worlddb_ledger.state.tables import pack
from worlddb_ledger.state.vectors import spaces_of
from worlddb_ledger.system.gil import LIGHT, sharing_gil
from worlddb_ledger.system.slices import slices

# rocksdict holds the GIL for a whole batch. What is sealed does not pass through it.
_BATCH_BYTES, _SEALED_BATCH_BYTES = 256 << 10, 8 << 20
_RUN_NODES = 256
# The copy has segments of its own, and nothing to purge.
_NOT_COPIED = (Setting.SEGMENT, Setting.UNPURGED, Setting.PURGED, Setting.VECTORS_AHEAD)


def copy_ledger(source: Reader, target: Ledger, on_copied: Callable[[int], object] = lambda _: None) -> None:
    """`source` must not change meanwhile, and `target` must be new. `on_copied` gets the bytes so far."""
    copy_rows(rows_to_copy(source), source.last_tip(), target, on_copied)


def copy_rows(
    families: Iterable[tuple[Family, Iterable[Row]]],
    tip: Tip,
    target: Ledger,
    on_copied: Callable[[int], object] = lambda _: None,
) -> None:
    done = 0
    for family, rows in families:
        batch, size = dict[bytes, bytes](), 0
        limit = _SEALED_BATCH_BYTES if family in (Family.NODES, Family.VECTORS) else _BATCH_BYTES
        for key, value in sharing_gil(rows, LIGHT):
            batch[key] = value
            if (size := size + len(key) + len(value)) >= limit:
                target.maintain(partial(_put, family, batch, int.from_bytes(key) + 1), sync=False)
                on_copied(done := done + size)
                batch, size = {}, 0
        target.maintain(partial(_put, family, batch, tip.node_count), sync=False)
    target.maintain(lambda draft: draft.set_setting(Setting.PURGED, pack(tip.erased)))
    target.seal()
    target.storage.flush()


def rows_to_copy(source: Reader) -> Iterator[tuple[Family, Iterable[Row]]]:
    """Use each family's rows before the next. The settings come first, since they give the size of a vector."""
    numbers = BitMap(range(source.last_tip().node_count)) - source.forgotten()
    yield Family.SETTINGS, setting_rows(source)
    yield Family.NODES, node_rows(source, numbers)
    standing = numbers - stubs_of(source)
    for space in spaces_of(source):
        yield Family.VECTORS, vector_rows(source, space, standing)
    for family in (Family.TABLES, Family.LOG, Family.HEADS):
        yield family, source.source.scan(family)


def setting_rows(source: Reader, start: bytes = b"") -> Iterator[Row]:
    return (row for row in source.settings_under(b"", start) if not row[0].startswith(_NOT_COPIED))


def stubs_of(source: Reader) -> BitMap:
    """They all lie in RocksDB, so no segment is read."""
    rows = sharing_gil(source.source.scan(Family.NODES), LIGHT)
    return BitMap(int.from_bytes(key) for key, row in rows if is_stub(row))


def node_rows(source: Reader, numbers: BitMap) -> Iterator[Row]:
    for run in map(list, slices(numbers, _RUN_NODES)):
        for number, row in zip(run, source.source.get_many(Family.NODES, list(map(pack, run))), strict=True):
            if row is None:
                raise StoreCorrupt(f"Node {number} is missing from the ledger. Restore the store from a backup.")
            yield pack(number), row


def vector_rows(source: Reader, space: int, numbers: BitMap) -> Iterator[Row]:
    for run in map(list, slices(numbers, _RUN_NODES)):
        for number, attachment in zip(run, source.vectors(space, run), strict=True):
            if attachment:
                yield vector_key(space, number), attachment


def _put(family: Family, rows: dict[bytes, bytes], end: int, draft: Draft) -> None:
    """Nodes go straight to a segment, which reaches up to `end`. Only their stubs stay in RocksDB."""
    if family is Family.NODES:
        standing = {int.from_bytes(key): row for key, row in rows.items() if not is_stub(row)}
        rows = {key: row for key, row in rows.items() if int.from_bytes(key) not in standing}
        draft.revisions.append(lambda old: old.changed(old.nodes.followed_by(standing, end), old.spaces))
    draft.overlay.changes[family].update(rows)
