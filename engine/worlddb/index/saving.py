"""Saves a view as files and a manifest, and loads it again without reading those files through.

MANIFEST is a CRC-32, then the commit reached, the erased nodes, and each array's file, shape and block checksums.
NAME-*.column files grow at their ends, and only a purge changes them in place. postings-*.segment files never change.
"""

import zlib
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Damaged, Ordinals, compact_union, to_ordinals
from worlddb.index.columns import Column, SavedColumn
from worlddb.index.flags import Flags
from worlddb.index.mentions import Mentions, SavedMentions
from worlddb.index.segments import SavedSegment, Segment, fewest_groups, merged, save_merged, save_without, small_groups
from worlddb.index.vectors.space import SavedSpace
from worlddb.index.vectors.spaces import Spaces
from worlddb.index.view import COLUMNS, OF_NODES, View
from worlddb.text.names import EXTRACTION_VERSION
from worlddb.text.words import ANALYZER_VERSION
from worlddb_kernels.turns import TRAITS
from worlddb_ledger import Ledger, Tip, replacing, sync_path

MANIFEST = "MANIFEST"
# There while a purge changes files in place. It goes with the other unnamed files, once the manifest is written.
_PURGING = "PURGING"
# Raise the first number when the files would differ for the same ledger. Other files are then rebuilt.
_VERSION = (12, ANALYZER_VERSION, EXTRACTION_VERSION)


class _Manifest(msgspec.Struct, frozen=True):
    version: tuple[int, ...]
    tip: Tip
    columns: dict[str, SavedColumn]
    segments: list[SavedSegment]
    generation: int
    spaces: list[SavedSpace]
    mentions: SavedMentions
    # Roaring bitmaps.
    erasures: bytes
    purged: bytes
    forgotten: bytes
    flags: list[bytes]
    revised_tx: int


def load_view(ledger: Ledger) -> View:
    """Raises `Damaged` unless the files are there, of this version, and a past state of this very ledger."""
    folder = ledger.folder.index
    try:
        if not ledger.read_only and (folder / _PURGING).exists():
            raise Damaged("A purge was cut short, so the files may be ahead of their checksums.")
        data = (folder / MANIFEST).read_bytes()
        if data[:4] != zlib.crc32(data[4:]).to_bytes(4):
            raise Damaged("The manifest does not match its checksum.")
        manifest = msgspec.msgpack.decode(data[4:], type=_Manifest)
        if ledger.read_only:
            ledger.follow()
        tip = manifest.tip
        is_past = ledger.horizon().tx <= tip.tx <= ledger.durable.tx
        if manifest.version != _VERSION or not is_past or ledger.tip(tip.tx) != tip:
            raise Damaged("The files were made by another version, or from another ledger.")
        columns = {name: Column.load(folder, saved, COLUMNS[name]) for name, saved in manifest.columns.items()}
        segments = tuple(Segment.load(folder, saved) for saved in manifest.segments)
        spaces, mentions = Spaces.load(ledger, manifest.spaces), Mentions(manifest.mentions, folder)
    except (OSError, msgspec.DecodeError) as error:
        raise Damaged(str(error)) from error
    columns = View().columns | columns
    erasures, purged, forgotten = map(BitMap.deserialize, (manifest.erasures, manifest.purged, manifest.forgotten))
    view = View(tip, columns, segments, manifest.generation, spaces, manifest.revised_tx, mentions, manifest.mentions)
    return replace(view, erasures=erasures, purged=purged, forgotten=forgotten, flags=Flags.load(manifest.flags))


def save_files(view: View, ledger: Ledger, *, thoroughly: bool = False) -> View:
    """Return the same view with no tail. The files count only once `write_manifest` names them."""
    folder = ledger.folder.index
    folder.mkdir(exist_ok=True)
    if not all((folder / name).exists() for name in _file_names(view)):
        raise Damaged("A file has been deleted.")
    columns = {name: column.save(folder, name) for name, column in view.columns.items()}
    saved_count = sum(segment.saved is not None for segment in view.segments)
    segments = [*view.segments[:saved_count], *map(merged, fewest_groups(view.segments[saved_count:]))]
    groups = fewest_groups(segments) if thoroughly else small_groups(segments)
    view = replace(view, columns=columns, segments=tuple(save_merged(group, folder) for group in groups))
    mentions = view.mentions.save(folder, view.tip.node_count, view.erased(), BitMap())
    return replace(view, spaces=view.spaces.save(ledger, view.erased()), saved_mentions=mentions, recent_tags=None)


