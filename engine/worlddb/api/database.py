"""`open`, and the `Database` that it returns."""

import os
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Self

from worlddb import requests
from worlddb.api.transaction import Transaction
from worlddb.api.world import World
from worlddb.consolidate.passes import Consolidation
from worlddb.executor import Executor, LocalExecutor
from worlddb.inputs.values import WorldPath, as_path
from worlddb.models.embedders import make_embedder
from worlddb.models.embedding import Default
from worlddb.models.extractors import Extractor
from worlddb.results import Head, Stats
from worlddb.store import Store
from worlddb_ledger.errors import InvalidInput, Unavailable
from worlddb_ledger.moments import Moment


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

    def head(self) -> Head:
        head: Head = self._executor.run(requests.GetHead())
        return head

    def stats(self) -> Stats:
        stats: Stats = self._executor.run(requests.GetStats())
        return stats

    def consolidate(self) -> Consolidation:
        """Retry the extractions that are pending or failed, then look for entities that may be the same."""
        report: Consolidation = self._executor.run(requests.Consolidate())
        return report

    def optimize(self) -> None:
        """Bring the projections to their quickest form."""
        self._executor.run(requests.Optimize())

    def rebuild(self) -> None:
        """Make every projection again from the ledger. It needs no model, and reads go on meanwhile."""
        self._executor.run(requests.Rebuild())

    def close(self) -> None:
        self._executor.close()


def open(
    path: str | os.PathLike[str],
    *,
    embedder: object = Default.DEFAULT,
    extractor: Extractor | None = None,
    device: str = "auto",
    sync: bool = True,
    read_only: bool = False,
    shared: bool = False,
    clock: Callable[[], datetime] | None = None,
) -> Database:
    """Open the store in the folder `path`, creating it if need be.

    `embedder` is a hub name, a folder, an object, or None for words and the caller's own vectors; left out, it is the
    store's own. With `sync=False` a write survives a crash of the process, but not a power loss. `read_only=True`
    follows the commits of the process that owns the store. `extractor`, an `LLMExtractor` or a function like it,
    proposes facts for each new event.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise InvalidInput(f"path must name a folder, not {path!r}.")
    if device == "cuda":
        raise Unavailable("This version of WorldDB has no GPU back end. Use device='cpu' or 'auto'.")
    if device not in ("auto", "cpu"):
        raise InvalidInput(f"device is {device!r}. Use 'auto', 'cpu' or 'cuda'.")
    if shared:
        raise Unavailable("This version of WorldDB has no server for shared=True. Write from one process's threads.")
    if extractor is not None and (not callable(extractor) or isinstance(extractor, type)):
        raise InvalidInput(
            "extractor must be a worlddb.LLMExtractor(model, ...), or a function of turns, context, facts and "
            f"predicates, not {type(extractor).__name__}."
        )
    model = embedder if embedder is None or isinstance(embedder, Default) else make_embedder(embedder)
    store = Store(
        _expanded(path), model, clock_us=_clock_us(clock), sync=sync, read_only=read_only, extractor=extractor
    )
    return Database(LocalExecutor(store))


def _expanded(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InvalidInput(f"The home folder in {path} is unknown. Write the path out in full.") from None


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
