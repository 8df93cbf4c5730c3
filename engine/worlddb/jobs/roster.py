"""Which jobs an open store has. To add one, write its generator and name it here."""

from collections.abc import Callable
from functools import partial

from worlddb.core.store import Store
from worlddb.index.arrays import Damaged
from worlddb.jobs.consolidating import consolidate_regularly
from worlddb.jobs.expiring import apply_retention, apply_ttls
from worlddb.jobs.hashing import keep_hashes_up
from worlddb.jobs.indexing import build_vector_index, find_mentions, follow_owner, save_projections
from worlddb.jobs.pruning import prune_regularly
from worlddb.jobs.purging import purge, purge_after_erasures
from worlddb.jobs.scheduler import Steps, Wait, Work
from worlddb_ledger import Erased

_Job = Callable[[Store], Steps]

_OF_A_STANDBY: dict[str, _Job] = {
    "save": save_projections,
    "mentions": find_mentions,
    "hashes": keep_hashes_up,
    "vector_index": build_vector_index,
    "purge": purge_after_erasures,
    "pruning": prune_regularly,
}
# Only these make commits.
_OF_THE_OWNER = _OF_A_STANDBY | {"retention": apply_retention, "ttl": apply_ttls}
_OF_A_FOLLOWER: dict[str, _Job] = {"follow": follow_owner}


def start_jobs(store: Store, consolidate_after_us: int | None) -> None:
    jobs = _OF_A_FOLLOWER if store.ledger.read_only else _OF_A_STANDBY if store.following else _OF_THE_OWNER
    if consolidate_after_us is not None and not store.following:
        jobs = jobs | {"consolidation": partial(consolidate_regularly, age_us=consolidate_after_us)}
    last_tasks: list[Callable[[], None]] = [] if store.ledger.read_only else [store.holds.save, partial(purge, store)]
    store.jobs.start({name: partial(_repairing, store, job) for name, job in jobs.items()}, last_tasks)


def _repairing(store: Store, job: _Job) -> Steps:
    steps = job(store)
    while True:
        shown = store.shown
        try:
            step = _next_step(store, steps)
        except Erased:
            # An erasure that overtakes a job is no failure.
            if not store.erased_since(shown):
                raise
            steps = job(store)
        else:
            yield step


def _next_step(store: Store, steps: Steps) -> Wait | Work:
    view = store.index.view
    try:
        return next(steps)
    except Damaged:
        store.index.rebuild(view)
        raise
