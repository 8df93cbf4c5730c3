"""Saves a view as files and a manifest, and loads it again without reading those files through."""

import zlib
from dataclasses import replace
from pathlib import Path

import msgspec

from worlddb.index.arrays import Damaged
from worlddb.index.columns import Column, SavedColumn
from worlddb.index.segments import SavedSegment, Segment, fewest_groups, merged, save_merged, small_groups
from worlddb.index.space import SavedSpace
from worlddb.index.spaces import Spaces
from worlddb.index.view import COLUMNS, View
from worlddb.text.names import EXTRACTION_VERSION
from worlddb.text.words import ANALYZER_VERSION
from worlddb_ledger.files import replacing, sync_path
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.records import Tip

MANIFEST = "MANIFEST"
# Raise the first number when the files would differ for the same ledger. Other files are then rebuilt.
_VERSION = (4, ANALYZER_VERSION, EXTRACTION_VERSION)


class _Manifest(msgspec.Struct, frozen=True):
    version: tuple[int, ...]
    tip: Tip
    columns: dict[str, SavedColumn]
    segments: list[SavedSegment]
    generation: int
    spaces: list[SavedSpace]


def load_view(ledger: Ledger) -> View:
    """Raises `Damaged` unless the files are there, of this version, and a past state of this very ledger."""
    folder = ledger.folder.index
    try:
        data = (folder / MANIFEST).read_bytes()
        if data[:4] != zlib.crc32(data[4:]).to_bytes(4):
            raise Damaged("The manifest does not match its checksum.")
        manifest = msgspec.msgpack.decode(data[4:], type=_Manifest)
        if ledger.read_only:
            ledger.follow()
        tip = manifest.tip
        if manifest.version != _VERSION or tip.tx > ledger.durable.tx or ledger.tip(tip.tx) != tip:
            raise Damaged("The files were made by another version, or from another ledger.")
        columns = {name: Column.load(folder, saved, COLUMNS[name]) for name, saved in manifest.columns.items()}
        segments = tuple(Segment.load(folder, saved) for saved in manifest.segments)
        spaces = Spaces.load(ledger, manifest.spaces)
    except (OSError, msgspec.DecodeError) as error:
        raise Damaged(str(error)) from error
    columns = View().columns | columns
    return View(tip, columns, segments, manifest.generation, spaces, tip.tx)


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
    return replace(view, spaces=view.spaces.save(ledger, view.erased()))


def write_manifest(view: View, folder: Path) -> None:
    columns = {name: column.saved for name, column in view.columns.items() if column.saved}
    segments = [segment.saved for segment in view.segments if segment.saved]
    manifest = _Manifest(_VERSION, view.tip, columns, segments, view.generation, view.spaces.saved)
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
    return columns | of_vectors | {segment.saved.file for segment in view.segments if segment.saved}
