"""`consolidate` by hand: chooses the models and where they run, does again what was asked, and then runs the passes."""

from contextlib import AbstractContextManager, nullcontext

from worlddb.core.store import Store
from worlddb.jobs.consolidation.cluster import ray_workers
from worlddb.jobs.consolidation.passes import Consolidation, run_passes
from worlddb.jobs.consolidation.reextraction import queue_events
from worlddb.jobs.consolidation.run import Run
from worlddb.jobs.consolidation.workers import LocalWorkers, Models, Workers
from worlddb.jobs.retention.run import expire
from worlddb.jobs.scheduler import Stopped
from worlddb.models.embedders import Embedder, make_embedder, pin_of
from worlddb.models.objects import name_of
from worlddb.requests import Consolidate, GetStats
from worlddb.upkeep.reembed import is_embedded_by, reembed_with
from worlddb.upkeep.stats import stats
from worlddb_ledger import Unavailable


def consolidate(store: Store, request: Consolidate) -> Consolidation:
    store.check_writable()
    embedder = None if request.embedder is None else make_embedder(request.embedder, store.device.choice)
    with store.consolidation.running, _workers(store, request, embedder) as workers:
        run = Run(store, workers, request.dry_run, summarizes_again=request.summarizer is not None)
        run.progress = request.progress or run.progress
        try:
            if embedder is not None and not is_embedded_by(store, embedder):
                run.count("embedded", stats(store, GetStats()).nodes)
                if not run.is_dry:
                    reembed_with(store, embedder, run.progress, None if request.cluster is None else workers)
            if request.extractor is not None:
                queue_events(run, name_of(request.extractor))
            if store.holds.reason() is None:
                run.count("expired", expire(store, run.commit))
            report = run_passes(run)
        except Stopped:
            raise Unavailable("The store closed during consolidation. Open it and call again to resume.") from None
    if not run.is_dry:
        store.consolidation.note(run.error, is_whole=True)
    return report


def _workers(store: Store, request: Consolidate, embedder: Embedder | None) -> AbstractContextManager[Workers]:
    """Local workers leave embedding to the commit, which has the store's own copy of the model."""
    models = Models(request.extractor or store.extractor, request.summarizer or store.summarizer)
    if request.cluster is None or request.dry_run:
        return nullcontext(LocalWorkers(models))
    if embedder is not None or store.embedding.has_model:
        embedder = embedder or store.embedding.model()
        portable = embedder if embedder.source == "object" else embedder.name
        models = models._replace(embedder=portable, pin=pin_of(embedder))
    return ray_workers(request.cluster, models._replace(device="auto" if request.cluster.gpus else "cpu"))
