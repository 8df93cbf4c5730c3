"""Reads an export into a world. All of it is rehearsed before any of it is written."""

import logging
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from worlddb import limits
from worlddb.core.store import Store
from worlddb.index.tags import Tag
from worlddb.models.spaces import in_type_of
from worlddb.requests import Restore
from worlddb.results import Imported
from worlddb.upkeep.exports.erased import find_erased
from worlddb.upkeep.exports.lines import Model, NodeLine
from worlddb.upkeep.exports.nodes import Vectors
from worlddb.upkeep.exports.reading import Batch, ExportReader, naming
from worlddb.upkeep.exports.rehearsal import rehearsing
from worlddb.upkeep.exports.replay import Replay
from worlddb.upkeep.exports.vectors import NamedSpaces, checked_attachment
from worlddb.write.items import Item, embed
from worlddb_ledger import (
    DEFAULT,
    MEMORIES,
    Draft,
    EmbedderRecord,
    InvalidInput,
    Kind,
    SpaceRecord,
    Unavailable,
    read_embedder,
    write_embedder,
)

_MEMORY_KINDS = {kind.name.lower() for kind in MEMORIES}

_log = logging.getLogger("worlddb")


def restore(store: Store, request: Restore) -> Imported:
    store.check_writable()
    path = Path(request.file)
    if not path.is_file():
        raise InvalidInput(f"There is no file at {path}. Check the path, and save a pipe to a file first.")
    try:
        with path.open("rb") as file:
            return _Restoring(store, request, file).run()
    except OSError as error:
        raise Unavailable(
            f"Cannot restore from {path}: {error.strerror}. Check the file and the temporary folder, then try again."
        ) from error


class _Restoring:
    def __init__(self, store: Store, request: Restore, file: BinaryIO) -> None:
        self._store, self._request, self._file = store, request, file
        self._size = Path(request.file).stat().st_size
        header = ExportReader(file).header
        self._model, self._named = header.embedder, NamedSpaces(header.spaces)
        self._embedder = store.embedding.record
        self._erased = find_erased(
            store, request.world, lambda: (line for each in ExportReader(file) for _, line in each.lines)
        )
        self._keeps_vectors = _keeps_vectors(self._model, self._embedder)
        if self._keeps_vectors and (dimensions := self._model.dimensions):
            limits.check_limit(dimensions, limits.DIMENSIONS, "Dimensions in the header", "Export it again.")
            store.embedding.check_dimensions(dimensions)
            ours, is_defined = self._embedder, self._embedder.dimensions or self._embedder.dtype
            if is_defined and ours.metric != self._model.metric:
                raise InvalidInput(
                    f"The export's vectors are compared by {self._model.metric}, and this store's by {ours.metric}. "
                    "Restore into a new store."
                )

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
        self._named.check_against(store.ledger)
        replay = self._replay(store)
        for batch in ExportReader(self._file):
            vectors = self._carried_vectors(batch) if self._keeps_vectors else {}
            store.commit(partial(self._build, replay, batch, vectors | self._embedded(batch, vectors)))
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
        return Replay(through, self._request.world, {ledger.node(world).nonce for world in worlds}, self._erased)

    def _build(self, replay: Replay, batch: Batch, vectors: dict[str, Vectors], draft: Draft) -> None:
        embedding = self._store.embedding
        if (read_embedder(draft) or self._embedder).generation != self._embedder.generation:
            raise Unavailable("The store changed its embedder during the restore. Restore again for the rest.")
        replay.apply(draft, batch, vectors)
        for line in _memories(batch):
            number = (line.id in vectors or line.vectors) and replay.nodes.find(draft, line.id)
            if not number or number < draft.previous.node_count or line.id in self._erased.gone or not line.content:
                continue
            self._named.attach(draft, number, line, line.content)
            if line.id in vectors:
                space = self._default_space(draft, vectors[line.id].dimensions)
                draft.attach_vectors(space.number, number, in_type_of(space, vectors[line.id].attachment))
        if draft.entries:
            embedding.enter(draft, None)
            record = read_embedder(draft)
            # So that other weights under the same name are noticed, as they would be in the store that was exported.
            if self._keeps_vectors and self._model.digest and record and record.dimensions and not record.digest:
                write_embedder(draft, replace(record, digest=self._model.digest))

    def _default_space(self, draft: Draft, dimensions: int) -> SpaceRecord:
        """One that is not defined yet becomes as the export's was."""
        embedding, model = self._store.embedding, self._model
        record = read_embedder(draft) or self._embedder
        if self._keeps_vectors and model.dimensions and not (record.dimensions or record.dtype):
            write_embedder(draft, replace(record, metric=model.metric, dtype=model.dtype))
        return embedding.enter(draft, dimensions)

    def _carried_vectors(self, batch: Batch) -> dict[str, Vectors]:
        vectors, model, ours = {}, self._model, self._embedder
        dtype = ours.space.dtype if self._keeps_vectors and (ours.dimensions or ours.dtype) else model.dtype
        space = SpaceRecord(DEFAULT, 0, model.dimensions, model.metric, dtype)
        for number, line in batch.lines:
            if isinstance(line, NodeLine) and line.content is not None and (line.passages or line.vectors):
                with naming(number):
                    self._named.check(line)
                    if line.passages:
                        vectors[line.id] = Vectors(checked_attachment(line, line.content, space), space.dimensions or 0)
        return vectors

    def _embedded(self, batch: Batch, carried: dict[str, Vectors]) -> dict[str, Vectors]:
        """Vectors from the store's model, if it has one, for the new memories that bring none."""
        if not self._store.embedding.has_model:
            return {}
        items = {
            line.id: Item(line.content)
            for line in _memories(batch)
            if line.id not in self._erased.gone
            if line.content and line.content.text
            if line.id not in carried and self._store.ledger.number_of(bytes.fromhex(line.id)) is None
        }
        embed(self._store, list(items.values()))
        return {node_id: Vectors(item.attachment or b"", item.dimensions or 0) for node_id, item in items.items()}

    def _report(self, step: str) -> None:
        if self._request.progress is not None:
            self._request.progress(step, self._file.tell(), self._size)


def _memories(batch: Batch) -> list[NodeLine]:
    lines = (line for _, line in batch.lines if isinstance(line, NodeLine))
    return [line for line in lines if line.content is not None and line.kind in _MEMORY_KINDS]


def _keeps_vectors(theirs: Model, ours: EmbedderRecord) -> bool:
    """Whether the file's vectors can be compared with the store's. If not, its model makes new ones."""
    if theirs.digest and ours.digest:
        return theirs.digest == ours.digest
    if theirs.name == ours.name or not theirs.dimensions:
        return True
    if theirs.name is None:
        raise InvalidInput(
            f"The export's vectors came from its caller, and this store embeds with {ours.name}. "
            "Restore into a store opened with embedder=None."
        )
    if ours.name is None:
        raise InvalidInput(
            f"The export's vectors come from the embedder {theirs.name!r:.200}, and this store has none. "
            "Restore into a store with that embedder, or with another to embed the text again."
        )
    return False
