"""Tells an import whether a key was ever used, which `get` does not once its memory is erased."""

from worlddb.core.snapshot import Snapshot
from worlddb.read.select.selection import Reading
from worlddb.requests import HasKey


def has_key(snapshot: Snapshot, request: HasKey) -> bool:
    world = Reading(snapshot, request.filter).world
    return world is not None and snapshot.ledger.find(world.marks.key(request.key, 0)) is not None
