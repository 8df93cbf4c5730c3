"""Commits: one at a time, one atomic batch each, made durable in groups."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pyroaring import BitMap

from worlddb_ledger.errors import Error, OutcomeUnknown, Unavailable
from worlddb_ledger.folder import Folder
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.journal import Bookmark, Journal, Settings
from worlddb_ledger.log.merkle import TREE, peaks_of
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Commit, Stored, Tip, decode_nodes, encode
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.rocks.guards import Translation, translate
from worlddb_ledger.rocks.storage import Storage
from worlddb_ledger.rocks.tuning import Buffers
from worlddb_ledger.segments import sealing
from worlddb_ledger.segments.layers import Layers
from worlddb_ledger.segments.manifest import Manifest
from worlddb_ledger.segments.nodes import SealedNodes
from worlddb_ledger.segments.parcels import Parcel, files_with
from worlddb_ledger.state.tables import pack
from worlddb_ledger.system.files import sync_logs, sync_path

T = TypeVar("T")

# Clocks are stepped by less than this in ordinary service.
_CLOCK_JUMP_US = 1_000_000

# From this many, nodes that follow one another are read as one stretch.
_SCAN_NODES = 128


class Ledger(Reader):
    """`durable` is the last commit that may be shown. Later ones are written, and waiting for the disk."""

    def __init__(
        self,
        folder: Folder,
        *,
        clock_us: Callable[[], int],
        sync: bool = True,
        buffers: Buffers | None = None,
    ) -> None:
        self.folder, self.read_only = folder, (read_only := folder.read_only)
        self.clock_us = clock_us
        self._sync = sync
        # Taken in this order.
        self._writing, self._syncing = threading.Lock(), threading.Lock()
        # Held by the last writer to have come, until it has written.
        self._last_turn = threading.Lock()
        # Held by the thread that syncs. Each sync has its own, so those it covers do not queue behind the next.
        self._round = threading.Lock()
        # Rises when a write or a sync fails. A commit of an earlier epoch may have been lost.
        self._epoch = self._open_epoch = 0
        # What has been written since the last sealing, or since the store was opened.
        self._unsealed_bytes = 0
        # Set while a commit is being written, and so afterwards if that was interrupted.
        self._is_tip_in_doubt = False
        # Kept once a standby has asked for it.
        self._journal: Journal | None = None
        with ExitStack() as resources:
            resources.callback(self.folder.close)
            # Not a `TemporaryDirectory`, which a forked child would delete as it left.
            if scratch := Path(tempfile.mkdtemp(prefix="worlddb-follower-")) if read_only else None:
                resources.callback(shutil.rmtree, scratch, ignore_errors=True)
            self.storage = Storage(
                self.folder.ledger, create=self.folder.is_new, follow_in=scratch, buffers=buffers or Buffers()
            )
            resources.callback(self.storage.close)
            self._layers = Layers(self.storage, folder.ledger, self.storage.catch_up if read_only else None)
            resources.callback(self._layers.release)
            super().__init__(self._layers)
            if self.folder.is_new:
                try:
                    self.folder.finish_creating()
                except OSError as error:
                    raise Unavailable(
                        f"Cannot create {folder.path}: {error.strerror}. Check its free space."
                    ) from error
            self._load_tip()
            self._inode = _inode(self.folder.ledger)
            self._resources = resources.pop_all()

    @property
    def places_era(self) -> int:
        return self._written.erased_places

    def standing(self, numbers: Sequence[int], tip: Tip) -> list[Stored]:
        """As `nodes`, for nodes that were not erased at `tip`. Their bodies have been checked against their ids.

        If none has been erased since, RocksDB has no stub for them. A sealed node is checked only on its first read.
        """
        if self._written.erased != tip.erased:
            return [each.checked() for each in self.nodes(numbers)]
        sealed = self._layers.manifest.nodes
        if len(numbers) >= _SCAN_NODES and (stretch := _stretch_of(sealed, numbers)) is not None:
            return stretch
        rows = sealed.trusted_rows(numbers)
        if all(rows):
            return decode_nodes(rows)
        known = iter(decode_nodes([row for row in rows if row is not None]))
        others = [number for number, row in zip(numbers, rows, strict=True) if row is None]
        fresh = {number: row for number in others if (row := sealed.row(number))}
        found = dict(zip(fresh, decode_nodes(list(fresh.values())), strict=True))
        unsealed = [number for number in others if number not in fresh]
        found.update(zip(unsealed, self.nodes(unsealed), strict=True))
        for number, stored in found.items():
            stored.checked()
            if number in fresh:
                sealed.trust(number)
        return [found[number] if row is None else next(known) for number, row in zip(numbers, rows, strict=True)]

    def parcel(self, numbers: BitMap, tip: Tip, *, names_files: bool) -> Parcel:
        """For nodes that were not erased at `tip`. One that has been since goes as its stub, never by its file."""
        manifest = self._layers.manifest
        files = tuple(files_with(manifest.nodes, numbers)) if names_files and self._written.erased == tip.erased else ()
        rest = numbers[sum(len(own) for _, _, own in files) :] if files else numbers
        found = zip(rest, self.source.get_many(Family.NODES, list(map(pack, rest))), strict=True)
        rows = {number: row or encode(self.node(number)) for number, row in found}
        return Parcel(rows, str(manifest.folder.absolute()), files)

    def transact(self, build: Callable[[Draft], T]) -> tuple[T, Tip]:
        """Run `build` alone and commit what it drafts. Return once that, and all that it read, is durable."""
        # Writers go in the order that they came, or one that loads in a loop could take the lock again and again.
        with (turn := threading.Lock()):
            earlier, self._last_turn = self._last_turn, turn
            with earlier, self._writing:
                self._make_ready()
                epoch = self._open_epoch
                draft = Draft(self._layers, self._written, self.clock_us())
                result = build(draft)
                if draft.entries:
                    self._write(draft)
                tip = self._written
        self._await_durable(tip, epoch)
        return result, tip

    def append(self, build: Callable[[Draft], None]) -> None:
        """As `transact`, but it does not wait for the disk."""
        with self._writing:
            self._make_ready()
            build(draft := Draft(self._layers, self._written, 0))
            self._write(draft)

    def read_journal(self, start: Bookmark) -> tuple[Bookmark, list[tuple[int, Settings]] | None]:
        """Where the journal ends, and what `Journal.since` gives."""
        with self._writing:
            self._make_ready()
            self._journal = self._journal or Journal()
            return self._journal.end, self._journal.since(start)

    def maintain(self, build: Callable[[Draft], T], *, sync: bool = True) -> T:
        """Run `build` alone, and durably write what it changes outside the log: settings, vectors, table rows."""
        with self._writing:
            self._make_ready()
            draft = Draft(self._layers, self._written, 0)
            result = build(draft)
            self._is_tip_in_doubt = True
            self._write_segments(draft)
            try:
                self.storage.write(draft.overlay.changes)
                if sync:
                    self.storage.sync()
            except Unavailable:
                self._epoch += 1
                raise
            self._note_settings(draft, self._written.tx)
            if draft.revisions:
                self._drop_unnamed()
            self._is_tip_in_doubt = False
            return result

    def seal(self) -> Manifest:
        """Move all nodes and vectors into segments, however few, and return a manifest that has them."""

        def build(draft: Draft) -> None:
            draft.revisions.append(lambda manifest: sealing.seal(manifest, draft.overlay))

        manifest = self.manifest
        if manifest.nodes.count < self._written.node_count or any(islice(self.storage.scan(Family.VECTORS), 1)):
            self.maintain(build)
        return self.manifest

    @property
    def manifest(self) -> Manifest:
        """It may hold nodes and vectors of commits that are not durable yet."""
        return self._layers.current()

    def reopen(self) -> None:
        with self._writing:
            self._recover()

    def follow(self) -> None:
        """Bring a read-only ledger up to its owner's last commit."""
        with self._writing:
            if _inode(self.folder.ledger) not in (self._inode, None):
                raise Unavailable(f"The owner of {self.folder.path} has replaced its ledger. Open the store again.")
            self.storage.catch_up()
            self._layers.current()
            is_behind = self.source.get(Family.HEADS, pack(self.durable.tx + 1)) is not None
            if is_behind or self.horizon().tx > self.durable.tx:
                self._load_tip()

    def close(self) -> None:
        with self._writing, self._resources:
            if not self.read_only and self._open_epoch == self._epoch:
                # Every commit is in the write-ahead log already, so a failure here only slows the next open.
                with suppress(Unavailable):
                    self.storage.flush()
                    self.storage.merge_small_files()

    def _make_ready(self) -> None:
        """Put right what a failed or an interrupted write, or a crash, has left."""
        if self._open_epoch != self._epoch:
            self._recover()
        if self._is_tip_in_doubt:
            # So that no file is dropped for a manifest that the disk does not have.
            self.storage.sync()
            self._layers.reread()
            self._write_after(self.last_tip())

    def _load_tip(self) -> None:
        tip = self.last_tip()
        if self.read_only:
            sync_logs(self.folder.ledger)
        shown = self._layers.manifest
        self._layers.reread()
        # A reader may still be in the end of a file that a failed write had shown, and cutting it would kill us.
        if not self.read_only and (shown.stamp is None or shown is self._layers.manifest):
            self._drop_unnamed()
        self._write_after(tip)
        self.durable = tip

    def _write_after(self, tip: Tip) -> None:
        # It may lack a batch that was written.
        self._journal = None
        self._peaks, self._written, self._is_tip_in_doubt = peaks_of(self.subtree, 0, tip.tx), tip, False

    def _write(self, draft: Draft) -> None:
        commit = Commit(draft.tx, draft.recorded_at, draft.entries)
        peaks, subtrees = TREE.append(self._peaks, draft.previous.tx, commit.leaf())
        tip = _next_tip(draft, subtrees)
        changes = draft.overlay.changes
        changes[Family.LOG][pack(tip.tx)] = encode((commit.tx, commit.recorded_at, commit.entries))
        changes[Family.HEADS][pack(tip.tx)] = encode(tip)
        self._is_tip_in_doubt = True
        self._write_segments(draft)
        try:
            self.storage.write(changes)
        except Error as error:
            self._epoch += 1
            if isinstance(error, Unavailable):
                raise _outcome_unknown(error) from error
            raise
        self._note_settings(draft, tip.tx)
        self._peaks, self._written, self._is_tip_in_doubt = peaks, tip, False

    def _note_settings(self, draft: Draft, tx: int) -> None:
        if self._journal is not None and (changes := draft.changed_settings):
            self._journal.note(tx, changes)

    def _write_segments(self, draft: Draft) -> None:
        """They are on the disk before the batch that names them, so a crash leaves at most bytes that do not count."""
        manifest = stored = self._layers.manifest
        self._unsealed_bytes += sealing.sealable_bytes(draft.overlay)
        try:
            for revise in draft.revisions:
                manifest = revise(manifest)
            is_many = draft.node_count - manifest.nodes.count >= sealing.NODES_MIN
            if is_many or self._unsealed_bytes >= sealing.BYTES_MIN:
                manifest, self._unsealed_bytes = sealing.seal(manifest, draft.overlay), 0
        except OSError as error:
            if error.errno is None:
                raise
            with suppress(OSError):
                stored.drop_the_rest()
            raise translate(str(error)) from error
        if manifest is not stored:
            draft.changed_settings.update(manifest.rows_since(stored))
            self._layers.manifest = manifest

    def _drop_unnamed(self) -> None:
        with Translation():
            if not (folder := self._layers.manifest.folder).exists():
                folder.mkdir()
                sync_path(folder.parent)
            self._layers.manifest.drop_the_rest()

    def _await_durable(self, tip: Tip, epoch: int) -> None:
        """The first thread to arrive syncs for all that have written by then."""
        while epoch == self._epoch and self.durable.tx < tip.tx:
            if (under_way := self._round).locked():
                with under_way:
                    continue
            with (own := threading.Lock()):
                self._round = own
                with self._syncing:
                    if epoch == self._epoch and self.durable.tx < tip.tx:
                        self._sync_written()
                        return
        if epoch != self._epoch:
            raise _outcome_unknown("A write beside it failed.")

    def _sync_written(self) -> None:
        target = self._written
        try:
            if self._sync:
                self.storage.sync()
        except Unavailable as error:
            self._epoch += 1
            raise _outcome_unknown(error) from error
        self.durable = target

    def _recover(self) -> None:
        """Learn from the disk which commits were stored. Opening makes those durable."""
        with self._syncing:
            try:
                self.storage.reopen()
                self._load_tip()
            except BaseException:
                self._epoch += 1
                raise
            self._open_epoch = self._epoch


def _inode(folder: Path) -> int | None:
    with suppress(OSError):
        return folder.stat().st_ino
    return None


def _next_tip(draft: Draft, subtrees: list[bytes]) -> Tip:
    previous = draft.previous
    jumps, behind_us = previous.clock_jumps, previous.clock_behind_us
    if previous.clock is not None and draft.clock_us < previous.clock - _CLOCK_JUMP_US:
        jumps, behind_us = jumps + 1, max(behind_us, draft.recorded_at - draft.clock_us)
    clock = (draft.clock_us, jumps, behind_us)
    return Tip(draft.tx, draft.recorded_at, draft.node_count, subtrees, *clock, draft.erased, draft.erased_places)


def _outcome_unknown(cause: object) -> OutcomeUnknown:
    return OutcomeUnknown(f"The write may or may not be stored: retry it with the same key. {cause}")


def _stretch_of(sealed: SealedNodes, numbers: Sequence[int]) -> list[Stored] | None:
    span = range(numbers[0], numbers[0] + len(numbers))
    if list(span) != numbers or (found := sealed.stretch(span)) is None:
        return None
    nodes = decode_nodes(found[0])
    if not found[1]:
        for stored in nodes:
            stored.json()
        sealed.trust(span.start, len(span))
    return nodes