def purge_files(view: View, ledger: Ledger, erased: BitMap) -> View:
    """Return the saved view with only what the log tells of those nodes, and with nothing of the forgotten ones.

    Only the pieces that held them are rewritten.
    """
    folder, purged = ledger.folder.index, compact_union(view.purged, erased)
    forgotten = compact_union(view.forgotten, ledger.forgotten() & purged)
    nodes, blank = to_ordinals(purged - view.purged), to_ordinals(forgotten - view.forgotten)
    segments = tuple(save_without(view.segments, folder, nodes, blank))
    mentions = view.mentions.save(folder, view.tip.node_count, view.erased(), purged - view.purged)
    columns = view.columns | {"endings": _endings_without(view.columns["endings"], folder, blank)}
    # What is changed in place comes last, since it needs no room, and a failure after it costs a rebuild.
    (folder / _PURGING).touch()
    sync_path(folder)
    traits = np.zeros(len(nodes), TRAITS)
    traits["home"] = columns["traits"].take(nodes)["home"]
    columns["traits"] = columns["traits"].overwritten(folder, nodes, traits)
    columns |= {name: columns[name].overwritten(folder, nodes) for name in ("lengths", "sizes")}
    columns |= {name: columns[name].overwritten(folder, blank) for name in OF_NODES}
    view = replace(
        view, columns=columns, segments=segments, saved_mentions=mentions, purged=purged, forgotten=forgotten
    )
    # Saving again replaces the codes whose codebook was trained on what is now mostly erased.
    spaces = view.spaces.purged(ledger, nodes, blank).save(ledger, view.erased())
    # New bitmaps also tell a reader who met the changed files that there is no damage to repair.
    return replace(view, spaces=spaces, flags=view.flags.without(forgotten), bitmaps=View().bitmaps)


def _endings_without(endings: Column, folder: Path, forgotten: Ordinals) -> Column:
    """Those that are left move towards the end, so that a count of rows, which reads keep, still holds."""
    if not len(forgotten) or not len(endings):
        return endings
    rows = endings.take(np.arange(endings.sealed.first_in_use, len(endings)))
    if not (is_gone := np.isin(rows["node"], forgotten)).any():
        return endings
    left = rows[~is_gone & (rows["tx"] > 0)]
    return Column.empty(rows.dtype).with_zeros(len(endings) - len(left)).save(folder, "endings", [left])


def write_manifest(view: View, folder: Path) -> None:
    columns = {name: column.saved for name, column in view.columns.items() if column.saved}
    segments = [segment.saved for segment in view.segments if segment.saved]
    erased = view.erasures.serialize(), view.purged.serialize(), view.forgotten.serialize()
    parts = columns, segments, view.generation, view.spaces.saved, view.saved_mentions
    manifest = _Manifest(_VERSION, view.tip, *parts, *erased, view.flags.save(), view.revised_tx)
    data = msgspec.msgpack.encode(manifest)
    sync_path(folder)
    with replacing(folder / MANIFEST) as file:
        file.write(zlib.crc32(data).to_bytes(4) + data)


def delete_other_files(folder: Path, *views: View) -> None:
    """Readers of older views lose nothing: a mapped file outlives its name."""
    kept = {MANIFEST}.union(*map(_file_names, views))
    for path in folder.glob("*"):
        if path.name not in kept:
            path.unlink()
    # Or a power loss could bring back a file with erased terms in it.
    sync_path(folder)


def _file_names(view: View) -> set[str]:
    columns = {column.saved.file for column in view.columns.values() if column.saved}
    of_vectors = {column.stored.file for column in view.spaces.columns()}
    of_mentions = {segment.file for segment in view.saved_mentions.segments}
    return columns | of_vectors | of_mentions | {segment.saved.file for segment in view.segments if segment.saved}
