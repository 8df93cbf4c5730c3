"""Stores events, links each tool result to its call, and notes what the extractor is owed."""

from worlddb.core.store import Store
from worlddb.index.node_rows import searched_texts
from worlddb.requests import Add, CheckKeys, Event
from worlddb.text.term_counts import hash_ahead
from worlddb.write.facts import fact_item
from worlddb.write.graph.programs import link
from worlddb.write.items import Item, attach_each, embed_unmatched, expected_ids, marks_of, stored_matches
from worlddb.write.vectors import GivenVectors
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import (
    LIGHT,
    Body,
    Content,
    InvalidInput,
    Kind,
    Link,
    NodeEntry,
    Progress,
    Stored,
    Task,
    TaskEntry,
    nonces,
    sharing_gil,
    yield_gil,
)

_EVENT, _SUMMARY = Kind.EVENT, Kind.SUMMARY
# About a millisecond of work, after which other calls get their turn.
_RUN_ITEMS = 256
_LONG_CHARACTERS = 512
_RESERVED_TYPES = {"world", "session", "entity"}


class AddEvents(Write):
    def __init__(self, store: Store, request: Add) -> None:
        super().__init__(store, request.world)
        self.skipped, self._skips_erased = request.skipped, request.skips_erased
        self.to_extract: list[int] = []
        self._items = _items(request.events)
        # Others wait while a commit is indexed. An import is spared this, since it may well store nothing new.
        is_long = not request.skips_erased and any(len(each.text) >= _LONG_CHARACTERS for each in request.events)
        self._hashed = hash_ahead(searched_texts(item.content for item in self._items)) if is_long else []
        if request.vectors:
            if any(len(vectors) != len(self._items) for vectors in request.vectors.values()):
                raise InvalidInput(f"There are {len(self._items)} items. Give one vector for each.")
            given = GivenVectors(store, request.vectors, request.within)
            for row, item in enumerate(self._items):
                item.given, item.row = given, row

    def prepare(self) -> None:
        if self.store.embedding.has_model:
            embed_unmatched(self.store, self.world, [item for item in self._items if item.awaits_model])

    def expect(self, expected: Expected) -> list[str]:
        return expected_ids(self.store, self.world, self._items, expected)

    def apply(self, writer: Writer) -> Outcome:
        """Events that are plainly new are stored a run at a time, and the others one by one, in their order."""
        outcome: Outcome = []
        self.to_extract = []
        homes: dict[str | None, int] = {}
        marks = marks_of(self._items, writer.world)
        is_plain = self.store.extractor is None and not writer.is_outdated and len(marks) > 1
        taken, run_start = set(writer.draft.find_each(filter(None, marks)) if is_plain else ()), 0
        needs_vectors = self.store.embedding.has_model
        for place, (item, mark) in enumerate(zip(self._items, marks, strict=True)):
            content = item.content
            is_new = is_plain and mark not in taken and content.part is None and content.session in homes
            if mark is not None:
                taken.add(mark)
            if not is_new or _names_a_call(content) or (needs_vectors and item.awaits_model):
                outcome += self._store_run(writer, range(run_start, place), marks, homes)
                outcome.append(self._store_one(writer, item, mark, homes, taken))
                run_start = place + 1
        return outcome + self._store_run(writer, range(run_start, len(marks)), marks, homes)

    def _store_run(
        self, writer: Writer, run: range, marks: list[bytes | None], homes: dict[str | None, int]
    ) -> Outcome:
        outcome: Outcome = []
        for first in run[::_RUN_ITEMS]:
            piece = slice(first, min(first + _RUN_ITEMS, run.stop))
            items, own = self._items[piece], marks[piece]
            entries = [_entry(item, homes[item.content.session], mark) for item, mark in zip(items, own, strict=True)]
            others = [None if entry.key else mark for entry, mark in zip(entries, own, strict=True)]
            attach_each(writer, writer.draft.add_events(entries, [item.body for item in items], others), items)
            outcome += [entry.id for entry in entries]
            yield_gil()
        return outcome

    def _store_one(
        self, writer: Writer, item: Item, mark: bytes | None, homes: dict[str | None, int], taken: set[bytes]
    ) -> bytes | Stored:
        content = item.content
        if item.can_match and (match := item.match(writer.draft, writer.world, mark)) is not None:
            writer.notes.aliases[item.body.id] = match.entry.id
            if match.body is not None:
                return match
            item.pass_over(writer, match, self._skips_erased)
            self.passed_over += 1
            return match.entry.id
        if mark is not None and not item.can_match:
            taken.add(mark := item.free_mark(writer.draft, writer.world))
        if content.session not in homes:
            homes[content.session] = home_of(writer, content.session)
        entry = _entry(item, homes[content.session], mark)
        others = [] if mark is None or entry.key else [mark]
        number = (
            _store_linked(writer, item, entry, others) if _names_a_call(content) else item.store(writer, entry, others)
        )
        if self.store.extractor is not None and entry.kind is Kind.EVENT:
            writer.draft.record(TaskEntry(Task.EXTRACT, number, Progress.PENDING))
            self.to_extract.append(number)
        return item.body.id


def _entry(item: Item, home: int, mark: bytes | None) -> NodeEntry:
    content = item.content
    kind = _SUMMARY if content.type == "summary" else _EVENT
    return NodeEntry(item.body.id, kind, home, content.at and content.at.us, None if content.key is None else mark)


def _names_a_call(content: Content) -> bool:
    return "tool_call_ids" in content.metadata or "tool_call_id" in content.metadata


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
    if reserved := _RESERVED_TYPES.intersection(event.type for event in events):
        raise InvalidInput(f"The type {min(reserved)!r} is reserved. Choose another name for it.")
    contents = [
        Content(
            e.type,
            e.text,
            e.speaker,
            e.role,
            e.at,
            e.session,
            e.key,
            e.part if e.part[1] > 1 and e.key else None,
            e.metadata,
        )
        for e in events
    ]
    bodies = map(Body.of, sharing_gil(contents, LIGHT), nonces(len(events)))
    return [
        Item(content, body, occurrence=event.occurrence if event.key is None and event.at else None)
        for event, content, body in zip(events, contents, bodies, strict=True)
    ]
