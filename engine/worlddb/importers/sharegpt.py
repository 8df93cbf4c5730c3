"""A conversation in the ShareGPT format."""

import json
from typing import Any

from blake3 import blake3
from msgspec import Struct, field

from worlddb.importers.records import Record, Settings, of_messages, shaped

_ROLES = {"chatgpt": "assistant", "bard": "assistant", "bing": "assistant", "function_call": "assistant"}
_ROLES |= {"observation": "tool", "function_response": "tool"}


class _Turn(Struct):
    sender: str = field(name="from")
    value: str | None


class _Conversation(Struct):
    conversations: list[Any]
    id: str | int | None = None


def read_sharegpt(value: object, settings: Settings) -> Record:
    chat = shaped(value, _Conversation, "ShareGPT")
    turns = [shaped(turn, _Turn, "ShareGPT") for turn in chat.conversations]
    if not turns:
        return Record(skipped={"empty conversations": 1})
    messages = [{"role": _ROLES.get(turn.sender.lower(), turn.sender.lower()), "content": turn.value} for turn in turns]
    # Named by its opening, which stays as it grows. Stored keys are made from the name, so the digest must not change.
    opening = [message for message in messages if message["role"] != "system"][:2]
    session = f"chat-{blake3(json.dumps(opening).encode()).hexdigest(8)}" if chat.id in (None, "") else str(chat.id)
    return of_messages(messages, settings, session=session)
