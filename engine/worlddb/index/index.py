"""Keeps the projections up with the ledger, and saves them."""

import logging
import threading
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pyroaring import BitMap

from worlddb.index.arrays import Damaged, compact_union
from worlddb.index.project import Projector
from worlddb.index.saving import MANIFEST, delete_other_files, load_view, purge_files, save_files, write_manifest
from worlddb.index.vectors.ann import Ann, Built, Method
from worlddb.index.vectors.ann_builder import Accelerator, AnnBuilder
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb.jobs.scheduler import Scheduler
from worlddb_kernels.ann import ROWS_MIN
from worlddb_ledger import Batch, Ledger, Tip, Unavailable, Worlds, callers

_log = logging.getLogger("worlddb")

# Writers index once this many nodes wait, which bounds what a read may have to index first.
_UNINDEXED_NODES_MAX = 256
# A commit with this many nodes, or bytes in them, takes too long to leave to a read.
_LARGE_NODES, _LARGE_BYTES = 256, 32_768
# A read is likely to follow this many commits after another: the turns of an exchange, and a tool's call and result.
_COMMITS_BETWEEN_READS = 4
# The tail is scanned without codes and replayed after a crash, so it is kept short.
_TAIL_ROWS = 4096
# About a second's work. More is left to the next owner's job, and to the reads that need it.
_READ_AT_CLOSE_MAX = 20_000


