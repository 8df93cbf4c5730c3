"""Recognises a message's shape (our own, OpenAI's, Anthropic's or LangChain's), and checks its field names."""

from collections.abc import Mapping
from difflib import get_close_matches

from msgspec import Struct

from worlddb.inputs.parts import Content, Fields, as_fields
from worlddb.inputs.tables import is_array, is_missing
from worlddb.inputs.values import as_name
from worlddb_ledger import InvalidInput

OWN_FIELDS = frozenset(["content", "speaker", "role", "at", "session", "key", "metadata", "type"])
UNSTORED_ROLES = ("system", "developer")

CHAT_FIELDS = OWN_FIELDS | {"name", "tool_calls", "tool_call_id", "function_call", "refusal", "audio"}
BOOKKEEPING = frozenset(
    {"id", "status", "annotations", "parsed", "phase", "model", "usage", "stop_reason", "stop_sequence", "container"}
    | {"cache_control", "reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "weight"}
    | {"provider_specific_fields", "additional_kwargs", "response_metadata", "usage_metadata", "invalid_tool_calls"}
    | {"artifact", "example"}
)
_MEANT = {
    **dict.fromkeys(["text", "message", "body", "value"], "content"),
    **dict.fromkeys(["time", "timestamp", "date", "datetime", "created_at", "when", "ts"], "at"),
    **dict.fromkeys(["author", "sender", "user", "from"], "speaker"),
    **dict.fromkeys(["conversation", "conversation_id", "thread", "thread_id"], "session"),
    **dict.fromkeys(["id", "uuid"], "key"),
}
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "gpt": "assistant", "function": "tool"}
_LANGCHAIN_TYPES = {"human", "ai", "system", "tool", "function", "chat", "remove"}
_RESPONSES_TYPES = {"reasoning", "item_reference", "compaction", "mcp_list_tools"}


class Message(Struct):
    """A message in one shape. `fields` holds our own keywords, still unchecked."""

    fields: Fields
    role: str | None
    content: Content


def as_role(value: object) -> str:
    role = as_name(value, "role").strip().lower()
    return _ROLES.get(role, role)


def is_plain(fields: Fields) -> bool:
    """Whether this is our own shape with a string for content, which needs no more reading."""
    return type(fields.get("content")) is str and fields.keys() <= OWN_FIELDS and "type" not in fields


def read_message(item: object) -> Message:
    fields = as_fields(item)
    if fields is None:
        raise InvalidInput(f"A message must be a string, a dict or a chat message, not {type(item).__name__}.")
    fields = _unwrap(_without_gaps(fields))
    content = Content()
    kind = fields.get("type")
    if _is_responses_item(fields):
        _check_names(fields, lenient=True)
        if kind not in _RESPONSES_TYPES:
            content.add_part(fields)
        return Message({**fields, "type": None}, "assistant", content)

    role = fields.get("role")
    if langchain_role := _langchain_role(fields):
        role = role or langchain_role
    typed = bool(langchain_role) or (kind == "message" and role is not None)
    _check_names(fields, lenient=typed or (role is not None and not isinstance(item, Mapping)))
    if role is None and "content" not in fields:
        raise InvalidInput("The message has no 'content'. Put its text there.")
    role = None if role is None else as_role(role)
    _gather(fields, role, content)
    speaker = (fields.get("name") or None) if fields.get("speaker") is None else fields["speaker"]
    return Message({**fields, "speaker": speaker, "type": None if typed else kind}, role, content)


def _without_gaps(fields: Fields) -> Fields:
    """Rows that come from a table mark an absent field with NaN or the like. A dict of columns is no message."""
    content = fields.get("content")
    is_column = isinstance(content, list | tuple) and len(content) > 1 and all(isinstance(c, str) for c in content)
    if (is_column and fields.keys() <= OWN_FIELDS - {"role", "type"}) or any(
        is_array(value) for name, value in fields.items() if name in CHAT_FIELDS
    ):
        raise InvalidInput("This dict holds columns. Pass a list with a dict for each row, or a data frame.")
    return {name: None if is_missing(value) else value for name, value in fields.items()}


def _gather(fields: Fields, role: str | None, content: Content) -> None:
    if role in UNSTORED_ROLES:
        return
    if role == "tool":
        content.add_result(fields, fields.get("content"))
        return
    if role is None and fields.get("tool_call_id") is not None:
        raise InvalidInput("'tool_call_id' belongs on a tool's result. Set 'role' to 'tool'.")
    content.add(fields.get("content"))
    content.add(fields.get("refusal"))
    if audio := as_fields(fields.get("audio")):
        content.add_part({**audio, "type": "audio"})
    extra = as_fields(fields.get("additional_kwargs")) or {}
    for calls in (fields.get("tool_calls") or extra.get("tool_calls"), fields.get("invalid_tool_calls")):
        for call in calls if isinstance(calls, list | tuple) else [calls] if calls else []:
            content.add_call(call)
    if not content.call_ids and (call := fields.get("function_call") or extra.get("function_call")):
        content.add_call(call)


def _unwrap(fields: Fields) -> Fields:
    """Open the envelopes of LangChain's `messages_to_dict` and `dumpd`."""
    inner = fields.get("kwargs") if fields.get("type") == "constructor" else fields.get("data")
    if not isinstance(inner, dict) or "content" in fields or "content" not in inner:
        return fields
    outer = {name: value for name, value in fields.items() if name not in ("data", "kwargs", "lc", "id")}
    return {"additional_kwargs": {}, **outer, **inner}


def _is_responses_item(fields: Fields) -> bool:
    kind = fields.get("type")
    if not isinstance(kind, str) or fields.get("role") or isinstance(fields.get("content"), str):
        return False
    return kind in _RESPONSES_TYPES or kind.endswith(("_call", "_call_output"))


def _langchain_role(fields: Fields) -> str | None:
    kind = fields.get("type")
    if not isinstance(kind, str):
        return None
    role = kind.removesuffix("MessageChunk").lower()
    # "system" and "tool" are fair types for a node too, so alone they do not make a message LangChain's.
    marked = kind in ("human", "ai") or "additional_kwargs" in fields or "tool_call_id" in fields
    return role if marked and role in _LANGCHAIN_TYPES else None


def _check_names(fields: Fields, *, lenient: bool) -> None:
    """Refuse unknown fields. The libraries add fields with each release, so theirs are checked only for slips."""
    for name in fields:
        if name in CHAT_FIELDS or (name in BOOKKEEPING and (lenient or "role" in fields)):
            continue
        spelling = str(name)[:80].lower()
        close = get_close_matches(spelling, OWN_FIELDS, n=1, cutoff=0.8 if lenient else 0.7)
        if lenient and not close:
            continue
        if name == "messages":
            advice = "Pass the list of messages itself."
        elif meant := _MEANT.get(spelling) or next(iter(close), None):
            advice = f"Rename it to {meant!r}, or move it into 'metadata'."
        else:
            advice = f"Move it into 'metadata'. A message's fields are {', '.join(sorted(OWN_FIELDS))}."
        raise InvalidInput(f"Unknown field {str(name)[:80]!r}. {advice}")
