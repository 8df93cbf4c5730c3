"""A conversation from ChatGPT's export: a tree of messages, of which one branch was the last to be shown."""

from typing import Any

from msgspec import Struct

from worlddb.importers.dates import read_time
from worlddb.importers.records import Changed, Record, Settings, of_messages, shaped
from worlddb_ledger import InvalidInput

_UNSAID = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")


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


def read_chatgpt(value: object, settings: Settings) -> Record:
    chat = shaped(value, _Conversation, "ChatGPT")
    tree, own_id = chat.mapping or {}, chat.conversation_id or chat.id
    shown = [(name, message) for name in _branch(tree, chat.current_node) if (message := tree[name].message)]
    if not shown:
        return Record(skipped={"empty conversations": 1})
    session = own_id or f"{chat.title or 'Untitled'} {chat.create_time or ''}".strip()
    # Conversations that were branched from one another share their first messages' ids.
    messages = [_as_message(message, own_id and f"{own_id}/{message.id or name}") for name, message in shown]
    record = of_messages(messages, settings, session=session, metadata={"title": chat.title} if chat.title else None)
    record.skipped["not on the branch that was shown last"] = sum(
        node.message is not None for node in tree.values()
    ) - len(shown)
    record.changed = Changed.SAME_MESSAGE
    return record


def _branch(tree: dict[str, _Node], last: str | None) -> list[str]:
    if last not in tree:
        parents = {node.parent for node in tree.values()}
        # A later branch is written later.
        last = next((name for name in reversed(tree) if name not in parents), next(iter(tree), None))
    branch: list[str] = []
    while last is not None and last in tree:
        if len(branch) == len(tree):
            raise InvalidInput("Its messages' parents form a loop. Remove the conversation, or export it again.")
        branch.append(last)
        last = tree[last].parent
    return branch[::-1]


def _as_message(message: _Message, key: str | None) -> dict[str, Any]:
    content, author = message.content or _Content(), message.author or _Author()
    is_hidden = content.content_type in _UNSAID or (message.metadata or {}).get("is_visually_hidden_from_conversation")
    parts = [] if is_hidden else [*map(_part_text, content.parts or ()), content.text, content.result]
    if not is_hidden and isinstance(files := (message.metadata or {}).get("attachments"), list):
        parts += (f"[file: {str(file['name'])[:200]}]" for file in files if isinstance(file, dict) and file.get("name"))
    return {
        "role": author.role,
        "speaker": author.name or None,
        "content": "\n".join(filter(None, parts)),
        "at": read_time(message.create_time or None, "create_time"),
        "key": key,
    }


def _part_text(part: object) -> str | None:
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    said = part.get("audio_transcription", part)
    text = said.get("text") if isinstance(said, dict) else said
    return text if isinstance(text, str) else "[image]" if "image" in str(part.get("content_type")) else None
