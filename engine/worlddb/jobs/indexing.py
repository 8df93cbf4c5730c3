"""The jobs that look after the projections: saving them, building the vector index, and following the owner."""

from worlddb.jobs.scheduler import Steps, Wait, Work
from worlddb.models.runtime import usable_cores
from worlddb.store import Store
from worlddb_kernels.ann import build_with_threads, has_faiss

# A bulk load would outgrow one index after another, so a build waits for it to slow, though not for ever.
_SETTLING_S, _SETTLED_ROWS, _SETTLING_ROUNDS = 1.0, 1024, 300
_FOLLOW_EVERY_S = 5.0


def save_projections(store: Store) -> Steps:
    while True:
        yield Wait("more rows", until=store.index.is_due_a_save)
        yield Work("saving the projections")
        store.index.save_while_long()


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
        if not has_faiss():
            yield Wait("FAISS to be installed")
        yield Work("building the vector index")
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
