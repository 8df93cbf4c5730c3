"""Reads an export into a world. All of it is rehearsed before any of it is written."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import BinaryIO

from worlddb import requests
from worlddb.core.store import Store
from worlddb.index.tags import Tag
from worlddb.requests import Restore
from worlddb.results import Imported
from worlddb.upkeep.exports.erased import find_erased
from worlddb.upkeep.exports.incoming import IncomingVectors
from worlddb.upkeep.exports.lines import NodeLine
from worlddb.upkeep.exports.reading import CommitLines, ExportReader, naming
from worlddb.upkeep.exports.rehearsal import rehearsing
from worlddb.upkeep.exports.replay import Replay
from worlddb.write.items import PackedVectors
from worlddb_ledger import (
    MEMORIES,
    Draft,
    InvalidInput,
    Kind,
    OnProgress,
    Unavailable,
)

_MEMORY_KINDS = {kind.name.lower() for kind in MEMORIES}

_log = logging.getLogger("worlddb")


class RestoreStream(requests.Request, frozen=True):
    """From a file that is open, and can seek."""

    world: requests.Path
    file: BinaryIO
    progress: OnProgress | None = None
    # A caller who is bound to this world may not touch another's nodes, define a space, or put the clock forward.
    within: requests.Path = ()


def restore(store: Store, request: Restore) -> Imported:
    store.check_writable()
    path = Path(request.file)
    if not path.is_file():
        raise InvalidInput(f"There is no file at {path}. Check the path, and save a pipe to a file first.")
    try:
        with path.open("rb") as file:
            return restore_stream(store, RestoreStream(request.world, file, request.progress))
    except OSError as error:
        raise Unavailable(
            f"Cannot restore from {path}: {error.strerror}. Check the file and the temporary folder, then try again."
        ) from error


def restore_stream(store: Store, request: RestoreStream) -> Imported:
    store.check_writable()
    with store.holds.paused():
        return _Restoring(store, request, request.file).run()


class _Restoring:
    def __init__(self, store: Store, request: RestoreStream, file: BinaryIO) -> None:
        self._store, self._request, self._file = store, request, file
        self._size = file.seek(0, os.SEEK_END)
        header = ExportReader(file).header
        self._erased = find_erased(
            store, request.world, lambda: (line for each in ExportReader(file) for _, line in each.lines)
        )
        self._incoming = IncomingVectors(store, header.embedder, header.spaces, "export", request.within)

    def run(self) -> Imported:
        store, held, skipped = self._store, 0, 0
        with rehearsing(store) as rehearsal:
            replay = self._replay(rehearsal.store)
            for batch in ExportReader(self._file):
                self._carried_vectors(batch)
                with rehearsal.draft() as draft:
                    replay.apply(draft, batch, {})
                counted = [line.id for line in _memories(batch) if line.kind != "entity"]
                held, skipped = held + len(counted), skipped + len(self._erased.gone.intersection(counted))
                self._report("Checking")
        self._incoming.check_spaces()
        replay = self._replay(store)
        for batch in ExportReader(self._file):
            memories = [line for line in _memories(batch) if line.id not in self._erased.gone]
            new = (line for line in memories if store.ledger.number_of(bytes.fromhex(line.id)) is None)
            vectors = self._incoming.completed(new, self._carried_vectors(batch))
            store.commit(partial(self._build, replay, batch, vectors))
            self._report("Restoring")
        if replay.late_commits:
            _log.warning(
                "This store has later commits, so %d of the restored ones are recorded as of now. Valid times are "
                "kept. To keep recorded_at too, restore into a new store.",
                replay.late_commits,
            )
        entities = replay.nodes.added.pop(Kind.ENTITY, 0)
        added = sum(replay.nodes.added[kind] for kind in MEMORIES)
        return Imported(
            added, held - added - skipped, skipped, {"erased": skipped} if skipped else {}, entities=entities
        )

    def _replay(self, through: Store) -> Replay:
        ledger, worlds = self._store.ledger, self._store.view().tagged(Tag.KIND.of(Kind.WORLD))
        salts = {ledger.node(world).nonce for world in worlds}
        return Replay(through, self._request.world, salts, self._erased, self._request.within)

    def _build(self, replay: Replay, batch: CommitLines, vectors: dict[str, PackedVectors], draft: Draft) -> None:
        replay.apply(draft, batch, vectors)
        for line in _memories(batch):
            number = (line.id in vectors or line.vectors) and replay.nodes.find(draft, line.id)
            if number and number >= draft.previous.node_count and line.id not in self._erased.gone:
                self._incoming.attach(draft, number, line, vectors.get(line.id))
        self._incoming.finish(draft)

    def _carried_vectors(self, batch: CommitLines) -> dict[str, PackedVectors]:
        vectors = {}
        for number, line in batch.lines:
            if isinstance(line, NodeLine) and (line.passages or line.vectors):
                with naming(number):
                    if (carried := self._incoming.carried(line)) is not None:
                        vectors[line.id] = carried
        return vectors

    def _report(self, step: str) -> None:
        if self._request.progress is not None:
            self._request.progress(step, self._file.tell(), self._size)


def _memories(batch: CommitLines) -> list[NodeLine]:
    lines = (line for _, line in batch.lines if isinstance(line, NodeLine))
    return [line for line in lines if line.content is not None and line.kind in _MEMORY_KINDS]
