"""Turns what a caller hands to `add` (strings and messages of any shape) into events."""

from collections.abc import Callable, Iterable, Mapping, Sized
from functools import lru_cache
from typing import Any, TypeGuard

from msgspec import Struct
from msgspec.structs import replace

from worlddb import limits
from worlddb.inputs.chat import OWN_FIELDS, UNSTORED_ROLES, as_role, is_plain, read_message
from worlddb.inputs.parts import Fields
from worlddb.inputs.tables import plain_row, plain_rows
from worlddb.inputs.values import as_metadata, as_moment, as_name, as_text
from worlddb.limits import check_limit
from worlddb.requests import Event
from worlddb_ledger import InvalidInput, Moment, sharing_gil


class Parsed(Struct, frozen=True):
    """`origins[i]` is the index of the item that event `i` came from. `skipped` counts the items that gave none."""

    events: list[Event]
    origins: list[int]
    item_count: int
    skipped: int


def read_items(
    items: object,
    *,
    speaker: object = None,
    at: object = None,
    session: object = None,
    key: object = None,
    metadata: object = None,
    type: object = "event",
    have_vectors: bool = False,
) -> Parsed:
    """The keywords apply to each item that lacks its own; `key` names all such events together."""
    shared = Event(
        "",
        as_name(type, "type"),
        None if speaker is None else as_name(speaker, "speaker"),
        None,
        None if at is None else _moment(at),
        None if session is None else as_name(session, "session"),
        None,
        as_metadata(metadata),
    )
    read = _read_beside_vector if have_vectors else _read_item
    if not isinstance(items, (str, dict, list)):
        items = plain_row(items, OWN_FIELDS)
    if _is_many(items):
        parsed = _read_many(items, shared, read)
    else:
        events = read(items, shared)
        parsed = Parsed(events, [0] * len(events), 1, 0 if events else 1)
    if key is not None:
        _share_key(parsed.events, as_name(key, "key"))
    return parsed


def _is_many(items: object) -> TypeGuard[Iterable[object]]:
    if isinstance(items, (str, dict, bytes)):
        return False
    # A pydantic model is iterable, over its fields.
    return isinstance(items, Iterable) and not isinstance(items, Mapping) and not hasattr(items, "model_dump")


def _read_many(items: Iterable[object], shared: Event, read: Callable[[object, Event], list[Event]]) -> Parsed:
    remedy = "Add them in several calls."
    rows = plain_rows(items)
    if isinstance(items, Sized):
        check_limit(len(items), limits.BATCH_ITEMS, "Items in one call", remedy)
    events: list[Event] = []
    origins: list[int] = []
    count = skipped = characters = 0
    for item in sharing_gil(rows):
        try:
            made = read(item, shared)
        except InvalidInput as error:
            raise InvalidInput(f"Item {count}: {error}") from None
        skipped += not made
        for event in made:
            events.append(event)
            origins.append(count)
            characters += len(event.text)
        count += 1
        if count > limits.BATCH_ITEMS or characters > limits.BATCH_CHARACTERS:
            check_limit(count, limits.BATCH_ITEMS, "Items in one call", remedy)
            check_limit(characters, limits.BATCH_CHARACTERS, "Characters in one call", remedy)
    return Parsed(events, origins, count, skipped)


def _read_beside_vector(item: object, shared: Event) -> list[Event]:
    """An item that has a vector needs no text."""
    fields = {"content": item} if item is None or isinstance(item, str) else item
    if isinstance(fields, dict):
        text = fields.get("content")
        is_blank = text is None or (isinstance(text, str) and not text.strip())
        if is_blank and fields.keys() <= OWN_FIELDS:
            role = None if fields.get("role") is None else as_role(fields["role"])
            return [] if role in UNSTORED_ROLES else [_event("", role, fields, shared)]
    return _read_item(item, shared)


def _read_item(item: object, shared: Event) -> list[Event]:
    if isinstance(item, str):
        return [replace(shared, text=as_text(item, "content"))] if item and not item.isspace() else []
    if isinstance(item, dict) and is_plain(item):
        try:
            role = item.get("role")
            if role is not None:
                role = _text_role(role) if type(role) is str else as_role(role)
            if role != "tool":
                event = _event(item["content"] if role not in UNSTORED_ROLES else "", role, item, shared)
                return [event] if event.text and not event.text.isspace() else []
        except InvalidInput:
            # It may be a table's row with empty cells. If not, the full reading raises the same.
            pass
    return _read_message(plain_row(item, OWN_FIELDS), shared)


def _read_message(item: object, shared: Event) -> list[Event]:
    message = read_message(item)
    content = message.content
    said = _event(content.text, message.role, message.fields, shared)
    key, said = said.key, replace(said, key=None)
    results = [
        replace(
            said,
            text=as_text(result.text, "a tool result"),
            role="tool",
            # A result that travels inside another's turn is not that speaker's words.
            speaker=said.speaker if message.role == "tool" else None,
            metadata=_linked(said, tool_call_id=result.call_id, is_error=result.failed),
        )
        for result in content.results
    ]
    said = replace(said, metadata=_linked(said, tool_call_ids=content.call_ids))
    # Results answer the calls in an assistant's own turn, and come before whatever a user adds to them.
    ordered = [said, *results] if message.role == "assistant" else [*results, said]
    events = [event for event in ordered if event.text.strip()]
    if key is not None:
        _share_key(events, key)
    return events


def _event(text: str, role: str | None, fields: Fields, shared: Event) -> Event:
    get = fields.get
    return Event(
        as_text(text, "content"),
        shared.type if (kind := get("type")) is None else as_name(kind, "type"),
        shared.speaker if (speaker := get("speaker")) is None else as_name(speaker, "speaker"),
        role,
        shared.at if (at := get("at")) is None else _moment(at),
        shared.session if (session := get("session")) is None else as_name(session, "session"),
        None if (key := get("key")) is None else as_name(key, "key"),
        shared.metadata if (metadata := get("metadata")) is None else _merged(shared.metadata, metadata),
    )


def _merged(shared: dict[str, Any], own: object) -> dict[str, Any]:
    # The merge is checked again, since two dicts within the size limit can pass it together.
    return as_metadata(shared | as_metadata(own)) if shared else as_metadata(own)


def _linked(event: Event, **links: object) -> dict[str, Any]:
    present = {name: value for name, value in links.items() if value}
    return _merged(event.metadata, present) if present else event.metadata


def _share_key(events: list[Event], key: str) -> None:
    places = [place for place, event in enumerate(events) if event.key is None]
    for number, place in enumerate(places):
        events[place] = replace(events[place], key=key, part=(number, len(places)))


# Roles and times repeat from one message to the next.
_text_role = lru_cache(maxsize=64)(as_role)
_text_moment = lru_cache(maxsize=256)(as_moment)


def _moment(value: object) -> Moment:
    return _text_moment(value, "at") if type(value) is str else as_moment(value, "at")
