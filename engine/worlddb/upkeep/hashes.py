"""`World.hash`, and the checking and forgetting of what is saved for it."""

import threading
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from blake3 import blake3

from worlddb.requests import GetWorldHash, OnProgress
from worlddb.store import Store
from worlddb.upkeep.outer_definitions import outer_definitions
from worlddb_ledger.errors import Unavailable
from worlddb_ledger.merkle import TREE
from worlddb_ledger.seal import Seal
from worlddb_ledger.seal_audit import find_seal_problem
from worlddb_ledger.snapshot import snapshot

_ATTEMPTS = 100

_seals: WeakKeyDictionary[Store, tuple[threading.Lock, Seal]] = WeakKeyDictionary()


def world_hash(store: Store, request: GetWorldHash) -> str:
    lock, seal = _seal_of(store)
    with lock:
        for _ in range(_ATTEMPTS):
            # Nothing is outside the root, so it needs no projections.
            view = store.view() if request.world else None
            tip = store.tip() if view is None else view.tip
            world = store.worlds.find(store.ledger, request.world, tip.node_count)
            if world is None:
                return TREE.fold([]).hex()
            if (root := seal.root(world.number, tip.tx)) is not None:
                outer = [] if view is None else outer_definitions(store.snapshot_of(view), world.number)
                return blake3(b"\x02" + root + b"".join(outer)).hexdigest()
    raise Unavailable("The owner saved its hashes during each attempt to read them. Try again.")


def check_hashes(store: Store, progress: OnProgress) -> Iterator[str]:
    with snapshot(store.ledger.folder.ledger) as reader:
        problem = find_seal_problem(reader, progress)
    if problem is not None:
        yield f"{problem} rebuild() repairs this."


def forget_hashes(store: Store) -> None:
    lock, seal = _seal_of(store)
    with lock:
        seal.forget()


def _seal_of(store: Store) -> tuple[threading.Lock, Seal]:
    return _seals.get(store) or _seals.setdefault(store, (threading.Lock(), Seal(store.ledger)))
