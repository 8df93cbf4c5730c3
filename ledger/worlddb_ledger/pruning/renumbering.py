"""Frees the numbers of forgotten nodes: the ledger is copied with new ones, and the copy put in its place."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import msgspec
from msgspec.structs import replace
from pyroaring import BitMap

from worlddb_ledger.copying import copy_rows, rows_to_copy
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log import checkpoint
from worlddb_ledger.log.entries import FactEntry, Kind, nodes_named
from worlddb_ledger.log.numbering import Numbering
from worlddb_ledger.log.overlay import Overlay
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import COMMIT, STORED, TIP, Stored, Tip, decode, encode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.log.values import entity_in, entity_key
from worlddb_ledger.proofs.table_audit import derive_rows
from worlddb_ledger.pruning.forgetting import NAMED_IN
from worlddb_ledger.rocks.families import Family, Row
from worlddb_ledger.state.tables import PRUNED_HASHES, PRUNING_NOTES, pack, unpack
from worlddb_ledger.state.worlds import Worlds
from worlddb_ledger.system.progress import no_progress

# A sixteenth of the numbers, so a store has many chances to be opened before they run out.
NUMBERS_MIN = 1 << 28
_BATCH_ROWS = 4096


def is_due(ledger: Ledger) -> bool:
    used = ledger.durable.node_count
    return used >= NUMBERS_MIN and 2 * len(ledger.forgotten()) > used


def copy_renumbered(old: Reader, new: Ledger) -> None:
    copy = _Copy(old)
    copy_rows(((family, copy.rows(family, rows)) for family, rows in rows_to_copy(old)), copy.head(old.last_tip()), new)
    new.maintain(lambda draft: copy.write_checkpoint(draft.overlay))
    derived = derive_rows(reader := Reader(new.source), Tip(), reader.last_tip().tx, no_progress)
    while new.maintain(lambda draft: _put_some(draft.overlay, derived), sync=False):
        pass
    new.storage.flush()


def _put_some(overlay: Overlay, rows: Iterator[tuple[bytes, bytes | None]]) -> bool:
    overlay.put_rows(some := dict(islice(rows, _BATCH_ROWS)))
    return bool(some)


class _Copy:
    def __init__(self, old: Reader) -> None:
        self._old, self._worlds, last = old, Worlds(), old.last_tip()
        self._worlds.settled = last.node_count
        self._left = BitMap(range(last.node_count)) - old.forgotten()
        kept = self._left.copy()
        # A forgotten node keeps a number while an entry has it, as a fact has that of the first with its value.
        for commit in old.commits(0, last.tx):
            for entry in commit.decode_entries():
                kept.update([entry.value] if isinstance(entry, FactEntry) else nodes_named(entry))
        kept.run_optimize()
        self._new, self._last_tx = Numbering(kept), last.tx
        self._freed = last.node_count - len(kept)

    def rows(self, family: Family, rows: Iterable[Row]) -> Iterator[Row]:
        translations: dict[Family, Callable[[bytes, bytes], Row | None]] = {
            Family.SETTINGS: self._setting,
            Family.NODES: self._node,
            Family.VECTORS: lambda key, value: (key[:2] + self._packed(key[2:]), value),
            Family.TABLES: self._table_row,
            Family.LOG: self._commit,
            Family.HEADS: lambda key, value: (key, encode(self.head(decode(value, TIP)))),
        }
        return filter(None, (translations[family](*row) for row in rows))

    def head(self, old: Tip) -> Tip:
        return replace(old, node_count=self._new.count(old.node_count), erased=max(0, old.erased - self._freed))

    def write_checkpoint(self, overlay: Overlay) -> None:
        old = self._old.checkpoint()
        horizon, nodes = self.head(old.tip), BitMap(map(self._new.node, old.nodes))
        checkpoint.Checkpoint.write(overlay, horizon, old.commits, nodes)
        overlay.changes[Family.SETTINGS][Setting.NUMBERING + pack(self._last_tx)] = self._new.kept.serialize()

    def _packed(self, old: bytes) -> bytes:
        return pack(self._new.node(unpack(old)))

    def _node(self, key: bytes, row: bytes) -> Row:
        old = decode(row, STORED)
        entry, entity = self._new.arrival(old.entry), entity_in(old.value_key)
        new = replace(old, entry=entry, value_key=entity_key(self._new.node(entity)) if entity else old.value_key)
        return self._packed(key), encode(new if new.body is None else self._marked(new, old.entry.home or 0))

    def _marked(self, new: Stored, old_home: int) -> Stored:
        """Three sorts of mark are made from a number."""
        entry, marks = new.entry, self._worlds.at(self._old, old_home).marks
        if isinstance(entry, FactEntry):
            return replace(new, groups=[marks.value(entry.timeline, new.value_key or b"")])
        if entry.kind is Kind.TIMELINE:
            return replace(new, marks=[marks.timeline(entry.about or 0, new.content().text)])
        if entry.kind is Kind.ALIAS:
            return replace(new, groups=[new.groups[0], marks.aliases(entry.about or 0), *new.groups[2:]])
        return new

    def _commit(self, key: bytes, row: bytes) -> Row:
        if (cuts := (commit := decode(row, COMMIT)).cuts) is None:
            return key, row
        return key, encode(replace(commit, cuts=replace(cuts, numbers=list(map(self._new.node, cuts.numbers)))))

    def _table_row(self, key: bytes, value: bytes) -> Row | None:
        """The other rows are derived again."""
        if key.startswith(PRUNING_NOTES):
            other = key[10:] if key[9:10] == NAMED_IN else self._packed(key[10:])
            return PRUNING_NOTES + self._packed(key[1:9]) + key[9:10] + other, value
        if not key.startswith(PRUNED_HASHES) or unpack(key[2:]) not in self._left:
            return None
        if isinstance(counts := msgspec.msgpack.decode(value), dict):
            value = encode({self._new.node(node): count for node, count in counts.items() if node in self._left})
        return key[:2] + self._packed(key[2:]), value

    def _setting(self, key: bytes, value: bytes) -> Row | None:
        if (node := key.removeprefix(Setting.USE)) != key:
            return (Setting.USE + self._packed(node), value) if unpack(node) in self._left else None
        if key == Setting.EXTRACTING_AGAIN:
            name, *counts = msgspec.msgpack.decode(value)
            value = encode([name, *map(self._new.count, counts)])
        elif key == Setting.CONSOLIDATED:
            tx, waiting, due_us = msgspec.msgpack.decode(value)
            nodes = BitMap.deserialize(waiting) & self._left if waiting else ()
            value = encode([tx, BitMap(map(self._new.node, nodes)).serialize(), due_us])
        elif key == Setting.SPARE_EMBEDDER and value:
            spare = msgspec.msgpack.decode(value)
            value = encode(spare | {"cursor": self._new.count(spare["cursor"])})
        return key, value
