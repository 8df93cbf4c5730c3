"""`put`: a named value whose versions supersede one another."""

from collections.abc import Iterator

import msgspec

from worlddb import limits
from worlddb.core.store import Store
from worlddb.limits import check_limit
from worlddb.requests import Put
from worlddb.write.graph.programs import link
from worlddb.write.items import Item, embed_unmatched, expected_ids
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import Content, Kind, Link, NodeEntry, closure


class PutDocument(Write):
    def __init__(self, store: Store, request: Put) -> None:
        super().__init__(store, request.world)
        is_text = isinstance(request.value, str)
        text = request.value if is_text else msgspec.json.encode(request.value).decode()
        limit = limits.TEXT_CHARACTERS if request.text is None else limits.VALUE_CHARACTERS
        check_limit(len(text), limit, "Characters in the value", "Split it over several names.")
        form = ("apart", request.value) if request.text is not None else None if is_text else ("json", None)
        content = Content(
            "document",
            text if request.text is None else request.text,
            key=request.key,
            metadata=request.metadata,
            subject=request.name,
            value=form,
        )
        self._name, self._item = request.name, Item(content)

    def prepare(self) -> None:
        embed_unmatched(self.store, self.world, [self._item])

    def expect(self, expected: Expected) -> list[str]:
        return expected_ids(self.store, self.world, [self._item], expected)

    def apply(self, writer: Writer) -> Outcome:
        item, world = self._item, writer.world
        key = item.mark(world)
        if (match := item.match(writer.draft, world, key)) is not None:
            writer.notes.aliases[item.body.id] = match.entry.id
            if match.body is not None:
                return [match]
            item.pass_over(writer, match)
            self.passed_over += 1
            return [match.entry.id]
        versions = world.marks.document(self._name)
        replaced = _active_version(writer, versions)
        number = item.store(writer, NodeEntry(item.body.id, Kind.DOCUMENT, world.number, key=key), groups=[versions])
        if replaced is not None:
            for each in [replaced, *_rivals(writer, versions, replaced)]:
                link(writer, number, Link.SUPERSEDES, each)
        return [item.body.id]


def _active_version(writer: Writer, versions: bytes) -> int | None:
    """A retracted version is passed over, back to the one that it had replaced."""
    draft = writer.draft
    version = next(draft.group(versions, newest_first=True), None)
    while version is not None and draft.is_retracted(version):
        earlier = [each for each in writer.graph.targets(version, Link.SUPERSEDES, past=True) if each < version]
        version = max((each for each in earlier if versions in draft.node(each).groups), default=None)
    return version


def _rivals(writer: Writer, versions: bytes, version: int) -> list[int]:
    """The active versions that other stores put, which a sync has set against this one or one another."""
    draft, graph = writer.draft, writer.graph

    def active_against(one: int) -> Iterator[int]:
        for other in graph.neighbours(one, Link.CONTRADICTS):
            if versions in draft.node(other).groups and next(graph.sources(other, Link.SUPERSEDES), None) is None:
                yield other

    return list(closure([version], active_against))[1:]
