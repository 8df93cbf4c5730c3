"""The vectors of nodes that come from another store: kept where the two agree on the model, and else made again."""

from collections.abc import Iterable

from msgspec.structs import replace

from worlddb import limits
from worlddb.core.store import Store
from worlddb.models.spaces import in_type_of
from worlddb.requests import Path
from worlddb.upkeep.exports.lines import Model, NodeLine, SpaceLine
from worlddb.upkeep.exports.vectors import NamedSpaces, checked_attachment
from worlddb.write.items import Item, PackedVectors, embed
from worlddb_ledger import DEFAULT_SPACE, Draft, InvalidInput, SpaceRecord, Unavailable, read_embedder, write_embedder

# By where the nodes come from.
_VERBS = {"export": "Restore", "sender": "Sync"}


class IncomingVectors:
    def __init__(
        self, store: Store, model: Model, spaces: dict[str, SpaceLine], source: str, within: Path = ()
    ) -> None:
        """A caller who is bound to the world `within` may not define a space."""
        self._store, self._model, self._within = store, model, within
        self._source, self._verb = source, _VERBS[source]
        self._named, self._embedder = NamedSpaces(spaces), store.embedding.record
        self._keeps = self._is_comparable()
        self.has_default = bool(model.dimensions)
        if self._keeps and (dimensions := model.dimensions):
            limits.check_limit(dimensions, limits.DIMENSIONS, "Dimensions in the header", "Export it again.")
            store.embedding.check_dimensions(dimensions)
            ours = self._embedder
            if (ours.dimensions or ours.dtype or within) and ours.metric != model.metric:
                raise InvalidInput(
                    f"The {source}'s vectors are compared by {model.metric}, and this store's by {ours.metric}. "
                    f"{self._verb} into a new store."
                )

    def carried(self, line: NodeLine) -> PackedVectors | None:
        """Check all of a line's vectors, and return those of the default space if they are of use here."""
        if line.content is None:
            return None
        self._named.check(line)
        if not line.passages:
            return None
        model, ours = self._model, self._embedder
        dtype = ours.space.dtype if self._keeps and (ours.dimensions or ours.dtype) else model.dtype
        attachment = checked_attachment(
            line, line.content, SpaceRecord(DEFAULT_SPACE, 0, model.dimensions, model.metric, dtype)
        )
        return PackedVectors(attachment, model.dimensions or 0) if self._keeps else None

    def check_spaces(self) -> None:
        """Of the named spaces that the lines so far use."""
        self._named.check_against(self._store.ledger, self._source, f"{self._verb} into a new store.", self._within)

    def completed(self, memories: Iterable[NodeLine], carried: dict[str, PackedVectors]) -> dict[str, PackedVectors]:
        """With vectors from the store's model, if it has one, for those of these new memories that bring none."""
        if not self._store.embedding.has_model:
            return carried
        items = {
            line.id: Item(line.content)
            for line in memories
            if line.content and line.content.text and line.id not in carried
        }
        embed(self._store, list(items.values()))
        return carried | {
            each: PackedVectors(item.attachment or b"", item.dimensions or 0) for each, item in items.items()
        }

    def attach(self, draft: Draft, number: int, line: NodeLine, vectors: PackedVectors | None) -> None:
        if line.content is not None:
            self._named.attach(draft, number, line, line.content)
        if vectors is not None:
            space = self._default_space(draft, vectors.dimensions)
            draft.attach_vectors(space.number, number, in_type_of(space, vectors.attachment))

    def finish(self, draft: Draft) -> None:
        if (read_embedder(draft) or self._embedder).generation != self._embedder.generation:
            raise Unavailable(f"The store changed its embedder meanwhile. {self._verb} again for the rest.")
        if draft.entries:
            self._store.embedding.enter(draft, None)
            record, digest = read_embedder(draft), None if self._within else self._model.digest
            # So that other weights under the same name are noticed, as they would be in the other store.
            if self._keeps and digest and record and record.dimensions and not record.digest:
                write_embedder(draft, replace(record, digest=digest))

    def _default_space(self, draft: Draft, dimensions: int) -> SpaceRecord:
        """One that is not defined yet becomes as the other store's is or, for a bound caller, as `add` leaves it."""
        model, record = self._model, read_embedder(draft) or self._embedder
        if self._keeps and model.dimensions and not (record.dimensions or record.dtype):
            dtype = model.dtype if not self._within else None if record.name else "float32"
            write_embedder(draft, replace(record, metric=model.metric, dtype=dtype))
        return self._store.embedding.enter(draft, dimensions)

    def _is_comparable(self) -> bool:
        theirs, ours = self._model, self._embedder
        if theirs.digest and ours.digest:
            return theirs.digest == ours.digest
        if theirs.name == ours.name or not theirs.dimensions:
            return True
        if theirs.name is None:
            raise InvalidInput(
                f"The {self._source}'s vectors came from its caller, and this store embeds with {ours.name}. "
                f"{self._verb} into a store opened with embedder=None."
            )
        if ours.name is None:
            raise InvalidInput(
                f"The {self._source}'s vectors come from the embedder {theirs.name!r:.200}, and this store has none. "
                f"{self._verb} into a store with that embedder, or with another to embed the text again."
            )
        return False
