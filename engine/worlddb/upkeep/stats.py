"""What the store as a whole can say of itself."""

from collections import Counter

from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.arrays import to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb.jobs.consolidation.cursor import read_cursor
from worlddb.models.objects import name_of
from worlddb.requests import GetHead, GetModels, GetStats
from worlddb.results import Head, SpaceStats, Stats
from worlddb.upkeep.standby.messages import read_epochs
from worlddb_ledger import FORMAT_VERSION, ROOT, Kind, Moment, Progress, SpaceRecord, Task, folder_bytes, read_spaces


def head(store: Store, request: GetHead) -> Head:
    tx = store.tip().tx
    return Head(tx, store.ledger.root(tx).hex())


def models(store: Store, request: GetModels) -> dict[str, str | bool]:
    """By `open`'s keywords: the name of each LLM, and whether each other option was given."""
    return {
        "extractor": store.extractor is not None and name_of(store.extractor),
        "summarizer": name_of(store.summarizer),
        "verifier": store.verifier is not None and name_of(store.verifier),
        "reranker": store.reranker is not None,
        "half_life": store.half_life_us is not None,
        "consolidate_after": "consolidation" in store.jobs.statuses(),
    }


def stats(store: Store, request: GetStats) -> Stats:
    view = store.view()
    tip, embedder, folder = view.tip, store.snapshot_of(view).embedding.record, store.ledger.folder
    erased = view.erased()
    extractions = Counter(progress for _, progress in store.ledger.unfinished(Task.EXTRACT))
    spaces = {each.name: _space_stats(view, each) for each in (embedder.space, *read_spaces(store.ledger).values())}
    return Stats(
        tx=tip.tx,
        recorded_at=None if tip.recorded_at is None else Moment(tip.recorded_at).to_datetime(),
        nodes=len(view.tagged(Tag.MEMBER.of(ROOT)) - erased),
        worlds=len(view.tagged(Tag.KIND.of(Kind.WORLD)) - erased - BitMap([ROOT])),
        sessions=len(view.tagged(Tag.KIND.of(Kind.SESSION)) - erased),
        vectors=sum(each.vectors for each in spaces.values()),
        embedder=embedder.name,
        dimensions=embedder.dimensions,
        ledger_bytes=folder_bytes(folder.ledger),
        index_bytes=folder_bytes(folder.index),
        format_version=FORMAT_VERSION,
        clock_jumps=tip.clock_jumps,
        clock_behind_s=tip.clock_behind_us / 1e6,
        erased=tip.erased,
        erased_awaiting_optimize=max(0, tip.erased - store.ledger.purged()),
        horizon_tx=store.ledger.horizon().tx,
        index_error=store.index.error,
        extractions_pending=extractions[Progress.PENDING],
        extractions_failed=extractions[Progress.FAILED],
        proposals_dropped=store.ledger.dropped(Task.EXTRACT),
        spaces=spaces,
        consolidated_tx=read_cursor(store.ledger).tx,
        consolidation_error=store.consolidation.error,
        jobs=store.jobs.statuses(),
        expiry_held=store.holds.reason(),
        epoch=len(read_epochs(store.ledger)) + 1,
        standby=store.following.status(tip.tx) if store.following else None,
    )


def _space_stats(view: View, record: SpaceRecord) -> SpaceStats:
    space = view.spaces.by_name.get(record.name)
    count = len(space.vectors) if space else 0
    if space and count and (erased := view.erased()):
        # An erased vector keeps its row.
        count = int(space.spans.take(to_ordinals(BitMap(range(len(space.spans))) - erased))[:, 1].sum())
    return SpaceStats(count, record.dimensions, record.metric, record.dtype)
