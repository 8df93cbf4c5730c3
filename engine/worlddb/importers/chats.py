"""Messages as `add` takes them (ours, OpenAI's, Anthropic's or LangChain's), alone or under "messages"."""

import json
from collections import Counter
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from worlddb.importers.dates import read_time
from worlddb.importers.fields import bare, beside, counted, kept, others
from worlddb.importers.records import Record, Settings, folded, of_messages
from worlddb.inputs.chat import BOOKKEEPING, CHAT_FIELDS, OWN_FIELDS
from worlddb_ledger import InvalidInput

_KEYWORDS = ("speaker", "at", "session", "key", "metadata", "type")
_OPTIONAL = {*_KEYWORDS, "role", "name"}
# What a logged request or a fine-tuning example has beside its messages.
_SETTINGS = frozenset(
    {"model", "system", "tools", "functions", "tool_choice", "parallel_tool_calls", "response_format", "thinking"}
    | {"temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "stop", "stream", "seed", "n"}
    | {"stop_sequences", "frequency_penalty", "presence_penalty", "reasoning_effort", "stream_options", "logprobs"}
)
_ALIASES = {
    **dict.fromkeys(["timestamp", "createdat", "datetime"], "at"),
    **dict.fromkeys(["conversationid", "threadid", "sessionid"], "session"),
}
# What the libraries' typed items and envelopes are read by.
_TYPED = (*CHAT_FIELDS, "data", "kwargs", "lc", "call_id", "arguments", "input", "output", "action")


def read_chat(value: Any, settings: Settings) -> Record:
    unread = Counter[str]()
    if isinstance(value, list):
        value = {"messages": value}
    if not isinstance(value, dict) or "messages" not in (fields := folded(value)):
        record = of_messages(_message(value, settings, unread), settings)
    else:
        if not isinstance(messages := fields.pop("messages"), list):
            raise InvalidInput(f"'messages' must be a list, not {type(messages).__name__}.")
        unread += counted(others({name: fields.pop(name) for name in _SETTINGS & fields.keys()}, ()))
        own = _tidy(gathered(fields, _KEYWORDS, unread), settings)
        record = of_messages([_message(each, settings, unread) for each in messages], settings, **own)
        record.is_unnamed = not any(event.session or event.key or event.at for event in record.events)
    record.unread = unread
    return record


def _message(message: Any, settings: Settings, unread: Counter[str]) -> Any:
    if not isinstance(message, dict):
        return message
    fields = folded(message)
    if isinstance(content := fields.get("content"), list):
        fields["content"] = list(map(_part, content))
    if not fields.keys() <= CHAT_FIELDS:
        if "type" in fields:
            unread.update(counted(others(fields, _TYPED)))
        elif "role" in fields and not fields.keys().isdisjoint(("content", "tool_calls")):
            unread.update(counted(others({name: fields[name] for name in BOOKKEEPING & fields.keys()}, ())))
            fields = gathered(fields, (*CHAT_FIELDS, *BOOKKEEPING), unread)
    return _tidy(fields, settings)


def _part(part: Any) -> Any:
    """Training sets give every kind of part a `value`."""
    if not isinstance(part, dict) or not isinstance(value := part.get("value"), str) or "text" in part:
        return part
    if part.get("type") == "tool_call":
        with suppress(ValueError, RecursionError, TypeError):
            return json.loads(value) | {"type": "tool_call"}
        return value
    return {"type": part.get("type"), "text" if part.get("type") in ("text", None) else "filename": value}


def gathered(fields: dict[str, Any], known: tuple[str, ...], unread: Counter[str]) -> dict[str, Any]:
    """Return the known fields, with the others in the metadata."""
    own, rest = {name: each for name, each in fields.items() if name in known}, {}
    for name, each in fields.items():
        if name in known or each in (None, "", [], {}):
            continue
        if (meant := _ALIASES.get(bare(name))) and meant in known and own.get(meant) is None:
            own[meant] = str(each) if meant == "session" else each
        elif (meant := _misspelt(name[:80])) and meant in known and meant not in fields:
            raise InvalidInput(f"Unknown field {name[:80]!r}. Rename it to {meant!r}, or move it into 'metadata'.")
        else:
            rest[name] = each
    if rest and isinstance(given := own.get("metadata") or {}, dict):
        own["metadata"] = beside(kept(rest, unread), given)
    return own


@lru_cache(maxsize=1024)
def _misspelt(name: str) -> str | None:
    return next(iter(get_close_matches(name, OWN_FIELDS, n=1, cutoff=0.85)), None)


def _tidy(fields: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Undo what editors and spreadsheets do to a record: empty cells, and other dates."""
    fields = {name: None if value == "" and name in _OPTIONAL else value for name, value in fields.items()}
    if fields.get("at") is not None:
        fields["at"] = read_time(fields["at"], "at", settings.date_order)
    return fields
