"""Stores events: bodies and vectors are made first, so that the commit itself only matches and numbers them."""

from collections import Counter

from worlddb.requests import Add, CheckAdd, Event, Path
from worlddb.results import Receipt
from worlddb.store import Store
from worlddb.text.passages import split_passages
from worlddb.write.matching import find_match, marks_of
from worlddb_ledger.draft import Draft
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.moments import Moment
from worlddb_ledger.records import Body, Content, Kind, NodeEntry, Stored
from worlddb_ledger.vectors import pack_attachment

_RESERVED_TYPES = {"world", "session", "entity"}


class _MatchGone(Exception):
    """An event was not embedded because it was stored, and has been erased since."""


class _Item:
    __slots__ = ("attachment", "body", "content", "occurrence")

    def __init__(self, event: Event, seen: Counter[bytes]) -> None:
        if event.type in _RESERVED_TYPES:
            raise InvalidInput(f"The type {event.type!r} is reserved. Choose another name for it.")
        part = event.part if event.key is not None and event.part[1] > 1 else None
        self.content = Content(
            event.type, event.text, event.speaker, event.role, event.at, event.session, event.key, part, event.metadata
        )
        self.body = Body.of(self.content)
        self.attachment: bytes | None = None
        self.occurrence = event.occurrence or 0
        if event.occurrence is None and event.key is None and event.at is not None:
            self.occurrence = seen[self.body.fingerprint]
            seen[self.body.fingerprint] += 1


def check_add(store: Store, request: CheckAdd) -> None:
    _unmatched(store, request.world, _items(request.events))


def add(store: Store, request: Add) -> Receipt:
    store.check_writable()
    items = _items(request.events)
    while True:
        dimensions = _attach_vectors(store, request, items)
        try:
            matches, tip = store.commit(lambda draft: _draft(store, draft, request.world, items, dimensions))  # noqa: B023
            break
        except _MatchGone:
            continue
    ids = [(match.entry.id if match else item.body.id).hex() for item, match in zip(items, matches, strict=True)]
    found = [match for match in matches if match is not None]
    # A retry gets the receipt of the write that it repeats.
    last = max(found, key=lambda stored: stored.tx) if found and len(found) == len(items) else tip
    recorded_at = None if last.recorded_at is None else Moment(last.recorded_at).to_datetime()
    return Receipt(ids, last.tx, recorded_at, len(found), request.skipped)


def _items(events: list[Event]) -> list[_Item]:
    seen: Counter[bytes] = Counter()
    return [_Item(event, seen) for event in events]


def _unmatched(store: Store, path: Path, items: list[_Item]) -> list[_Item]:
    ledger = store.ledger
    world = store.worlds.find(ledger, path, ledger.durable.node_count)
    if world is None:
        return items
    return [
        item
        for item in items
        if not find_match(
            ledger, world, item.content, item.body, marks_of(world, item.content, item.body, item.occurrence)
        )
    ]


def _attach_vectors(store: Store, request: Add, items: list[_Item]) -> int | None:
    """Return the vectors' length, if there are any."""
    if request.vectors is not None:
        for row, item in enumerate(items):
            item.attachment = pack_attachment([(0, len(item.content.text))], request.vectors[row : row + 1])
        return int(request.vectors.shape[1])
    if not store.embedding.has_model or not (fresh := _unmatched(store, request.world, items)):
        return None
    passages = [split_passages(item.content.text) for item in fresh]
    texts = [
        i.content.text[start:end].strip() for i, spans in zip(fresh, passages, strict=True) for start, end in spans
    ]
    vectors, row = store.embedding.passages(texts), 0
    for item, spans in zip(fresh, passages, strict=True):
        item.attachment = pack_attachment(spans, vectors[row : row + len(spans)])
        row += len(spans)
    return int(vectors.shape[1])


def _draft(store: Store, draft: Draft, path: Path, items: list[_Item], dimensions: int | None) -> list[Stored | None]:
    if not items:
        return []
    world = store.worlds.ensure(draft, path)
    generation = store.embedding.enter(draft, dimensions)
    homes: dict[str | None, int] = {None: world.number}
    matches = []
    for item in items:
        content, body = item.content, item.body
        marks = marks_of(world, content, body, item.occurrence)
        matches.append(find_match(draft, world, content, body, marks))
        if matches[-1] is not None:
            continue
        if item.attachment is None and store.embedding.has_model:
            raise _MatchGone
        if content.session is not None and content.session not in homes:
            homes[content.session] = store.worlds.ensure_session(draft, world, content.session)
        kind = Kind.SUMMARY if content.type == "summary" else Kind.EVENT
        entry = NodeEntry(body.id, kind, homes[content.session], content.at.us if content.at else None, marks.key)
        number = draft.add_node(entry, body, [marks.fingerprint] if marks.fingerprint else [])
        if item.attachment is not None:
            draft.attach_vectors(generation, number, item.attachment)
    return matches
