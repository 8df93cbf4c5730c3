"""Brings the worlds' trees up to a commit, and saves them now and then."""

import logging
import os
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.checkpoint import BeforeHorizon
from worlddb_ledger.log.overlay import Overlay
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.proofs.affected_worlds import MERGED
from worlddb_ledger.proofs.world_trees import WorldTrees
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state.tables import PRUNED_HASHES, WORLD_HASHES, pack, unpack
from worlddb_ledger.system.gil import yield_gil

# The commit that the rows reach, the log's root there, and random bytes that tell one save from another.
STAMP = b"s"

# In entries read plus rows changed. It bounds what an open replays, and how often a read pays for a sync.
_SAVE_AFTER = 4096
_DELETE_ROWS = 16_384
# A step ends at whichever comes first.
_STEP_NODES, _STEP_COMMITS = 8192, 256

_log = logging.getLogger("worlddb")


def stamped_tx(reader: Reader, stamp: bytes | None, last_tx: int) -> int:
    """The commit that the saved rows reach, or 0 if they are not of this log from its horizon up to `last_tx`."""
    tx = unpack((stamp or b"")[:8])
    with suppress(BeforeHorizon):
        return tx if stamp and reader.horizon().tx <= tx <= last_tx and stamp[8:40] == reader.root(tx) else 0
    return 0


class _Checkpointed:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def get(self, key: bytes) -> bytes | None:
        return self._overlay.get(Family.TABLES, PRUNED_HASHES + key)

    def put(self, key: bytes, value: bytes | None) -> None:
        self._overlay.put_rows({PRUNED_HASHES + key: value})


def advance_checkpoint(reader: Reader, overlay: Overlay, horizon: int) -> None:
    """Draft the trees as of a later horizon, while the commits up to it are still whole."""
    trees = WorldTrees(reader, _Checkpointed(overlay), reader.horizon().tx)
    while trees.tx < horizon:
        trees.advance()
        yield_gil()


def forget_merges(overlay: Overlay, entity: int) -> None:
    keys = [prefix + MERGED + pack(entity) for prefix in (PRUNED_HASHES, WORLD_HASHES)]
    overlay.put_rows({key: None for key in keys if overlay.get(Family.TABLES, key) is not None})


class _Rows:
    """What is unsaved, over what is saved."""

    def __init__(self, reader: Reader, has_saved: bool) -> None:
        self._source, self.has_saved = reader.source, has_saved
        self.unsaved: dict[bytes, bytes | None] = {}
        self.work = 0

    def get(self, key: bytes) -> bytes | None:
        if key in self.unsaved:
            return self.unsaved[key]
        return self._source.get(Family.TABLES, WORLD_HASHES + key) if self.has_saved else None

    def put(self, key: bytes, value: bytes | None) -> None:
        self.unsaved[key] = value
        self.work += 1


class WorldHashes:
    """For one thread at a time. It takes the writers' lock only to save."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._stamp: bytes | None = None
        self._rows = _Rows(ledger, False)
        self._trees: WorldTrees | None = None

    def root(self, world: int, tx: int) -> bytes | None:
        """The root after commit `tx`, which may never fall. None if the log was pruned or another process saved
        meanwhile: ask again.
        """
        horizon = self._ledger.horizon().tx
        root = None if tx < horizon else self._root(world, tx, horizon)
        if self._ledger.horizon().tx == horizon:
            return root
        self._trees = None
        return None

    def _root(self, world: int, tx: int, horizon: int) -> bytes | None:
        trees, self._trees = self._trees, None
        stamp = self._read_stamp()
        if trees is None or stamp != self._stamp or trees.tx < horizon:
            if stamped_tx(self._ledger, stamp, self._ledger.durable.tx) > tx:
                return None
            self._stamp, saved_tx = stamp, stamped_tx(self._ledger, stamp, tx)
            self._rows = _Rows(self._ledger, saved_tx > 0)
            if not saved_tx:
                self._rows.unsaved.update(self._ledger.source.scan(Family.TABLES, PRUNED_HASHES))
            trees = WorldTrees(self._ledger, self._rows, saved_tx or horizon)
        while trees.tx < tx:
            entries = trees.advance()
            self._rows.work += entries
            if self._rows.work >= _SAVE_AFTER and not self._ledger.read_only:
                self._save(trees.tx)
        root = trees.root(world)
        if self._rows.has_saved and self._read_stamp() != self._stamp:
            return None
        self._trees = trees
        return root

    def step_towards(self, tx: int) -> int:
        """Do some of the work that `root` would, and return the commit that has been reached."""
        ledger = self._ledger
        reached = self._trees.tx if self._trees else stamped_tx(ledger, self._read_stamp(), ledger.durable.tx)
        if (reached := max(reached, ledger.horizon().tx)) < tx:
            enough, last = ledger.tip(reached).node_count + _STEP_NODES, min(tx, reached + _STEP_COMMITS)
            reached = bisect_left(range(last), enough, reached + 1, key=lambda each: ledger.tip(each).node_count)
            self.root(0, reached)
        return reached

    def forget(self) -> None:
        self._trees = None
        self._delete_rows()

    def _save(self, tx: int) -> None:
        rows, stamp = self._rows, pack(tx) + self._ledger.root(tx) + os.urandom(8)
        rows.work = 0
        try:
            if not rows.has_saved:
                self._delete_rows()
            self._write({**rows.unsaved, STAMP: stamp})
        except Unavailable as error:
            _log.warning("The world hashes were not saved, and are kept in memory: %s", error)
            if self._read_stamp() != stamp:
                return
        self._stamp, rows.has_saved, rows.unsaved = stamp, True, {}

    def _delete_rows(self) -> None:
        """The stamp goes first, so that a crash leaves no rows that count."""
        if self._read_stamp() is not None:
            self._write({STAMP: None})
        keys = (key for key, _ in self._ledger.source.scan(Family.TABLES, WORLD_HASHES))
        while doomed := dict.fromkeys(islice(keys, _DELETE_ROWS)):
            self._write(doomed)

    def _write(self, rows: Mapping[bytes, bytes | None]) -> None:
        prefixed = {WORLD_HASHES + key: value for key, value in rows.items()}
        self._ledger.maintain(lambda draft: draft.overlay.put_rows(prefixed))

    def _read_stamp(self) -> bytes | None:
        return self._ledger.source.get(Family.TABLES, WORLD_HASHES + STAMP)
