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
    parts: list[Any] = [message.content or message.text or ""]
    if isinstance(message.content, list) and message.content:
        parts = [block for block in message.content if block.get("type") != "token_budget"]
    files = {file.file_name: file for file in (*(message.files or ()), *(message.attachments or ()))}
    parts += (
        {"type": "file", "filename": name or None, "text": file.extracted_content} for name, file in files.items()
    )
    return {
        "role": message.sender,
        "content": parts,
        "at": read_time(message.created_at or None, "created_at", settings.date_order),
        "key": conversation and message.uuid and f"{conversation}/{message.uuid}",
    }
