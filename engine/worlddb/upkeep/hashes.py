"""`World.hash`, and the checking and forgetting of what is saved for it."""

from collections.abc import Iterator

from blake3 import blake3

from worlddb.core.store import Store
from worlddb.requests import GetWorldHash
from worlddb.upkeep.outer_definitions import outer_definitions
from worlddb_ledger import TREE, OnProgress, Unavailable, find_hash_problem, frozen_reader

_ATTEMPTS = 100


def world_hash(store: Store, request: GetWorldHash) -> str:
    with store.hashing:
        for _ in range(_ATTEMPTS):
            # Nothing is outside the root, so it needs no projections.
            view = store.view() if request.world else None
            tip = store.tip() if view is None else view.tip
            world = store.worlds.find(store.ledger, request.world, tip.node_count)
            if world is None:
                return TREE.fold([]).hex()
            if (root := store.hashes.root(world.number, tip.tx)) is not None:
                outer = [] if view is None else outer_definitions(store.snapshot_of(view), world.number)
                return blake3(b"\x02" + root + b"".join(outer)).hexdigest()
    raise Unavailable("The owner saved its hashes during each attempt to read them. Try again.")


def check_hashes(store: Store, progress: OnProgress) -> Iterator[str]:
    with frozen_reader(store.ledger.folder.ledger) as reader:
        problem = find_hash_problem(reader, progress)
    if problem is not None:
        yield f"{problem} rebuild() repairs this."


def forget_hashes(store: Store) -> None:
    with store.hashing:
        store.hashes.forget()
