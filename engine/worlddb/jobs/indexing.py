"""The jobs that look after the projections: saving them, mentions, the vector index, and following the owner."""

from worlddb.core.store import Store
from worlddb.jobs.scheduler import Steps, Wait, Work
from worlddb_kernels.ann import build_with_threads, has_faiss
from worlddb_ledger import usable_cores

# A bulk load would outgrow one index after another, so a build waits for it to slow, though not for ever.
_SETTLING_S, _SETTLED_ROWS, _SETTLING_ROUNDS = 1.0, 1024, 300
_FOLLOW_EVERY_S = 5.0
_MENTIONS_PER_STEP = 2048


def save_projections(store: Store) -> Steps:
    while True:
        yield Wait("more rows", until=store.index.is_due_a_save)
        yield Work("saving the projections")
        store.index.save_while_long()


def find_mentions(store: Store) -> Steps:
    """It is Python, and would take a bulk load's time, so it works only while none is under way."""
    index = store.index
    while True:
        yield Wait("more text", until=lambda: index.unread_count() >= _SETTLED_ROWS)
        before = store.shown.node_count
        yield Wait("the load to slow", _SETTLING_S)
        # Only what waits now, or a trickle of writes would keep it at work on a few nodes at a time.
        for _ in range(0, index.unread_count(), _MENTIONS_PER_STEP):
            if store.shown.node_count >= before + _SETTLED_ROWS:
                break
            before = store.shown.node_count
            yield Work("finding names and dates")
            index.read_mentions(_MENTIONS_PER_STEP)
        if not index.unread_count() and not index.view.mentions.is_saved:
            index.save()


def build_vector_index(store: Store) -> Steps:
    builder = store.index.ann_builder
    while True:
        if not builder.is_due():
            yield Wait("more vectors", until=builder.is_due)
        for _ in range(_SETTLING_ROUNDS):
            before = _vectors(store)
            yield Wait("the load to slow", _SETTLING_S)
            if _vectors(store) < before + _SETTLED_ROWS:
                break
        yield Work("building the vector index")
        if any("hnsw" in space.anns for space in store.index.view.spaces) and has_faiss():
            # The other cores are left to searches.
            build_with_threads(max(1, usable_cores() // 2))
        builder.build_due()


def follow_owner(store: Store) -> Steps:
    """Or the files that the owner has deleted, with all that was erased from them, would stay on the disk."""
    while True:
        yield Wait("its next run", _FOLLOW_EVERY_S)
        yield Work("following the owner")
        store.tip()


def _vectors(store: Store) -> int:
    return store.index.view.spaces.rows
