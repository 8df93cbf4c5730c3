"""A conversation from Claude's export."""

from typing import Any

from msgspec import Struct

from worlddb.importers.branches import OFF_BRANCH, last_branch
from worlddb.importers.dates import read_time
from worlddb.importers.fields import counted, others
from worlddb.importers.markup import MARKS, Cleaner
from worlddb.importers.records import Abandoned, Changed, Record, Settings, of_messages, shaped


class _File(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(Struct):
    uuid: str | None = None
    parent_message_uuid: str | None = None
    sender: str | None = None
    created_at: str | float | None = None
    text: str | None = None
    content: list[dict[str, Any]] | str | None = None
    attachments: list[_File] | None = None
    files: list[_File] | None = None


class _Conversation(Struct):
    uuid: str | None = None
    name: str | None = None
    chat_messages: list[Any] | None = None
    current_leaf_message_uuid: str | None = None


def read_claude(value: object, settings: Settings) -> Record:
    chat, cleaner = shaped(value, _Conversation, "Claude"), Cleaner()
    if not chat.chat_messages:
        return Record(skipped={"empty conversations": 1})
    every = [shaped(each, _Message, "Claude") for each in chat.chat_messages]
    shown = _shown(every, chat.current_leaf_message_uuid)
    messages = [_as_message(each, chat.uuid, settings, cleaner) for each in shown]
    title = {"title": chat.name} if chat.name else None
    record = of_messages(messages, settings, session=chat.uuid or chat.name or None, metadata=title)
    record.skipped |= {OFF_BRANCH: len(every) - len(shown), MARKS: cleaner.count}
    if chat.uuid and (left := {each.uuid for each in every} - {each.uuid for each in shown}):
        record.abandoned = Abandoned(chat.uuid, {f"{chat.uuid}/{each}" for each in left})
    record.unread = counted(others(value, _Conversation))
    for each in chat.chat_messages:
        record.unread.update(counted(others(each, _Message), "chat_messages."))
    record.changed = Changed.SAME_MESSAGE
    return record


def _shown(messages: list[_Message], last: str | None) -> list[_Message]:
    by_id = {each.uuid: each for each in messages if each.uuid}
    if len(by_id) < len(messages) or not any(each.parent_message_uuid for each in messages):
        return messages
    parents, previous = dict[str, str | None](), None
    for name, each in by_id.items():
        # A first message's parent is all zeros. One that names none, or one that the export lacks, follows on.
        parent = each.parent_message_uuid or ""
        is_first = parent.startswith("00000000-") or parent == messages[0].parent_message_uuid
        parents[name], previous = parent if parent in by_id else None if is_first else previous, name
    return [by_id[name] for name in last_branch(parents, last)]


def _as_message(message: _Message, conversation: str | None, settings: Settings, cleaner: Cleaner) -> dict[str, Any]:
    blocks: list[Any] = [message.content] if isinstance(message.content, str) else message.content or []
    parts = [each for each in blocks if each and (isinstance(each, str) or not _is_blank(each))] or [message.text or ""]
    if message.sender != "human":
        texts = (each.get("text") if isinstance(each, dict) and each.get("type") == "text" else each for each in parts)
        parts = [
            cleaner.claude(text) if isinstance(text, str) else each for text, each in zip(texts, parts, strict=True)
        ]
    # A file may be listed in both, and its text is with the attachment.
    attached = {file.file_name for file in message.attachments or ()}
    for file in (
        *(message.attachments or ()),
        *(each for each in message.files or () if each.file_name not in attached),
    ):
        parts.append({"type": "file", "filename": file.file_name or None, "text": file.extracted_content})
    return {
        "role": message.sender,
        "content": parts,
        "at": read_time(message.created_at or None, "created_at", settings.date_order),
        "key": conversation and message.uuid and f"{conversation}/{message.uuid}",
    }


def _is_blank(block: dict[str, Any]) -> bool:
    return block.get("type") == "token_budget" or (block.get("type") == "text" and not block.get("text"))
