"""An open store: the ledger, its projections and its models, and which commit readers may see."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from worlddb.core.capacity import check_capacity
from worlddb.core.device import Device
from worlddb.core.edge_registry import Registry
from worlddb.core.following import Following
from worlddb.core.heap import keep_heap_small, trim_heap
from worlddb.core.snapshot import Snapshot
from worlddb.core.usage import Usage
from worlddb.index.arrays import Damaged
from worlddb.index.cache import Caches
from worlddb.index.index import Index
from worlddb.index.view import View
from worlddb.jobs.holds import Holds
from worlddb.jobs.scheduler import Scheduler
from worlddb.models.embedders import Embedder
from worlddb.models.embedding import Default, Embedding
from worlddb.models.extractors import Extractor
from worlddb.models.rerankers import Reranker
from worlddb.models.summarizers import Summarizer
from worlddb.models.verifiers import Verifier
from worlddb_ledger import (
    Batch,
    Buffers,
    Draft,
    Error,
    InvalidInput,
    OnProgress,
    Tip,
    WorldHashes,
    Worlds,
    open_ledger,
    read_generation,
)

T = TypeVar("T")

_log = logging.getLogger("worlddb")


Build = Callable[[Draft], Any]
# A server sets it for a caller's thread. It is given the store, the way to commit, and what would be committed.
commit_guard = ContextVar[Callable[["Store", Callable[[Build], Any], Build], Any] | None]("commit_guard", default=None)


class Profile(NamedTuple):
    """What a store may hold in memory, beyond the files that it maps."""

    buffers: Buffers = Buffers()
    caches_bytes: int = 96 << 20
    # How many rows a bulk load or a replay may index ahead of the disk.
    tail_rows: int = 65_536
    trims_heap: bool = False


PROFILES = {"default": Profile(), "small": Profile(Buffers(4 << 20, 2 << 20), 8 << 20, 8192, trims_heap=True)}


class Consolidating:
    """What the runs of consolidation share."""

    def __init__(self) -> None:
        self.running = threading.Lock()
        self.error: str | None = None

    def note(self, error: str | None, *, is_whole: bool) -> None:
        """A run that left out what failed before does not clear that failure."""
        if error is not None or is_whole:
            self.error = error


class Store:
    def __init__(
        self,
        path: Path,
        embedder: Embedder | Default | None,
        *,
        clock_us: Callable[[], int],
        sync: bool,
        read_only: bool,
        extractor: Extractor | None = None,
        reranker: Reranker | None = None,
        verifier: Verifier | None = None,
        profile: Profile = PROFILES["default"],
        device: Device,
        summarizer: Summarizer,
        half_life_us: int | None = None,
        progress: OnProgress | None = None,
    ) -> None:
        self.device, self.summarizer, self.half_life_us = device, summarizer, half_life_us
        self.jobs, self.consolidation, self.purging = Scheduler(), Consolidating(), threading.Lock()
        if profile.trims_heap:
            keep_heap_small()
            self.jobs.after_work = trim_heap
        self.reranker, self.verifier = reranker, verifier
        self.extractor = extractor
        # Whether `retain_log` has set a rule.
        self.prunes = False
        # The thread that works on each node.
        self._claimed: dict[int, int] = {}
        self._claiming, self._finishing, self._closing = threading.Lock(), threading.Lock(), threading.Lock()
        self._is_closed = False
        # The threads whose last call was cut short, by a signal's handler or a fault. Any call finishes it first.
        self.interrupted: set[int] = set()
        with ExitStack() as resources:
            self.ledger = open_ledger(
                path, clock_us=clock_us, sync=sync, read_only=read_only, buffers=profile.buffers, progress=progress
            )
            resources.callback(self.ledger.close)
            self.holds, self.following = Holds(self.ledger), Following.read(self.ledger)
            self.hashes, self.hashing = WorldHashes(self.ledger), threading.Lock()
            self.embedding = Embedding(self.ledger, embedder, device.choice)
            # A read that began before a switch of models ends with the model that it began with.
            self._embeddings = {self.embedding.record.generation: self.embedding}
            self._switching, self.reembedding = threading.Lock(), threading.Lock()
            self.uses = Usage(self.ledger, half_life_us is not None)
            self.worlds = Worlds()
            self.worlds.settled = self.ledger.durable.node_count
            generation = self.embedding.record.generation
            self.index = Index(self.ledger, self.worlds, generation, profile.tail_rows, device, self.jobs)
            self._caches = Caches(profile.caches_bytes)
            self.edge_types = Registry()
            self.shown = self.ledger.durable
            self._showing = threading.Lock()
            resources.pop_all()

    def tip(self) -> Tip:
        """The last commit that reads see."""
        if self.ledger.read_only:
            self.index.follow()
            self.ledger.follow()
            self.follow_embedder()
            self._show(self.ledger.durable)
        return self.shown

    def has_passed(self, tx: int) -> bool:
        return self.shown.tx > tx

    def view(self) -> View:
        view = self.index.at(self.tip())
        if view.tip.tx > self.shown.tx:
            self._show(view.tip)
        return view

    def snapshot(self, known_at_us: int | None = None) -> Snapshot:
        """A commit under way may be recorded before a `known_at` that is just past, so such a read waits for it."""
        if known_at_us is not None and not self.ledger.read_only and known_at_us > (self.shown.recorded_at or 0):
            self._commit(lambda _: None)
        view = self.view()
        self.index.read_tx = view.tip.tx
        return self.snapshot_of(view)

    def snapshot_of(self, view: View) -> Snapshot:
        return Snapshot(
            view,
            self.ledger,
            self.worlds,
            self._embeddings[view.generation],
            self._caches,
            self.device,
            self.reranker,
            self.verifier,
            self.half_life_us,
            self.uses,
            self.edge_types,
            self.index.forced_ann,
        )

    def switch_embedder(
        self, embedding: Embedding, switch: Callable[[Draft], None], use_view: Callable[[], None]
    ) -> None:
        """The ledger switches first, then reads, then writes, which wait in between."""
        with self._switching:
            self._embeddings[embedding.record.generation] = embedding
            self.ledger.maintain(switch)
            use_view()
            self._write_with(embedding)

    def follow_embedder(self) -> None:
        """Wait for a switch of models that is under way, or take up one that only the ledger knows of."""
        if read_generation(self.ledger) != self.embedding.record.generation:
            with self._switching:
                stored = Embedding(self.ledger, Default.DEFAULT, self.device.choice)
                if (generation := stored.record.generation) != self.embedding.record.generation:
                    embedding = self._embeddings.setdefault(generation, stored)
                    if self.index.view.generation != generation:
                        self.index.take_up(generation)
                    self._write_with(embedding)
        self.embedding.refresh()

    def check_writable(self) -> None:
        if self.ledger.read_only:
            raise InvalidInput("This store was opened with read_only=True. Open it without that to write.")
        if self.following is not None:
            raise InvalidInput("This store is a standby. Write to its primary, or make it the owner: worlddb promote.")

    def commit(self, build: Callable[[Draft], T]) -> tuple[T, Tip]:
        """Return what `build` did, and the tip after it, once that is durable and every read will see it."""
        guard = commit_guard.get()
        done: tuple[T, Tip] = self._commit(build) if guard is None else guard(self, self._commit, build)
        return done

    def _commit(self, build: Callable[[Draft], T]) -> tuple[T, Tip]:
        def counted(draft: Draft) -> tuple[T, Batch | None]:
            result = build(draft)
            if draft.node_count > draft.previous.node_count:
                check_capacity(draft, self.index.view)
            if not draft.entries:
                return result, None
            self.holds.enter(draft)
            self.index.foresee(batch := draft.batch)
            return result, batch

        (result, batch), tip = self.ledger.transact(counted)
        try:
            self.embedding.refresh()
            if batch is not None:
                self.index.hand_over(batch)
            self.index.keep_up(tip, batch)
        except (Error, Damaged) as error:
            # The write is stored, so it must not raise. The next read meets the same fault, and does.
            _log.warning("Commit %d is stored, but could not be indexed: %s", tip.tx, error)
        self._show(tip)
        return result, tip

    def finish_interrupted(self) -> None:
        """Sync and show what interrupted calls have written, so that it cannot turn up later."""
        with self._finishing:
            if not (threads := self.interrupted.copy()):
                return
            with self._claiming:
                self._claimed = {node: thread for node, thread in self._claimed.items() if thread not in threads}
            try:
                if not self.ledger.read_only:
                    self._commit(lambda _: None)
                    self.follow_embedder()
            except (Error, Damaged) as error:
                # Reads go on without the disk. The next write meets the same fault, and raises.
                _log.warning("An interrupted call could not be finished: %s", error)
            self.interrupted -= threads

    def erased_since(self, earlier: Tip) -> bool:
        """Wait until all that is written can be read, and return whether it erased anything after `earlier`."""
        if not self.ledger.read_only:
            self._commit(lambda _: None)
        return self.tip().erased > earlier.erased

    @contextmanager
    def claim(self, nodes: Iterable[int]) -> Iterator[list[int]]:
        """Yield the nodes that no other thread is working on, and keep them from the others meanwhile."""
        with self._claiming:
            free = [node for node in nodes if node not in self._claimed]
            self._claimed.update(dict.fromkeys(free, threading.get_ident()))
        try:
            yield free
        finally:
            with self._claiming:
                for node in free:
                    self._claimed.pop(node, None)

    def close(self) -> None:
        """A second call waits for the first."""
        with self._closing:
            if not self._is_closed:
                self._is_closed = True
                self._close()

    def _close(self) -> None:
        self.jobs.close()
        try:
            self.uses.save()
        except Error as error:
            _log.warning("The latest uses of memories were not saved: %s", error)
        try:
            self.index.close()
        except Error as error:
            _log.warning("The projections were not saved, and the next open will replay them: %s", error)
        finally:
            self.index.release()
            self._caches = Caches(0)
            self.ledger.close()
            self.device.release()

    def _write_with(self, embedding: Embedding) -> None:
        if self.embedding.batchers:
            embedding.gather()
        # In this order, so that no write finds the new model in use and an old vector still good.
        self.embedding.is_replaced = True
        self.embedding = embedding

    def _show(self, tip: Tip) -> None:
        with self._showing:
            if tip.tx > self.shown.tx:
                self.shown = tip
                self.worlds.settled = tip.node_count
        self.jobs.notice_change()
