"""A conversation from ChatGPT's export: a tree of messages, of which one branch was the last to be shown."""

from typing import Any

from msgspec import Struct

from worlddb.importers.branches import OFF_BRANCH, last_branch
from worlddb.importers.dates import read_time
from worlddb.importers.fields import counted, others
from worlddb.importers.markup import MARKS, Cleaner
from worlddb.importers.records import Abandoned, Changed, Record, Settings, folded, of_messages, shaped

_UNSAID = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")
_METADATA_USED = ("is_visually_hidden_from_conversation", "initial_text", "attachments")


class _Author(Struct):
    role: str | None = None
    name: str | None = None


class _Content(Struct):
    content_type: str | None = None
    parts: list[Any] | None = None
    text: str | None = None
    result: str | None = None


class _Message(Struct):
    id: str | None = None
    author: _Author | None = None
    create_time: float | str | None = None
    content: _Content | None = None
    metadata: dict[str, Any] | None = None


class _Node(Struct):
    message: _Message | None = None
    parent: str | None = None


class _Conversation(Struct):
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None
    create_time: float | str | None = None
    mapping: dict[str, _Node] | None = None
    current_node: str | None = None


def read_chatgpt(value: dict[str, Any], settings: Settings) -> Record:
    chat, cleaner = shaped(value, _Conversation, "ChatGPT"), Cleaner()
    tree, own_id = chat.mapping or {}, chat.conversation_id or chat.id
    branch = last_branch({name: node.parent for name, node in tree.items()}, chat.current_node)
    every = {name: node.message for name, node in tree.items() if node.message}
    if not (shown := [name for name in branch if name in every]):
        return Record(skipped={"empty conversations": 1})
    session = own_id or f"{chat.title or 'Untitled'} {chat.create_time or ''}".strip()
    # Conversations that were branched from one another share their first messages' ids.
    keys = {name: f"{own_id}/{message.id or name}" for name, message in every.items()}
    messages = [_as_message(every[name], own_id and keys[name], cleaner) for name in shown]
    record = of_messages(messages, settings, session=session, metadata={"title": chat.title} if chat.title else None)
    record.skipped |= {OFF_BRANCH: len(every) - len(shown), MARKS: cleaner.count}
    if own_id and (left := {*keys.values()} - {keys[name] for name in shown}):
        record.abandoned = Abandoned(session, left)
    record.unread = counted(others(value, _Conversation))
    nodes = folded(value)["mapping"]
    for name in shown:
        message = nodes[name]["message"]
        record.unread.update(counted(others(message, _Message), "message."))
        record.unread.update(counted(others(message.get("content"), _Content), "message.content."))
        parts = (every[name].content or _Content()).parts or ()
        textless = (each for each in parts if isinstance(each, dict) and _part_text(each) is None)
        record.unread.update(counted([str(each.get("content_type")) for each in textless], "message.content.parts."))
        record.unread.update(counted(others(message.get("metadata"), _METADATA_USED), "message.metadata."))
    record.changed = Changed.SAME_MESSAGE
    return record


def _as_message(message: _Message, key: str | None, cleaner: Cleaner) -> dict[str, Any]:
    content, author, metadata = message.content or _Content(), message.author or _Author(), message.metadata or {}
    # The first reasoning models wrote their thoughts as a tool's message, under a caption in the user's language.
    caption = metadata.get("initial_text") if author.role == "tool" else None
    is_thought = author.name == "a8km123" or str(caption).startswith(("Thinking", "Reasoning"))
    is_hidden = content.content_type in _UNSAID or is_thought or metadata.get("is_visually_hidden_from_conversation")
    parts = [] if is_hidden else [*map(_part_text, content.parts or ()), content.text, content.result]
    if not is_hidden and isinstance(files := metadata.get("attachments"), list):
        parts += (f"[file: {str(file['name'])[:200]}]" for file in files if isinstance(file, dict) and file.get("name"))
    return {
        "role": author.role,
        "speaker": author.name or None,
        "content": cleaner.chatgpt("\n".join(filter(None, parts))),
        "at": read_time(message.create_time or None, "create_time"),
        "key": key,
    }


def _part_text(part: object) -> str | None:
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    said = part.get("audio_transcription", part)
    text = said.get("text") if isinstance(said, dict) else said
    return text if isinstance(text, str) else "[image]" if "image" in str(part.get("content_type")) else None
