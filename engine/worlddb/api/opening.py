"""`open` and `connect`."""

import os
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, cast

from worlddb.api.arguments import as_duration_us, as_file_path, as_model, as_progress, check_models
from worlddb.api.database import Database
from worlddb.core.device import BUDGET_MIN_BYTES, CHOICES, Device
from worlddb.core.store import PROFILES, Store
from worlddb.dispatch.executor import LocalExecutor
from worlddb.inputs.values import as_count
from worlddb.jobs.roster import start_jobs
from worlddb.models.embedders import make_embedder
from worlddb.models.embedding import Default
from worlddb.models.extractors import Extractor
from worlddb.models.rerankers import make_reranker
from worlddb.models.summarizers import ExtractiveSummarizer, Summarizer
from worlddb.models.verifiers import Verifier
from worlddb.remote.client import RemoteExecutor
from worlddb.remote.over_http import HttpTransport
from worlddb.remote.sharing import SharedTransport, ask_to_leave
from worlddb_ledger import InvalidInput, Moment, OnProgress, StoreLocked

# For an idle server to save its projections and let go.
_LEAVING_S = 60.0


def open(
    path: str | os.PathLike[str],
    *,
    embedder: object = Default.DEFAULT,
    extractor: Extractor | None = None,
    reranker: object = None,
    verifier: Verifier | None = None,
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
    progress: OnProgress | None = None,
) -> Database:
    """Open the store in the folder `path`, creating it if need be.

    `embedder` is a hub name, a folder, an object, "multilingual", or None for words and the caller's own vectors; left
    out, it is the store's own.
    With `sync=False` a write survives a crash of the process, but not a power loss. `read_only=True`
    follows the commits of the process that owns the store, and `shared=True` reaches it through a local server.
    `extractor`, an `LLMExtractor` or a function like it, proposes facts for each new event. `reranker`, a
    cross-encoder's hub name or folder or an object, reads the best candidates of each search again. `device_bytes`
    bounds the GPU's memory that searches take. `consolidate_after` consolidates in the background, and has
    `summarizer` summarize what is that old. With a `half_life`, memories fall in rank as they age unused.
    `verifier`, an `LLMVerifier` or a function like it, reads each pack of `recall`, and may refuse it.
    A store of an older format is converted first, and `progress` is told how far that is.
    """
    folder = Path(as_file_path(path))
    _check_options(device, device_bytes, profile)
    progress = as_progress(progress)
    age_us = as_duration_us(consolidate_after, "consolidate_after", may_be_zero=True)
    half_life_us = as_duration_us(half_life, "half_life")
    if shared and not read_only:
        options = {"device": device, "device_bytes": device_bytes, "profile": profile}
        return _open_shared(
            folder,
            {**options, "consolidate_after": consolidate_after, "half_life": half_life},
            {"embedder": as_model(embedder), "reranker": as_model(reranker)},
            {"extractor": extractor, "summarizer": summarizer, "verifier": verifier, "clock": clock},
        )
    check_models(extractor, summarizer, verifier)
    if age_us is not None and read_only:
        raise InvalidInput("consolidate_after needs to write. Leave it out, or read_only.")
    make_store = partial(
        Store,
        folder,
        embedder if embedder is None or isinstance(embedder, Default) else make_embedder(embedder, device),
        clock_us=_clock_us(clock),
        sync=sync,
        read_only=read_only,
        extractor=extractor,
        reranker=None if reranker is None else make_reranker(reranker, device),
        verifier=verifier,
        profile=PROFILES[profile],
        device=Device(device, device_bytes),
        summarizer=summarizer or ExtractiveSummarizer(),
        half_life_us=half_life_us,
        progress=progress,
    )
    store = _once_free(folder, make_store)
    # First, so that the store is closed again if an interrupt comes.
    executor = LocalExecutor(store)
    start_jobs(store, age_us)
    return Database(executor)


def connect(url: str, *, token: str | None = None) -> Database:
    """Reach a store that `worlddb serve` has open. A call whose reply is lost is retried, and never writes twice."""
    return Database(RemoteExecutor(HttpTransport(url, token)))


def open_local(folder: Path, **options: Any) -> LocalExecutor:
    """`open`, for the servers."""
    return cast(LocalExecutor, open(folder, shared=False, **options)._executor)


def open_shared(folder: Path, models: dict[str, Any], options: dict[str, Any]) -> Database:
    """`open(shared=True)`, for the command, whose `options` may name the server's LLMs."""
    return _open_shared(folder, options, {name: as_model(model) for name, model in models.items()}, {})


def _once_free(folder: Path, make_store: Callable[[], Store]) -> Store:
    """An idle server of shared=True is asked to leave. Any other owner stays."""
    deadline = None
    while True:
        try:
            return make_store()
        except StoreLocked:
            deadline = deadline or (time.monotonic() + _LEAVING_S if ask_to_leave(folder) else -1.0)
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _open_shared(folder: Path, options: dict[str, Any], models: dict[str, Any], code: dict[str, Any]) -> Database:
    """The server always syncs, since it cannot know what its later clients will count on."""
    objects = {name: model for name, model in models.items() if not isinstance(model, str | Default)}
    if given := [name for name, value in (objects | code).items() if value is not None]:
        raise InvalidInput(
            f"With shared=True, {given[0]} cannot be an object, since it would run in the server. Name a model, or "
            "start worlddb serve with it."
        )
    named = {name: model for name, model in models.items() if not isinstance(model, Default)}
    database = Database(RemoteExecutor(SharedTransport(folder, options | named)))
    name = make_embedder(named["embedder"]).name if named.get("embedder") else None
    if "embedder" in named and (own := database.stats().embedder) != name:
        database.close()
        raise InvalidInput(f"This store's server embeds with {own}, and not {name}. Leave embedder out to use that.")
    return database


def _check_options(device: str, device_bytes: int | None, profile: str) -> None:
    if device not in CHOICES:
        raise InvalidInput(f"device is {device!r}. Use 'auto', 'cpu' or 'cuda'.")
    if device_bytes is not None:
        as_count(device_bytes, "device_bytes", 2**50, least=BUDGET_MIN_BYTES)
    if not isinstance(profile, str) or profile not in PROFILES:
        raise InvalidInput(f"profile is {profile!r}. Use 'default', or 'small' where memory is scarce.")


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
