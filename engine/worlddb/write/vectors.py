"""Stores vectors in their spaces: the caller's own, and the definitions of the spaces."""

from collections.abc import Sequence

from msgspec.structs import replace

from worlddb.core.store import Store
from worlddb.models.spaces import as_stored, check_vectors_fit, enter_space, kept_name, redefined
from worlddb.requests import DefineSpace, Path, Vectors
from worlddb.write.writer import Writer
from worlddb_ledger import (
    DEFAULT_SPACE,
    Draft,
    InvalidInput,
    Reader,
    Rejected,
    SpaceRecord,
    pack_each,
    read_embedder,
    read_spaces,
    write_embedder,
)


class GivenVectors:
    """A matrix for each space, with a row for each item of one write. `within` is all that the caller may reach."""

    def __init__(self, store: Store, by_space: dict[str, Vectors], within: Path = ()) -> None:
        self.by_space, self._within = dict(by_space), within
        self._generation = store.embedding.record.generation
        self._checked: dict[str, tuple[str, int]] = {}
        for name, vectors in by_space.items():
            if name == DEFAULT_SPACE:
                store.embedding.check_dimensions(vectors.shape[1])
            space = store.embedding.record.space if name == DEFAULT_SPACE else named_space(store.ledger, name, within)
            self._check(space, vectors)

    def follow_switch(self, reader: Reader) -> None:
        """Those for the default space were meant for the earlier model, or else for the space that is now kept."""
        if (vectors := self.by_space.pop(DEFAULT_SPACE, None)) is not None and (
            name := kept_name(reader, self._generation)
        ):
            self.by_space[name] = vectors

    def attach(self, writer: Writer, first_row: int, numbers: range, lengths: Sequence[int]) -> None:
        """Give the rows from `first_row` on to those nodes, whose texts have those lengths."""
        for name, vectors in self.by_space.items():
            if name == DEFAULT_SPACE:
                space = writer.store.embedding.enter(writer.draft, vectors.shape[1], "float32")
            else:
                space = named_space(writer.draft, name, self._within)
                space = space if space.dimensions else replace(space, dimensions=vectors.shape[1])
                space = enter_space(writer.draft, space)
            # The space may have been defined since the call began.
            self._check(space, vectors)
            rows = as_stored(space, vectors[first_row : first_row + len(numbers)], _what(name), first_row)
            writer.draft.attach_each(space.number, numbers, pack_each(lengths, rows))

    def _check(self, space: SpaceRecord, vectors: Vectors) -> None:
        if self._checked.get(space.name) != (rules := (space.metric, space.dimensions or vectors.shape[1])):
            check_vectors_fit(space, vectors, _what(space.name))
            self._checked[space.name] = rules


def named_space(reader: Reader, name: str, within: Path) -> SpaceRecord:
    space = read_spaces(reader).get(name) or SpaceRecord(name, 0)
    if within and space.dimensions is None:
        raise Rejected(
            f"The vector space {name!r} is not defined with a length, and spaces belong to the whole store. "
            "Call define_space with dimensions=, using a token that is not bound to a world."
        )
    return space


def define_space(store: Store, request: DefineSpace) -> None:
    store.check_writable()
    wanted = SpaceRecord(request.name, 0, request.dimensions, request.metric, request.dtype)

    def define_default(draft: Draft) -> None:
        record = read_embedder(draft) or store.embedding.record
        if record.name is not None and wanted.metric != "cosine":
            raise InvalidInput("An embedder's vectors are compared by cosine. Use a named space for another metric.")
        if record.name is not None and wanted.dimensions not in (None, record.dimensions):
            raise InvalidInput("The embedder decides the length of the default space. Leave dimensions out.")
        space = redefined(record.space, wanted)
        write_embedder(draft, replace(record, dimensions=space.dimensions, metric=space.metric, dtype=space.dtype))

    def define_named(draft: Draft) -> None:
        # This may be a new store's first write, which settles its embedder.
        store.embedding.enter(draft, None)
        enter_space(draft, wanted)

    store.ledger.maintain(define_default if request.name == DEFAULT_SPACE else define_named)
    store.embedding.refresh()


def _what(name: str) -> str:
    return "vectors" if name == DEFAULT_SPACE else f"vectors[{name!r}]"
