"""The vectors of an export: written from the ledger's spaces, and checked and stored again. All lie as float32."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from worlddb import limits
from worlddb.inputs.values import as_name, as_vectors
from worlddb.models.spaces import as_stored, check_vectors_fit, enter_space, redefined
from worlddb.requests import Path
from worlddb.upkeep.exports.checks import damaged
from worlddb.upkeep.exports.lines import Model, NodeLine, Passage, SpaceLine
from worlddb.write.vectors import named_space
from worlddb_ledger import (
    DEFAULT_SPACE,
    Content,
    Draft,
    EmbedderRecord,
    InvalidInput,
    Reader,
    SpaceRecord,
    pack_attachment,
    pack_each,
    read_attachments,
    read_embedder,
    read_spaces,
)


def described_spaces(reader: Reader) -> tuple[Model, dict[str, SpaceLine], list[SpaceRecord]]:
    """The default space and the named ones as a header gives them, and all as the store has them."""
    embedder = read_embedder(reader) or EmbedderRecord()
    model = Model(embedder.name, embedder.digest, embedder.dimensions, embedder.metric, embedder.space.dtype)
    named = [each for each in read_spaces(reader).values() if each.dimensions]
    lines = {each.name: SpaceLine(each.dimensions or 0, each.metric, each.dtype) for each in named}
    return model, lines, [embedder.space, *named]


def with_vectors(line: NodeLine, reader: Reader, spaces: list[SpaceRecord], number: int) -> NodeLine:
    passages, named = [], {}
    for space in spaces:
        if (attachment := read_attachments(reader, space, [number])[0]) is not None:
            rows = [row.tobytes() for row in attachment.vectors.astype("<f4")]
            if space.name == DEFAULT_SPACE:
                passages = [
                    Passage(start, end, row)
                    for (start, end), row in zip(attachment.passages.tolist(), rows, strict=True)
                ]
            else:
                named[space.name] = rows[0]
    return replace(line, passages=passages, vectors=named)


def checked_attachment(line: NodeLine, content: Content, space: SpaceRecord) -> bytes:
    """Those of the default space, as float32."""
    vectors = _checked([each.vector for each in line.passages], space)
    if not all(each.start <= each.end <= len(content.text) for each in line.passages):
        raise damaged("A passage lies outside the text")
    return pack_attachment([(each.start, each.end) for each in line.passages], vectors)


class NamedSpaces:
    """Those of an export. One that the store has must be the same, and another is defined when a node needs it."""

    def __init__(self, described: dict[str, SpaceLine]) -> None:
        self._spaces = {
            name: SpaceRecord(as_name(name, "A space"), 0, each.dimensions, each.metric, each.dtype)
            for name, each in described.items()
            if name != DEFAULT_SPACE
        }
        self._used: set[str] = set()

    def check(self, line: NodeLine) -> None:
        for name, vector in line.vectors.items():
            if name not in self._spaces:
                raise damaged("A vector is of a space that the header does not give")
            _checked([vector], self._spaces[name])
            self._used.add(name)

    def check_against(self, reader: Reader, source: str, remedy: str, within: Path) -> None:
        """Of the spaces that the checked lines use."""
        held = read_spaces(reader)
        limits.check_limit(len(self._used | held.keys()), max(limits.SPACES, len(held)), "Named vector spaces", remedy)
        for name in self._used:
            found = named_space(reader, name, within)
            try:
                redefined(found, self._spaces[name])
            except InvalidInput:
                raise InvalidInput(
                    f"The {source} and this store define the space {name!r} differently. {remedy}"
                ) from None

    def attach(self, draft: Draft, number: int, line: NodeLine, content: Content) -> None:
        for name, vector in line.vectors.items():
            space = enter_space(draft, self._spaces[name])
            rows = as_stored(space, _checked([vector], space), "a vector")
            draft.attach_vectors(space.number, number, pack_each([len(content.text)], rows)[0])


def _checked(rows: list[bytes], space: SpaceRecord) -> NDArray[np.float32]:
    if not space.dimensions or any(len(each) != 4 * space.dimensions for each in rows):
        raise damaged("A vector does not have the size that the header gives")
    vectors = np.frombuffer(b"".join(rows), "<f4").reshape(-1, space.dimensions)
    try:
        check_vectors_fit(space, as_vectors(vectors, "a vector"), "a vector")
        as_stored(space, vectors, "a vector")
    except InvalidInput:
        raise damaged("A vector is zero or not finite, or does not fit its space") from None
    return vectors
