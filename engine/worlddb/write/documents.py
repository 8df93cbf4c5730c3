"""`put`: a named value whose versions supersede one another."""

from itertools import takewhile

import msgspec

from worlddb import limits
from worlddb.core.store import Store
from worlddb.limits import check_limit
from worlddb.requests import Put
from worlddb.write.graph.programs import link
from worlddb.write.items import Item, embed_unmatched, expected_ids
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import Content, Kind, Link, NodeEntry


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
        replaced = active_versions(writer, versions)
        number = item.store(writer, NodeEntry(item.body.id, Kind.DOCUMENT, world.number, key=key), groups=[versions])
        for each in replaced:
            link(writer, number, Link.SUPERSEDES, each)
        return [item.body.id]


def active_versions(writer: Writer, versions: bytes) -> list[int]:
    """One or none, unless a sync has set other stores' versions against the latest."""
    draft, graph, latest = writer.draft, writer.graph, _latest_version(writer, versions)
    recent = takewhile(lambda each: each >= (latest or 0), draft.group(versions, newest_first=True))
    if not any(graph.neighbours(each, Link.CONTRADICTS, past=True) for each in recent):
        return [] if latest is None else [latest]
    standing = (each for each in draft.group(versions) if not draft.is_retracted(each))
    return [each for each in standing if next(graph.sources(each, Link.SUPERSEDES), None) is None]


def _latest_version(writer: Writer, versions: bytes) -> int | None:
    """A retracted version is passed over, back to the one that it had replaced."""
    draft = writer.draft
    version = next(draft.group(versions, newest_first=True), None)
    while version is not None and draft.is_retracted(version):
        earlier = [each for each in writer.graph.targets(version, Link.SUPERSEDES, past=True) if each < version]
        version = max((each for each in earlier if versions in draft.node(each).groups), default=None)
    return version
