"""Messages as `add` takes them (ours, OpenAI's, Anthropic's or LangChain's), alone or under "messages"."""

from typing import Any

from worlddb.importers.dates import read_time
from worlddb.importers.records import Record, Settings, folded, of_messages
from worlddb_ledger import InvalidInput

_KEYWORDS = ("speaker", "at", "session", "key", "metadata", "type")
_OPTIONAL = {*_KEYWORDS, "role", "name"}
# What a logged request or a fine-tuning example has beside its messages.
_SETTINGS = frozenset(
    {"model", "system", "tools", "functions", "tool_choice", "parallel_tool_calls", "response_format", "thinking"}
    | {"temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "stop", "stream", "seed", "n"}
    | {"stop_sequences", "frequency_penalty", "presence_penalty", "reasoning_effort", "stream_options", "logprobs"}
)


def read_chat(value: Any, settings: Settings) -> Record:
    value = _tidy({"messages": value} if isinstance(value, list) else value, settings)
    if not isinstance(value, dict) or "messages" not in value:
        return of_messages(value, settings)
    if not isinstance(messages := value.pop("messages"), list):
        raise InvalidInput(f"'messages' must be a list, not {type(messages).__name__}.")
    for name in value:
        if name not in _KEYWORDS and name not in _SETTINGS:
            raise InvalidInput(
                f"Unknown field {name[:80]!r} beside 'messages'. Rename it to 'session' if it names the conversation, "
                "or move it into 'metadata'."
            )
    own = {name: value.get(name) for name in _KEYWORDS}
    return of_messages([_tidy(message, settings) for message in messages], settings, **own)


def _tidy(message: Any, settings: Settings) -> Any:
    """Undo what editors and spreadsheets do to a record: letter case in its names, empty cells, other dates."""
    if not isinstance(message, dict):
        return message
    fields = {name: None if value == "" and name in _OPTIONAL else value for name, value in folded(message).items()}
    if fields.get("at") is not None:
        fields["at"] = read_time(fields["at"], "at", settings.date_order)
    return fields
