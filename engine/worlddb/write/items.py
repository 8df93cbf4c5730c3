"""A node on its way in: its body, its vectors, and whether it is already stored, by its key or its content and date."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from msgspec import Struct

from worlddb.core.store import Store
from worlddb.models.embedding import Embedding
from worlddb.requests import Path, Vectors
from worlddb.text.passages import split_to_fit
from worlddb.write.vectors import GivenVectors
from worlddb.write.writer import Expected, Writer, will_be_erased
from worlddb_ledger import (
    DEFAULT_SPACE,
    LIGHT,
    Body,
    Cause,
    Content,
    NodeEntry,
    Place,
    Reader,
    Rejected,
    Stored,
    pack_attachment,
    sharing_gil,
)

_UNMADE = Body(b"", b"", b"")


class PackedVectors(NamedTuple):
    """A text's passages and their vectors, as the ledger stores them."""

    attachment: bytes
    dimensions: int


# Untracked, or a batch of these would set off full collections, which hold the GIL for tens of milliseconds.
class Item(Struct, eq=False, gc=False):
    content: Content
    body: Body = _UNMADE
    _attachment: bytes | None = None
    dimensions: int | None = None
    embedded_by: Embedding | None = None
    # The caller's own vectors, and which row of them is this item's.
    given: GivenVectors | None = None
    row: int = 0
    # Set if it is matched by content: which of several equal items it is.
    occurrence: int | None = None

    def __post_init__(self) -> None:
        if self.body is _UNMADE:
            self.body = Body.of(self.content)

    @property
    def can_match(self) -> bool:
        return self.content.key is not None or self.occurrence is not None

    @property
    def attachment(self) -> bytes | None:
        """The embedder's vectors. None again once the model that made it has been replaced."""
        return None if self.embedded_by is not None and self.embedded_by.is_replaced else self._attachment

    @attachment.setter
    def attachment(self, attachment: bytes | None) -> None:
        self._attachment = attachment

    @property
    def awaits_model(self) -> bool:
        """Whether a model, if the store has one, has yet to embed it."""
        is_given = self.given is not None and DEFAULT_SPACE in self.given.by_space
        return not is_given and self.attachment is None and bool(self.content.text)

    def mark(self, world: Place) -> bytes | None:
        """A key's mark stays in the log for ever. A fingerprint's is erased with the body."""
        content = self.content
        if content.key is not None:
            return world.marks.key(content.key, content.part[0] if content.part else 0)
        if self.occurrence is not None:
            return world.marks.fingerprint(self.body.fingerprint, self.occurrence)
        return None

    def free_mark(self, reader: Reader, world: Place) -> bytes:
        """For a dated item that is not matched itself: a mark by which a later import of it finds it."""

        def mark(occurrence: int) -> bytes:
            return world.marks.fingerprint(self.body.fingerprint, occurrence)

        free = 0
        while reader.find(found := mark(free)) is not None:
            free = 2 * free + 1
        # Erasures leave gaps, so this may not be the lowest that is free. It always is a free one.
        return (
            mark(bisect_left(range(free), True, free // 2, key=lambda n: reader.find(mark(n)) is None))
            if free
            else found
        )

    def match(self, reader: Reader, world: Place, mark: bytes | None) -> Stored | None:
        """Raises `Rejected` if the key was used for something else. An erased key matches anything."""
        content = self.content
        number = None if mark is None else reader.find(mark)
        if number is None:
            return self._erased_first_part(reader, world) if content.part and content.part[0] else None
        stored = reader.node(number)
        if stored.body is None and reader.cause_of(number) is Cause.WHOLE_WORLD:
            return None
        if content.key is not None and stored.body is not None and stored.fingerprint() != self.body.fingerprint:
            raise key_reused(content.key)
        return stored

    def store(
        self,
        writer: Writer,
        entry: NodeEntry,
        marks: Sequence[bytes] = (),
        groups: Sequence[bytes] = (),
        value_key: bytes | None = None,
    ) -> int:
        """Add the node and its vectors, and return its number."""
        number = writer.draft.add_node(entry, self.body, marks, groups, value_key)
        if writer.is_outdated:
            if self.given is not None:
                self.given.follow_switch(writer.draft)
            return number
        if writer.store.embedding.has_model and self.awaits_model:
            if writer.notes.unembedded is None or writer.depth:
                embed(writer.store, [self])
            else:
                writer.notes.unembedded.append(self)
        attach_each(writer, range(number, number + 1), [self])
        return number

    def pass_over(self, writer: Writer, erased: Stored, is_import: bool = False) -> None:
        """For an item whose key is erased. Only an import, or a replay of what retention took, may skip it."""
        draft, worlds = writer.draft, writer.store.worlds
        rules = (draft.group(worlds.at(draft, world).marks.retention()) for world in writer.world.lineage)
        was_tidied = draft.cause_of(draft.number_of(erased.entry.id) or 0) is Cause.TIDIED
        if not is_import and not (was_tidied and any(chain.from_iterable(rules))):
            raise Rejected(f"The key {self.content.key!r} was erased in this world, and stays so. Use a new key.")
        writer.notes.expired.add(erased.entry.id)

    def _erased_first_part(self, reader: Reader, world: Place) -> Stored | None:
        """An erased key writes nothing, even when it comes back with more items than it had."""
        number = reader.find(world.marks.key(self.content.key or "", 0))
        if number is None or (stored := reader.node(number)).body is not None:
            return None
        return None if reader.cause_of(number) is Cause.WHOLE_WORLD else stored


def marks_of(items: Sequence[Item], world: Place) -> list[bytes | None]:
    """Each item's own mark or, for a dated one that is not matched, the first that it could be given."""
    marks = world.marks
    return [
        marks.key(content.key, content.part[0] if content.part else 0)
        if (content := item.content).key is not None
        else content.at and marks.fingerprint(item.body.fingerprint, item.occurrence or 0)
        for item in sharing_gil(items, LIGHT)
    ]


def attach_each(writer: Writer, numbers: range, items: Sequence[Item]) -> None:
    """For consecutive items of one write."""
    if (given := items[0].given) is not None:
        given.attach(writer, items[0].row, numbers, [len(item.content.text) for item in items])
    if writer.store.embedding.has_model:
        for number, item in zip(numbers, items, strict=True):
            if (attachment := item.attachment) is not None:
                writer.attach(number, attachment, item.dimensions)


def key_reused(key: str | None) -> Rejected:
    return Rejected(
        f"The key {key!r} is already used in this world for other content. Use a new key, or amend the node."
    )


def stored_matches(store: Store, path: Path, items: Sequence[Item]) -> list[Stored | None]:
    """A look ahead of the commit, which will match again."""
    if not any(item.can_match for item in items):
        return [None] * len(items)
    ledger = store.ledger
    world = store.worlds.find(ledger, path, ledger.durable.node_count)
    if world is None:
        return [None] * len(items)
    marks = marks_of(items, world)
    found = ledger.find_each(filter(None, marks))
    return [
        item.match(ledger, world, mark) if (mark in found or item.content.part) and item.can_match else None
        for item, mark in zip(items, marks, strict=True)
    ]


def expected_ids(store: Store, path: Path, items: Sequence[Item], expected: Expected) -> list[str]:
    ids = []
    matches = [None] * len(items) if will_be_erased(expected, path) else stored_matches(store, path, items)
    for item, match in zip(items, matches, strict=True):
        content, node_id = item.content, item.body.id if match is None else match.entry.id
        if content.key is not None:
            node_id = expected.setdefault((path, content.key, content.part), node_id)
        ids.append(node_id.hex())
    return ids


def embed_unmatched(store: Store, path: Path, items: Sequence[Item]) -> None:
    if store.embedding.has_model:
        matches: list[Stored | None] = []
        # The commit judges a key that is in use, since an earlier write of its transaction may free it.
        with suppress(Rejected):
            matches = stored_matches(store, path, items)
        embed(store, [item for item, match in zip(items, matches, strict=False) if match is None])


def embed(store: Store, items: Sequence[Item]) -> None:
    """Give a vector to each passage of the items that have none, if the store has a model."""
    items = [item for item in items if item.awaits_model]
    embedding = store.embedding
    if not items or not embedding.has_model:
        return
    made = attachments(embedding.passages, embedding.model().reads_whole, [item.content.text for item in items])
    for item, attachment in zip(items, made, strict=True):
        item.attachment, item.dimensions = attachment
        item.embedded_by = embedding


def attachments(
    embed: Callable[[Sequence[str]], Vectors], fits: Callable[[str], bool], texts: Sequence[str]
) -> Iterator[PackedVectors]:
    """One for each text, of which there is at least one."""
    passages = [split_to_fit(text, fits) for text in texts]
    pieces = [text[a:b].strip() for text, spans in zip(texts, passages, strict=True) for a, b in spans]
    vectors, row = embed(pieces), 0
    for spans in passages:
        yield PackedVectors(pack_attachment(spans, vectors[row : row + len(spans)]), vectors.shape[1])
        row += len(spans)
