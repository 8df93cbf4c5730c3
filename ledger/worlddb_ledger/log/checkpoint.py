"""The checkpoint: how far the log has been pruned, and which commits and nodes are left below that horizon."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TypeVar

import msgspec
from pyroaring import BitMap, BitMap64

from worlddb_ledger.errors import InvalidInput, StoreCorrupt
from worlddb_ledger.log.moments import Moment
from worlddb_ledger.log.overlay import Overlay
from worlddb_ledger.log.records import Tip, decode, encode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.rocks.families import Family, Source
from worlddb_ledger.state.tables import KEPT, pack

_COMMITS, _NODES = KEPT + b"c", KEPT + b"n"
# A row holds the numbers that share all but this many bits, so a step rewrites little however much is kept.
_ROW_BITS = 16
_Set = TypeVar("_Set", BitMap, BitMap64)
_RECORD = msgspec.msgpack.Decoder(tuple[Tip, bytes])


class BeforeHorizon(InvalidInput):
    """What was asked for lies in the part of the log that has been pruned."""


class Checkpoint:
    """Never changes. `record` is the setting that it was read from, which is new with each step."""

    def __init__(self, record: bytes | None, commits: BitMap64, nodes: BitMap) -> None:
        self.record, self.commits, self.nodes = record, commits, nodes
        self.tip = horizon_in(record)

    @classmethod
    def read(cls, source: Source) -> "Checkpoint":
        while True:
            record = source.get(Family.SETTINGS, Setting.HORIZON)
            found = cls(record, _read_set(source, _COMMITS, BitMap64), _read_set(source, _NODES, BitMap))
            if record == source.get(Family.SETTINGS, Setting.HORIZON):
                return found

    @staticmethod
    def write(overlay: Overlay, tip: Tip, commits: BitMap64, nodes: BitMap) -> None:
        """Into a ledger that has none."""
        overlay.changes[Family.SETTINGS][Setting.HORIZON] = encode((tip, os.urandom(8)))
        _write_set(overlay, _COMMITS, commits, commits)
        _write_set(overlay, _NODES, nodes, nodes)

    @cached_property
    def forgotten(self) -> BitMap:
        forgotten = self.nodes.flip(0, self.tip.node_count)
        forgotten.run_optimize()
        return forgotten

    def has_dropped(self, tx: int) -> bool:
        return tx <= self.tip.tx and tx not in self.commits

    def has_forgotten(self, node: int) -> bool:
        return node < self.tip.node_count and node not in self.nodes

    def last_kept(self, tx: int) -> int:
        """The last commit up to that one that still has entries, or 0."""
        count = self.commits.rank(tx)
        return self.commits[count - 1] if count else 0

    def needs_head(self, tx: int) -> bool:
        """Whether one of its subtrees lies on the path of a commit that is kept, or beside it."""
        reach = tx & -tx
        return tx + reach > self.tip.tx or self.commits.rank(tx + reach) > self.commits.rank(tx - reach)

    def refusal(self, what: str) -> BeforeHorizon:
        time = Moment(self.tip.recorded_at or 0).to_datetime().isoformat()
        return BeforeHorizon(
            f"{what} is before the log's horizon, which is commit {self.tip.tx}, recorded at {time}. "
            "retain_log has pruned what came earlier: use a later point, or a backup."
        )

    def advanced(self, overlay: Overlay, tip: Tip, commits: Iterable[int], nodes: Iterable[int]) -> "Checkpoint":
        """Draft the checkpoint at `tip`, which lacks those commits and nodes too."""
        overlay.changes[Family.SETTINGS][Setting.HORIZON] = record = encode((tip, os.urandom(8)))
        passed, arrived = range(self.tip.tx + 1, tip.tx + 1), range(self.tip.node_count, tip.node_count)
        return Checkpoint(
            record,
            _revised(overlay, _COMMITS, self.commits, passed, BitMap64(commits)),
            _revised(overlay, _NODES, self.nodes, arrived, BitMap(nodes)),
        )


def horizon_in(record: bytes | None) -> Tip:
    return _NOWHERE if record is None else decode(record, _RECORD)[0]


_NOWHERE = Tip()


def _read_set(source: Source, prefix: bytes, kind: type[_Set]) -> _Set:
    found = kind()
    for _, row in source.scan(Family.TABLES, prefix):
        try:
            found |= kind.deserialize(row)
        except (ValueError, IndexError) as error:
            raise StoreCorrupt("The ledger's checkpoint cannot be read. Restore the store from a backup.") from error
    return found


def _revised(overlay: Overlay, prefix: bytes, before: _Set, added: range, removed: _Set) -> _Set:
    kind = type(before)
    after = (before | kind(added)) - removed
    after.run_optimize()
    _write_set(overlay, prefix, after, before ^ after)
    return after


def _write_set(overlay: Overlay, prefix: bytes, numbers: _Set, changed: _Set) -> None:
    for row in {number >> _ROW_BITS for number in changed}:
        own = numbers & type(numbers)(range(row << _ROW_BITS, row + 1 << _ROW_BITS))
        own.run_optimize()
        overlay.put_rows({prefix + pack(row): own.serialize() if own else None})
