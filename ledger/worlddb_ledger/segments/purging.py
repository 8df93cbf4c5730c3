"""Removes what was erased from the ledger's files, and rewrites only the files that held it."""

from collections.abc import Callable
from functools import partial
from itertools import groupby, islice

import msgspec
import numpy as np
from pyroaring import BitMap

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.draft import UNPURGED, Draft
from worlddb_ledger.log.records import decode
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.segments.manifest import Manifest
from worlddb_ledger.state.tables import pack, unpack

_KEYS = msgspec.msgpack.Decoder(list[bytes])
# With more rows than this to drop from the lookup tables, all their files are rewritten.
_RANGES_MAX = 32
_ROWS_A_BATCH = 16_384


def purge_ledger(ledger: Ledger) -> None:
    """Each step may be repeated, and the list of what waits goes last, so the next call resumes after a crash."""
    # Read under the lock, which first settles a write whose outcome was unknown.
    ledger.maintain(lambda _: None)
    erased, keys = BitMap(), set[bytes]()
    for number, row in ledger.source.scan(Family.SETTINGS, UNPURGED):
        erased.add(unpack(number))
        if len(keys) <= _RANGES_MAX:
            keys.update(decode(row, _KEYS))
    try:
        if erased:
            _rewrite_segments(ledger, erased)
            ledger.storage.flush()
            ledger.storage.compact(Family.NODES, pack(erased.min()), pack(erased.max()))
            ledger.storage.compact(Family.VECTORS)
            for key in sorted(keys) if len(keys) <= _RANGES_MAX else [None]:
                ledger.storage.compact(Family.TABLES, key, key)
        waiting = iter(erased)
        while done := list(islice(waiting, _ROWS_A_BATCH)):
            ledger.maintain(partial(_strike_off, done))
        ledger.storage.flush()
        ledger.storage.compact(Family.SETTINGS, UNPURGED, UNPURGED + b"\xff")
    except Unavailable:
        # Opening again deletes the half-written files that have taken the last of the room.
        ledger.reopen(quietly=True)
        raise
    # Only opening replaces RocksDB's MANIFEST and its own log, which quote keys of files that are gone.
    ledger.reopen()


def _rewrite_segments(ledger: Ledger, erased: BitMap) -> None:
    """A file at a time, since writers wait meanwhile."""
    manifest = ledger.seal()
    for place, file in enumerate(manifest.nodes.files):
        own = [number for number in erased & BitMap(range(file.first, file.end)) if manifest.nodes.row(number)]
        if own:
            ledger.maintain(partial(_revise, partial(_without_nodes, place, own)))
    numbers = np.frombuffer(erased.to_array(), np.uint32)
    for space, sealed in manifest.spaces.items():
        capacity = sealed.files[0].capacity
        spans = zip(numbers.tolist(), *(each.tolist() for each in sealed.rows_of(numbers)), strict=True)
        places = [
            (place, number)
            for number, start, end in spans
            if sealed.data[start:end].any()
            for place in range(start // capacity, (end - 1) // capacity + 1)
        ]
        for place, pairs in groupby(places, lambda pair: pair[0]):
            ledger.maintain(partial(_revise, partial(_without_vectors, space, place, [number for _, number in pairs])))


def _revise(revision: Callable[[Manifest], Manifest], draft: Draft) -> None:
    draft.revisions.append(revision)


def _without_nodes(place: int, erased: list[int], manifest: Manifest) -> Manifest:
    return manifest.changed(manifest.nodes.without(place, erased), manifest.spaces)


def _without_vectors(space: int, place: int, erased: list[int], manifest: Manifest) -> Manifest:
    if space not in manifest.spaces or place >= len(manifest.spaces[space].files):
        return manifest
    return manifest.changed(manifest.nodes, manifest.spaces | {space: manifest.spaces[space].without(place, erased)})


def _strike_off(erased: list[int], draft: Draft) -> None:
    draft.overlay.changes[Family.SETTINGS].update({UNPURGED + pack(number): None for number in erased})
