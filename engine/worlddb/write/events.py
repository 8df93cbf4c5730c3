"""Stores events, links each tool result to its call, and notes what the extractor is owed."""

from worlddb.requests import Add, CheckKeys, Event
from worlddb.store import Store
from worlddb.write.facts import fact_item
from worlddb.write.items import Item, embed_unmatched, expected_ids, stored_matches
from worlddb.write.programs import link
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger.courtesy import courteously
from worlddb_ledger.entries import Kind, Link, NodeEntry, Progress, Task, TaskEntry
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.records import Body, Content, nonces
from worlddb_ledger.vectors import pack_each

_RESERVED_TYPES = {"world", "session", "entity"}


class AddEvents(Write):
    def __init__(self, store: Store, request: Add) -> None:
        super().__init__(store, request.world)
        self.skipped, self._skips_erased = request.skipped, request.skips_erased
        self.to_extract: list[int] = []
        self._items = _items(request.events)
        if (vectors := request.vectors) is not None:
            store.embedding.check_dimensions(vectors.shape[1])
            lengths, dimensions = [len(event.text) for event in request.events], vectors.shape[1]
            for item, attachment in zip(self._items, pack_each(lengths, vectors), strict=True):
                item.attachment, item.dimensions = attachment, dimensions

    def prepare(self) -> None:
        if self.store.embedding.has_model:
            embed_unmatched(self.store, self.world, [item for item in self._items if item.attachment is None])

    def expect(self, expected: Expected) -> list[str]:
        return expected_ids(self.store, self.world, self._items, expected)

    def apply(self, writer: Writer) -> Outcome:
        outcome: Outcome = []
        self.to_extract = []
        homes: dict[str | None, int] = {}
        for item in courteously(self._items):
            content, mark = item.content, None
            if item.can_match:
                mark = item.mark(writer.world)
                if (match := item.match(writer.draft, writer.world, mark)) is not None:
                    writer.notes.aliases[item.body.id] = match.entry.id
                    if match.body is None:
                        item.pass_over(writer, match, self._skips_erased)
                        self.passed_over += 1
                    outcome.append(match.entry.id if match.body is None else match)
                    continue
            elif content.at is not None:
                mark = item.free_mark(writer.draft, writer.world)
            if content.session not in homes:
                homes[content.session] = home_of(writer, content.session)
            kind = Kind.SUMMARY if content.type == "summary" else Kind.EVENT
            key, marks = (mark, []) if mark is None or content.key is not None else (None, [mark])
            entry = NodeEntry(item.body.id, kind, homes[content.session], content.at.us if content.at else None, key)
            if "tool_call_ids" in content.metadata or "tool_call_id" in content.metadata:
                number = _store_linked(writer, item, entry, marks)
            else:
                number = item.store(writer, entry, marks)
            if self.store.extractor is not None and kind is Kind.EVENT:
                writer.draft.record(TaskEntry(Task.EXTRACT, number, Progress.PENDING))
                self.to_extract.append(number)
            outcome.append(item.body.id)
        return outcome


def check_keys(store: Store, request: CheckKeys) -> None:
    stored_matches(store, request.world, [*_items(request.events), *map(fact_item, request.claims)])


def home_of(writer: Writer, session: str | None) -> int:
    world = writer.world
    return world.number if session is None else writer.store.worlds.ensure_session(writer.draft, world, session)


def _store_linked(writer: Writer, item: Item, entry: NodeEntry, marks: list[bytes]) -> int:
    """Store an event that may be a tool call, or the result of one."""
    content, tool_calls = item.content, writer.world.marks.tool_calls
    number = item.store(writer, entry, marks, tool_calls(content.session, content.metadata.get("tool_call_ids")))
    for call in tool_calls(content.session, content.metadata.get("tool_call_id")):
        if (asked := next(writer.draft.group(call, newest_first=True), number)) != number:
            link(writer, number, Link.REFERS_TO, asked)
    return number


def _items(events: list[Event]) -> list[Item]:
    items = []
    for event, nonce in zip(courteously(events), nonces(len(events)), strict=True):
        if event.type in _RESERVED_TYPES:
            raise InvalidInput(f"The type {event.type!r} is reserved. Choose another name for it.")
        part = event.part if event.key is not None and event.part[1] > 1 else None
        said = (event.type, event.text, event.speaker, event.role, event.at, event.session)
        content = Content(*said, event.key, part, event.metadata)
        occurrence = event.occurrence if event.key is None and event.at is not None else None
        items.append(Item(content, Body.of(content, nonce), occurrence=occurrence))
    return items
