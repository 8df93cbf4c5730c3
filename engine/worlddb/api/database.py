"""`open`, and the `Database` that it returns."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from worlddb import requests
from worlddb.api.arguments import as_cluster, as_duration_us, as_file_path, as_head, check_models
from worlddb.api.searches import as_search
from worlddb.api.transaction import Transaction
from worlddb.api.world import World
from worlddb.consolidate.background import start_background
from worlddb.consolidate.passes import Consolidation
from worlddb.device import BUDGET_MIN_BYTES, CHOICES, Device
from worlddb.executor import Executor, LocalExecutor
from worlddb.inputs.facts import as_batch
from worlddb.inputs.values import WorldPath, as_count, as_id, as_path
from worlddb.models.embedders import make_embedder
from worlddb.models.embedding import Default
from worlddb.models.extractors import Extractor
from worlddb.models.rerankers import make_reranker
from worlddb.models.summarizers import ExtractiveSummarizer, Summarizer
from worlddb.results import Head, Hit, Report, Stats
from worlddb.store import PROFILES, Store
from worlddb.upkeep.changes import Commit
from worlddb_ledger.errors import InvalidInput, Unavailable
from worlddb_ledger.moments import Moment
from worlddb_ledger.proofs import Proof


class Database:
    """An open store. Any thread of the process may use it."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def world(self, path: WorldPath = "") -> World:
        """`path` is "a/b", or a tuple when a segment holds a slash. The world is created by its first write."""
        return World(self._executor.run, as_path(path))

    def transaction(self) -> Transaction:
        """Use as `with db.transaction() as tx:`, and write through `tx.world(path)`."""
        return Transaction(self._executor)

    def search_many(self, searches: Iterable[Mapping[str, Any]]) -> list[list[Hit]]:
        """Run searches in any worlds as one batch. Each is a dict of `world` and the arguments of `World.search`."""
        batch: list[requests.Search] = []
        for place, row in enumerate(as_batch(searches, "searches")):
            try:
                batch.append(as_search(row))
            except InvalidInput as error:
                raise InvalidInput(f"Search {place}: {error}") from None
        hits: list[list[Hit]] = self._executor.run(requests.SearchAcross(batch))
        return hits

    def head(self) -> Head:
        head: Head = self._executor.run(requests.GetHead())
        return head

    def prove(self, id: str, *, head: Head | None = None) -> Proof:
        """Return a proof that the node, with its content, is in the log at `head`, or at the latest one."""
        proof: Proof = self._executor.run(requests.Prove(as_id(id), None if head is None else as_head(head, "head")))
        return proof

    def prove_consistency(self, earlier: Head, *, head: Head | None = None) -> Proof:
        """Return a proof that the log at `head`, or the latest one, only added to the log at `earlier`."""
        later = None if head is None else as_head(head, "head")
        proof: Proof = self._executor.run(requests.ProveConsistency(as_head(earlier, "earlier"), later))
        return proof

    def verify(self, since: Head | None = None, *, progress: requests.OnProgress | None = None) -> Report:
        """Check the whole store against its log, and that the log extends the head `since`."""
        request = requests.Verify(None if since is None else as_head(since, "since"), progress)
        report: Report = self._executor.run(request)
        return report

    def changes(self, since: int | Head = 0) -> Iterator[Commit]:
        """Yield the commits after `since`, in order, until there are no more."""
        return self._changes(as_count(since.tx if isinstance(since, Head) else since, "since", 2**63, least=0))

    def backup(self, path: str | os.PathLike[str]) -> Head:
        """Copy the store to a new folder while writes go on, and return the copy's head. Open the copy to restore."""
        head: Head = self._executor.run(requests.Backup(as_file_path(path)))
        return head

    def reembed(self, embedder: object, *, progress: requests.OnProgress | None = None) -> None:
        """Embed every memory with another model, and then switch to it. If it is cut short, call it again."""
        self._executor.run(requests.Reembed(embedder, progress))

    def stats(self) -> Stats:
        stats: Stats = self._executor.run(requests.GetStats())
        return stats

    def consolidate(
        self,
        *,
        dry_run: bool = False,
        extractor: Extractor | None = None,
        summarizer: Summarizer | None = None,
        embedder: object = None,
        ray: str | None = None,
        ray_workers: int | None = None,
        ray_gpus: float = 0,
        progress: requests.OnProgress | None = None,
    ) -> Consolidation:
        """Digest all that is new, whatever its age: apply retention, extract, infer, sweep and summarize.

        A model that is given does again what another did. `ray` is the address of a cluster to run the models on.
        If it is cut short, call it again.
        """
        check_models(extractor, summarizer)
        cluster = as_cluster(ray, ray_workers, ray_gpus)
        request = requests.Consolidate(bool(dry_run), extractor, summarizer, embedder, cluster, progress)
        report: Consolidation = self._executor.run(request)
        return report

    def optimize(self) -> None:
        """Apply retention, remove what was erased from every file, and bring the projections to their quickest form."""
        self._executor.run(requests.Optimize())

    def rebuild(self) -> None:
        """Make the lookup tables and every projection again from the ledger, with no model. Reads go on meanwhile."""
        self._executor.run(requests.Rebuild())

    def close(self) -> None:
        self._executor.close()

    def _changes(self, since: int) -> Iterator[Commit]:
        while page := self._executor.run(requests.GetChanges(since)):
            yield from page
            since = page[-1].tx


