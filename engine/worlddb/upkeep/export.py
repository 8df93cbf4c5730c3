"""`export`: writes a world and all inside it, as of one commit, to a file that appears whole."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from worlddb import requests
from worlddb.core.store import Store
from worlddb.inputs.values import show_path
from worlddb.read.facts.authority import Authority
from worlddb.read.select.selection import Reading
from worlddb.requests import Export, Filter
from worlddb.upkeep.exports.lines import VERSION, CommitLine, Footer, Header
from worlddb.upkeep.exports.vectors import described_spaces
from worlddb.upkeep.exports.writing import Overtaken, WorldLines
from worlddb_ledger import (
    EraseEntry,
    InvalidInput,
    Moment,
    NotFound,
    OnProgress,
    Tip,
    Unavailable,
    read_generation,
    replacing,
)

_ATTEMPTS = 5
_COMMITS_PER_REPORT = 256

_encode = msgspec.json.Encoder().encode
_log = logging.getLogger("worlddb")


class ExportStream(requests.Request, frozen=True):
    """To a file that is open, and can seek."""

    world: requests.Path
    file: BinaryIO
    progress: OnProgress | None = None


@contextmanager
def writing_to(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that appears whole, or not at all."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} is not a plain file. Name the file to write, such as world.jsonl.")
        path = path.resolve()
        if any((each / "FORMAT").is_file() and (each / "ledger").is_dir() for each in path.parents):
            raise InvalidInput(f"{path} is inside the store. Choose a file outside it.")
        if not path.parent.is_dir():
            raise InvalidInput(f"There is no folder {path.parent}. Create it, or choose another file.")
        # The folder is the user's, so a fixed name might be that of another file, or of another export's draft.
        with replacing(path, f".unfinished-export-{secrets.token_hex(8)}") as file:
            yield file
    except OSError as error:
        raise Unavailable(f"Cannot write {path}: {error.strerror}. Check its permissions and free space.") from error


def export(store: Store, request: Export) -> int:
    with writing_to(Path(request.file)) as file:
        footer = _write_whole(store, request, file)
    if footer.edges_left_out:
        _log.warning("Edges that lead out of the world are not in the export: %d.", footer.edges_left_out)
    return footer.memories


def export_stream(store: Store, request: ExportStream) -> int:
    return _write_whole(store, request, request.file).memories


def _write_whole(store: Store, request: Export | ExportStream, file: BinaryIO) -> Footer:
    for _ in range(_ATTEMPTS):
        file.seek(0)
        file.truncate()
        with suppress(Overtaken), store.holds.paused():
            return _write(store, request, file)
    raise Unavailable("Memories of this world were erased during each attempt to export it. Try again when that ends.")


def _write(store: Store, request: Export | ExportStream, file: BinaryIO) -> Footer:
    ledger, view = store.ledger, store.view()
    tip = view.tip
    if (world := store.worlds.find(ledger, request.world, tip.node_count)) is None:
        raise NotFound(f"Nothing was written to the world {show_path(request.world)!r}. Check its path.")
    generation, forgotten = read_generation(ledger), ledger.forgotten()
    model, named, spaces = described_spaces(ledger)
    file.write(_encode(Header(VERSION, list(world.path), tip.tx, model, named)) + b"\n")

    @lru_cache(maxsize=2)
    def authority_at(tx: int | None) -> Authority:
        return Authority(Reading(store.snapshot_of(view), Filter(request.world), as_of=tx))

    def is_supported(node: int, tx: int | None) -> bool:
        return not authority_at(tx).reading.sees(node) or authority_at(tx).support(node).is_complete

    source, count = WorldLines(ledger, store.worlds, world, spaces, is_supported), 0
    # Pruning may have dropped the last commit, which the closing lines are then given to.
    commits = chain(ledger.commits(0, tip.tx - 1), [replace(ledger.commit(tip.tx), recorded_at=tip.recorded_at or 0)])
    for commit in commits:
        lines = source.lines(commit.decode_entries(), ledger.numbers_in(commit) if commit.entries else ())
        for place, line in enumerate(chain(lines, source.closing_lines(commit.tx, commit.tx == tip.tx))):
            if place == 0:
                leaf = commit.leaf().hex()
                file.write(_encode(CommitLine(commit.tx, Moment(commit.recorded_at).to_datetime(), leaf)) + b"\n")
                count += 1
            file.write(_encode(line) + b"\n")
            count += 1
        if request.progress is not None and (commit.tx % _COMMITS_PER_REPORT == 0 or commit.tx == tip.tx):
            request.progress("Exporting", commit.tx, tip.tx)
    # In this order, since pruning takes away the entry that tells of an erasure.
    is_stale = _lost_any(store, tip, source) or any(map(source.has_read, ledger.forgotten() - forgotten))
    if is_stale or read_generation(ledger) != generation:
        raise Overtaken
    footer = Footer(count, source.memories, source.edges_left_out)
    file.write(_encode(footer) + b"\n")
    return footer


def _lost_any(store: Store, tip: Tip, source: WorldLines) -> bool:
    if not store.erased_since(tip):
        return False
    entries = (entry for commit in store.ledger.commits(tip.tx, store.tip().tx) for entry in commit.decode_entries())
    return any(isinstance(entry, EraseEntry) and source.has_read(entry.node) for entry in entries)