class Index:
    def __init__(
        self,
        ledger: Ledger,
        worlds: Worlds,
        generation: int,
        tail_rows_max: int,
        device: Accelerator,
        jobs: Scheduler,
    ) -> None:
        """Past `tail_rows_max` unsaved rows, a bulk writer waits for the disk."""
        self._tail_rows_max = tail_rows_max
        self._ledger, self._folder = ledger, ledger.folder.index
        self._projector = Projector(ledger, worlds)
        # Taken in this order.
        self._saving, self._advancing = threading.RLock(), threading.Lock()
        self._finding_mentions = threading.Lock()
        self._jobs = jobs
        self.ann_builder = AnnBuilder(self, device, jobs.closing)
        self._fixed_segments = 0
        self._save_from_rows = _TAIL_ROWS
        self._manifest_stamp = self._stamp()
        self.error: str | None = None
        self.view = self._load(generation) or View(generation=generation)
        # The commits that writers have handed over, and that the view has yet to reach.
        self._at_hand: dict[int, Batch] = {}
        # The last commit that a read has asked for.
        self.read_tx = -_COMMITS_BETWEEN_READS
        # The large commits that the view has yet to reach.
        self._large: set[int] = set()
        self.saved_tx = self.view.tip.tx
        if not ledger.read_only and ledger.durable.node_count - self.view.tip.node_count > self._tail_rows_max:
            self.rebuild(self.view, start=self.view)

    def at(self, tip: Tip) -> View:
        """Return a view that reaches at least `tip`."""
        if self.view.tip.tx < tip.tx:
            with self._advancing:
                self._advance(tip)
        return self.view

    def hand_over(self, batch: Batch) -> None:
        """Called by a writer once its commit is durable. A batch that is not at hand is read from the ledger."""
        if len(self._at_hand) < _UNINDEXED_NODES_MAX and batch.tx > self.view.tip.tx:
            self._at_hand[batch.tx] = batch

    def foresee(self, batch: Batch) -> None:
        """Called under the writers' lock, so that every later writer knows of a large commit."""
        if _is_large(batch):
            self._large.add(batch.tx)

    def keep_up(self, tip: Tip, batch: Batch | None) -> None:
        """Called by a writer. A large commit is indexed before it is shown, so that no read waits for that.

        While reads come between the commits, each indexes itself, since the next read would have to. Beside other
        calls it does not, since one read then indexes many commits for the price of one.
        """
        added = batch.numbers if batch else range(0)
        is_large = batch is not None and _is_large(batch)
        is_read = max(0, tip.tx - _UNINDEXED_NODES_MAX) <= self.read_tx
        for tx in sorted(self._large.copy()):
            # To show a later commit would show this one. Where nothing reads, a small write need not wait.
            if self.view.tip.tx < tx <= tip.tx and (is_large or is_read):
                # First those before it, which reads may be shown already.
                self.at(self._ledger.tip(tx - 1))
                self.at(self._ledger.tip(tx))
        is_awaited = bool(added) and tip.tx - self.read_tx <= _COMMITS_BETWEEN_READS and len(callers) < 2
        waiting = tip.node_count - self.view.tip.node_count
        # A standby shows its primary's commits with no batch, whatever their size.
        is_due = is_awaited or waiting >= _UNINDEXED_NODES_MAX or (batch is None and is_read)
        if is_large or (is_due and not self._advancing.locked()):
            earlier, view = self.view, self.at(tip)
            if is_awaited and not is_large:
                view.prepare_like(earlier)
                if view.mentions.is_in_demand:
                    view.mentions.catch_up(self._ledger, BitMap(added))
        if self._large:
            self._large -= {tx for tx in self._large.copy() if tx <= self.view.tip.tx}
        if is_large and _tail_rows(self.view) > self._tail_rows_max:
            self.save_while_long()

    def follow(self) -> None:
        """In a read-only store, take up what the owner has saved, so that our own tail stays short."""
        if (stamp := self._stamp()) != self._manifest_stamp:
            with self._advancing:
                if (loaded := self._load(self.view.generation)) is not None:
                    loaded = replace(loaded, spaces=loaded.spaces.keeping_anns(self.view.spaces))
                    self.view = self._projector.extend(loaded, max(loaded.tip, self.view.tip, key=lambda t: t.tx))
                self._manifest_stamp = stamp
        if self.view.spaces.remapped(self._ledger) is not self.view.spaces:
            with self._advancing:
                self.view = replace(self.view, spaces=self.view.spaces.remapped(self._ledger))

    def save(self, *, thoroughly: bool = False, purging: BitMap | None = None) -> None:
        """With `purging`, nodes that the ledger has purged, those leave the projections too."""
        with self._saving:
            try:
                with self._advancing:
                    view = self.view
                    self._fixed_segments = len(view.segments)
                saved = save_files(view, self._ledger, thoroughly=thoroughly)
                if purging is not None:
                    saved = purge_files(saved, self._ledger, purging)
                write_manifest(saved, self._folder)
                with self._advancing:
                    self.view = _rebased(self.view, saved, len(view.segments))
                    self._fixed_segments = 0
                self._saved(saved)
            except OSError as error:
                raise self._not_saved(error) from error
            finally:
                self._fixed_segments = 0
        if thoroughly:
            self.ann_builder.build_due(thoroughly=True)

    def unread_count(self) -> int:
        """How many nodes have yet to be read for their mentions."""
        view = self.view
        return max(0, view.tip.node_count - len(view.mentions.read))

    def read_mentions(self, most: int | None = None) -> None:
        """One caller at a time, or `optimize` and the job would read the same nodes."""
        with self._finding_mentions:
            view = self.view
            view.mentions.catch_up(self._ledger, (BitMap(range(view.tip.node_count)) - view.mentions.read)[:most])

    def is_due_a_save(self) -> bool:
        return _tail_rows(self.view) >= self._save_from_rows

    def save_while_long(self) -> None:
        while self.is_due_a_save() and not self._jobs.closing.is_set():
            with self._saving:
                if self.is_due_a_save() and not self._save_quietly():
                    return

    def forced_ann(self, space: Space, method: Method) -> Ann | None:
        """Return that index of the space's vectors, built now if need be. Too few vectors have none."""
        if method in space.anns or space.saved_rows < ROWS_MIN:
            return space.anns.get(method)
        if self._ledger.read_only:
            raise Unavailable(
                f"This store has no {method} index, and read_only=True cannot build one. "
                f"Search once with plan={method!r} where it is open for writing, or use plan='auto'."
            )
        self.ann_builder.ensure(space.record.name, method)
        latest = self.view.spaces.latest(space)
        return latest.anns.get(method) if latest else None

    def install(self, source: Space, left_out: BitMap, built: Built) -> None:
        """Save an index and swap it in, without the nodes that were erased while it was built."""
        with self._saving:
            if self.view.spaces.latest(source) is None:
                return
            if (erased := self.view.erased()) != left_out and not built.wipe(source.standing(erased)[0]):
                return
            try:
                ann = Ann.write(self._folder, built)
            except OSError as error:
                with suppress(OSError):
                    delete_other_files(self._folder, self.view)
                raise self._not_saved(error) from error
            with self._advancing:
                self.view = replace(self.view, spaces=self.view.spaces.with_ann(source.record.name, ann))
            self.save()

    def rebuild(self, damaged: View | None = None, start: View | None = None) -> bool:
        """Project the ledger afresh, beside the view in use. Return False if `damaged` has been replaced already."""
        with self._saving:
            if self._ledger.read_only:
                # A purge changes files in place, and then their checksums.
                self.follow()
            if damaged is not None and damaged.bitmaps is not self.view.bitmaps:
                return False
            self.replace(start or View(generation=self.view.generation), self._ledger.durable, lambda _, use: use())
            return True

    def replace(self, view: View, target: Tip, switch: Callable[[View, Callable[[], None]], None]) -> None:
        """Extend `view` to `target` beside the view in use. `switch` gets it, and the call that puts it in use."""
        with self._saving:
            on_disk = not self._ledger.read_only
            while view.tip.tx < target.tx:
                view = self._projector.extend(view, self._next_stop(view.tip, target))
                try:
                    if on_disk:
                        view = save_files(view, self._ledger)
                        delete_other_files(self._folder, view, self.view)
                except OSError as error:
                    # Reads matter more than files: go on in memory.
                    on_disk = False
                    self._not_saved(error)

            def use() -> None:
                with self._advancing:
                    self.view = self._projector.extend(view, max(view.tip, self.view.tip, key=lambda tip: tip.tx))
                    self.saved_tx = 0

            switch(view, use)
            if on_disk:
                self._save_quietly()

    def take_up(self, generation: int) -> None:
        """Go over to the vectors of a generation that the ledger has switched to."""
        self.rebuild(start=self._load(generation) or View(generation=generation))

    def close(self) -> None:
        with self._saving:
            if self._ledger.read_only:
                return
            if self.saved_tx < self._ledger.durable.tx:
                self.at(self._ledger.durable)
            if self.unread_count() <= _READ_AT_CLOSE_MAX:
                self.read_mentions(_READ_AT_CLOSE_MAX)
            if self.saved_tx < self._ledger.durable.tx or not self.view.mentions.is_saved:
                self._save_quietly()

    def release(self) -> None:
        """Unmap the files."""
        self.view, self._at_hand = View(), {}

    def _advance(self, tip: Tip) -> None:
        if self.view.tip.tx < tip.tx:
            self.view = self._projector.extend(self.view, tip, self._fixed_segments, self._at_hand)
        for tx in [tx for tx in list(self._at_hand) if tx <= self.view.tip.tx]:
            del self._at_hand[tx]
        self._jobs.notice_change()

    def _save_quietly(self) -> bool:
        """Nobody waits for this save, and the ledger holds everything, so a failure goes to the log and `stats`."""
        view = self.view
        try:
            self.save()
        except Damaged:
            self.rebuild(view)
        except Unavailable:
            return False
        return True

    def _saved(self, view: View) -> None:
        self.saved_tx, self._save_from_rows, self.error = view.tip.tx, _TAIL_ROWS, None
        delete_other_files(self._folder, view)
        self._jobs.notice_change()

    def _not_saved(self, error: OSError) -> Unavailable:
        self.error = f"The projections could not be saved in {self._folder}: {error.strerror}. Check the disk."
        self._save_from_rows = _tail_rows(self.view) + _TAIL_ROWS
        _log.warning(self.error)
        return Unavailable(self.error)

    def _load(self, generation: int) -> View | None:
        # A follower may have met the owner between writing a manifest and deleting the last one's files.
        for _ in range(3 if self._ledger.read_only else 1):
            with suppress(Damaged):
                view = load_view(self._ledger)
                return view if view.generation == generation else None
        return None

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = (self._folder / MANIFEST).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def _next_stop(self, reached: Tip, target: Tip) -> Tip:
        """The first commit that is a full tail beyond `reached`, so that a long replay runs in bounded memory."""
        txs = range(reached.tx + 1, target.tx)
        wanted = reached.node_count + self._tail_rows_max // 2
        return self._ledger.tip(txs.start + bisect_left(txs, wanted, key=lambda tx: self._ledger.tip(tx).node_count))


def _is_large(batch: Batch) -> bool:
    """A body is compressed, so its text is counted as well."""
    sizes = (
        len(node.body or b"") + len(each.text) for node, each in zip(batch.nodes, batch.contents, strict=True) if each
    )
    return len(batch.numbers) >= _LARGE_NODES or sum(sizes) >= _LARGE_BYTES


def _tail_rows(view: View) -> int:
    return max(view.spaces.unsaved_rows, *(len(column.tail) for column in view.columns.values()))


def _rebased(current: View, saved: View, segments_saved: int) -> View:
    """`current`, with what has been saved of it replaced by the files."""
    columns = {name: column.rebased(saved.columns[name]) for name, column in current.columns.items()}
    segments = saved.segments + current.segments[segments_saved:]
    saved = replace(saved, spaces=current.spaces.rebased(saved.spaces), erasures=current.erasures)
    forgotten = compact_union(saved.forgotten, current.forgotten)
    flags = current.flags.without(forgotten)
    saved = replace(saved, purged=compact_union(saved.purged, current.purged), forgotten=forgotten, flags=flags)
    return replace(saved, tip=current.tip, revised_tx=current.revised_tx, columns=columns, segments=segments)