def open(
    path: str | os.PathLike[str],
    *,
    embedder: object = Default.DEFAULT,
    extractor: Extractor | None = None,
    reranker: object = None,
    device: str = "auto",
    sync: bool = True,
    read_only: bool = False,
    shared: bool = False,
    clock: Callable[[], datetime] | None = None,
    profile: str = "default",
    device_bytes: int | None = None,
    summarizer: Summarizer | None = None,
    consolidate_after: timedelta | None = None,
    half_life: timedelta | None = None,
) -> Database:
    """Open the store in the folder `path`, creating it if need be.

    `embedder` is a hub name, a folder, an object, or None for words and the caller's own vectors; left out, it is the
    store's own. With `sync=False` a write survives a crash of the process, but not a power loss. `read_only=True`
    follows the commits of the process that owns the store. `extractor`, an `LLMExtractor` or a function like it,
    proposes facts for each new event. `reranker`, a cross-encoder's hub name or folder or an object, reads the best
    candidates of each search again. `device_bytes` bounds the GPU's memory that searches take.
    `consolidate_after` consolidates in the background, and has `summarizer` summarize what is that old. With a
    `half_life`, memories fall in rank as they age unused.
    """
    folder = Path(as_file_path(path))
    if device not in CHOICES:
        raise InvalidInput(f"device is {device!r}. Use 'auto', 'cpu' or 'cuda'.")
    if device_bytes is not None:
        device_bytes = as_count(device_bytes, "device_bytes", 2**50, least=BUDGET_MIN_BYTES)
    if not isinstance(profile, str) or profile not in PROFILES:
        raise InvalidInput(f"profile is {profile!r}. Use 'default', or 'small' where memory is scarce.")
    if shared:
        raise Unavailable("This version of WorldDB has no server for shared=True. Write from one process's threads.")
    check_models(extractor, summarizer)
    age_us = as_duration_us(consolidate_after, "consolidate_after", may_be_zero=True)
    if age_us is not None and read_only:
        raise InvalidInput("consolidate_after needs to write. Leave it out, or read_only.")
    model = embedder if embedder is None or isinstance(embedder, Default) else make_embedder(embedder, device)
    store = Store(
        folder,
        model,
        clock_us=_clock_us(clock),
        sync=sync,
        read_only=read_only,
        profile=PROFILES[profile],
        extractor=extractor,
        reranker=None if reranker is None else make_reranker(reranker, device),
        summarizer=summarizer or ExtractiveSummarizer(),
        half_life_us=as_duration_us(half_life, "half_life"),
        device=Device(device, device_bytes),
    )
    if age_us is not None:
        start_background(store, age_us)
    return Database(LocalExecutor(store))


def _clock_us(clock: Callable[[], datetime] | None) -> Callable[[], int]:
    if clock is None:
        return lambda: time.time_ns() // 1000
    if not callable(clock):
        raise InvalidInput("clock must be a function that returns an aware datetime.")

    def read() -> int:
        now = clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise InvalidInput(f"clock returned {now!r}. It must return a datetime with a zone.")
        return Moment.of(now).us

    return read
