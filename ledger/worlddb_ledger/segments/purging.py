"""Removes what was erased from the ledger's files, and rewrites only the files that held it."""

from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from pyroaring import BitMap

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.records import decode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.rocks.guards import Translation
from worlddb_ledger.segments.manifest import Manifest
from worlddb_ledger.segments.nodes import SealedNodes
from worlddb_ledger.segments.vectors import SealedVectors
from worlddb_ledger.segments.writing import ASIDE
from worlddb_ledger.state.tables import pack, unpack
from worlddb_ledger.system.files import sync_path

_KEYS = msgspec.msgpack.Decoder(list[bytes])
# With more rows than this to drop from the lookup tables, all their files are rewritten.
_RANGES_MAX = 32
# Writers wait for each batch.
_ROWS_PER_BATCH = 2048


def purge_ledger(ledger: Ledger) -> None:
    """Each step may be repeated, and the list of what waits goes last, so the next call resumes after a crash."""
    # Read under the lock, which first settles a write whose outcome was unknown.
    ledger.maintain(lambda _: None)
    erased, keys = BitMap(), set[bytes]()
    for number, row in ledger.settings_under(Setting.UNPURGED):
        erased.add(unpack(number))
        if len(keys) <= _RANGES_MAX:
            keys.update(decode(row, _KEYS))
    storage = ledger.storage
    try:
        if erased:
            _rewrite_segments(ledger, erased)
            storage.flush()
            storage.compact(Family.NODES, pack(erased.min()), pack(erased.max()))
            storage.compact(Family.VECTORS)
            for key in sorted(keys) if len(keys) <= _RANGES_MAX else [None]:
                storage.compact(Family.TABLES, key, key)
        waiting = iter(erased)
        while done := list(islice(waiting, _ROWS_PER_BATCH)):
            ledger.maintain(partial(_strike_off, done), sync=False)
        # A row, so that the flush has something to write, and so begins a new MANIFEST.
        ledger.maintain(lambda draft: draft.set_setting(Setting.PURGED, pack(draft.purged())), sync=False)
        earlier = storage.logs()
        storage.flush()
        storage.compact(Family.SETTINGS, Setting.UNPURGED, Setting.UNPURGED + b"\xff")
        storage.compact(Family.SETTINGS, Setting.SERVER, Setting.SERVER + b"\xff")
        is_clean = storage.shed(earlier)
    except Unavailable:
        # Opening again deletes the half-written files that have taken the last of the room.
        with suppress(Unavailable):
            ledger.reopen()
        raise
    if not is_clean:
        ledger.reopen()


def _rewrite_segments(ledger: Ledger, erased: BitMap) -> None:
    manifest = ledger.seal()
    try:
        for file in manifest.nodes.files:
            if any(map(manifest.nodes.row, erased & BitMap(range(file.first, file.end)))):
                _replace(ledger, None, file.first, erased)
        numbers = np.frombuffer(erased.to_array(), np.uint32)
        for space, sealed in manifest.spaces.items():
            starts, ends = sealed.rows_of(numbers)
            for each in sealed.files:
                first, stop = each.place * each.capacity, (each.place + 1) * each.capacity
                own = (starts < ends) & (starts < stop) & (first < ends)
                spans = zip(starts[own].clip(first).tolist(), ends[own].clip(max=stop).tolist(), strict=True)
                if any(
                    sealed.passages["span"][slice(*rows)].any() or sealed.data[slice(*rows)].any() for rows in spans
                ):
                    _replace(ledger, space, each.place, BitMap(numbers[own].tolist()))
    finally:
        # Those that a crash left go too.
        with Translation():
            for path in manifest.folder.glob(f"*{ASIDE}"):
                path.unlink()


def _replace(ledger: Ledger, space: int | None, place: int, erased: BitMap) -> None:
    """Rewrite one file of a space's vectors, or of the nodes. Writers wait only while it takes the old one's place."""

    def part(manifest: Manifest) -> SealedNodes | SealedVectors | None:
        return manifest.nodes if space is None else manifest.spaces.get(space)

    def swap(manifest: Manifest) -> Manifest:
        sealed: Any = part(manifest)
        if sealed is None:
            return manifest
        # The last file may have grown meanwhile.
        file = new if set(old) <= set(sealed.files) else sealed.write_without(place, erased)[1]
        for name in file.sizes:
            (manifest.folder / (name + ASIDE)).rename(manifest.folder / name)
        sync_path(manifest.folder)
        if space is None:
            return manifest.changed(sealed.with_file(file), manifest.spaces)
        return manifest.changed(manifest.nodes, manifest.spaces | {space: sealed.with_file(file)})

    # Under the lock, since a batch that fails takes back the manifest that it has shown.
    if (before := ledger.maintain(lambda _: part(ledger.manifest), sync=False)) is not None:
        with Translation():
            old, new = before.write_without(place, erased)
        ledger.maintain(lambda draft: draft.revisions.append(swap))


def _strike_off(erased: list[int], draft: Draft) -> None:
    draft.changed_settings.update({Setting.UNPURGED + pack(number): None for number in erased})
