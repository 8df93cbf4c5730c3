"""A conversation from Claude's export."""

from typing import Any

from msgspec import Struct

from worlddb.importers.dates import read_time
from worlddb.importers.records import Changed, Record, Settings, of_messages, shaped


class _File(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(Struct):
    uuid: str | None = None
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


def read_claude(value: object, settings: Settings) -> Record:
    chat = shaped(value, _Conversation, "Claude")
    if not chat.chat_messages:
        return Record(skipped={"empty conversations": 1})
    messages = [_as_message(shaped(each, _Message, "Claude"), chat.uuid, settings) for each in chat.chat_messages]
    title = {"title": chat.name} if chat.name else None
    record = of_messages(messages, settings, session=chat.uuid or chat.name or None, metadata=title)
    record.changed = Changed.SAME_MESSAGE
    return record


def _as_message(message: _Message, conversation: str | None, settings: Settings) -> dict[str, Any]:
    blocks: list[Any] = [message.content] if isinstance(message.content, str) else message.content or []
    parts = [each for each in blocks if each and (isinstance(each, str) or not _is_blank(each))] or [message.text or ""]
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
