"""Reads JSON Lines. A line is a message, a string, or a conversation: {"messages": [...]}."""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import chain
from typing import Any, BinaryIO

from worlddb.importers.dates import read_time
from worlddb.importers.records import Record
from worlddb.inputs.messages import Parsed, read_items
from worlddb_ledger.errors import InvalidInput

# Room for a message with images inline, which are not stored.
LINE_BYTES = 64 * 2**20

_KEYWORDS = ("speaker", "at", "session", "key", "metadata", "type")
_OPTIONAL = {*_KEYWORDS, "role", "name"}
# What a logged request or a fine-tuning example has beside its messages.
_SETTINGS = frozenset(
    {"model", "system", "tools", "functions", "tool_choice", "parallel_tool_calls", "response_format", "thinking"}
    | {"temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "stop", "stream", "seed", "n"}
)
_CONVERT = "JSON Lines has one message on each line"
_ARRAY = f"This is a JSON array, and {_CONVERT}. Convert it with: jq -c '.[]' FILE"
_EXAMPLE = '{"speaker": "Nia", "content": "Hello"}'
# Python's decoder, unlike faster ones, takes half a surrogate pair, which a message cut short can hold.
_decode = json.JSONDecoder(strict=False).decode


def read_opening(file: BinaryIO) -> bytes:
    """Read as far as the first line that is not blank, which tells what kind of file it is."""
    opening = bytearray()
    while (line := file.readline(LINE_BYTES + 1)) and len(opening) <= LINE_BYTES:
        opening += line
        if line.removeprefix(codecs.BOM_UTF8).strip():
            return bytes(opening)
    return bytes(opening) + line


def read_jsonl(file: BinaryIO, opening: bytes = b"", /, **defaults: object) -> Iterator[Record]:
    """`opening` is what was read from it already. `defaults` are keywords of `add`, for messages that lack them."""
    for number, line in enumerate(chain(BytesIO(opening), iter(partial(file.readline, LINE_BYTES + 1), b"")), 1):
        place = f"Line {number}"
        try:
            parsed = _read_line(line, defaults)
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {error}") from None
        if parsed is not None:
            yield Record(place, parsed.events, parsed.skipped)


def _read_line(line: bytes, defaults: dict[str, Any]) -> Parsed | None:
    if len(line) > LINE_BYTES:
        too_long = f"It is longer than the limit of {LINE_BYTES:,} bytes, and {_CONVERT}. Split it."
        raise InvalidInput(_ARRAY if line.startswith(b"[") else too_long)
    try:
        text = line.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InvalidInput(
            "This is not UTF-8 text. Unpack the file if it is an archive, or save it as UTF-8."
        ) from None
    if not text:
        return None
    if text.startswith("["):
        raise InvalidInput(_ARRAY)
    try:
        value = _tidy(_decode(text))
    except json.JSONDecodeError as error:
        raise InvalidInput(_explain(text, error)) from None
    except (ValueError, RecursionError):
        raise InvalidInput("It has a number too long, or nesting too deep, to read. Simplify it.") from None
    if isinstance(value, dict) and "messages" in value:
        return _read_conversation(value, defaults)
    return read_items(value, **defaults)


def _read_conversation(fields: dict[str, Any], defaults: dict[str, Any]) -> Parsed:
    messages = fields.pop("messages")
    if not isinstance(messages, list):
        raise InvalidInput(f"'messages' must be a list, not {type(messages).__name__}.")
    for name in fields:
        if name not in _KEYWORDS and name not in _SETTINGS:
            raise InvalidInput(
                f"Unknown field {name[:80]!r} beside 'messages'. Rename it to 'session' if it names the conversation, "
                "or move it into 'metadata'."
            )
    own = {name: fields[name] for name in _KEYWORDS if fields.get(name) is not None}
    if isinstance(own.get("metadata"), dict):
        own["metadata"] = (defaults.get("metadata") or {}) | own["metadata"]
    return read_items(map(_tidy, messages), **(defaults | own))


def _tidy(message: object) -> object:
    """Undo what editors and spreadsheets do to a record: letter case in its names, empty cells, other dates."""
    if not isinstance(message, dict):
        return message
    fields = {}
    for given, value in message.items():
        name = given.strip().lower()
        if name in fields:
            raise InvalidInput(f"The field {name[:80]!r} is given twice, in different letter case. Keep one.")
        fields[name] = None if value == "" and name in _OPTIONAL else value
    if fields.get("at") is not None:
        fields["at"] = read_time(fields["at"], "at")
    return fields


def _explain(text: str, error: json.JSONDecodeError) -> str:
    if text == "{":
        return f"This is JSON spread over several lines, and {_CONVERT}. Convert it with: jq -c . FILE"
    if "\0" in text:
        return "This is not UTF-8 text. Unpack the file if it is an archive, or save it as UTF-8."
    if not text.startswith("{"):
        table = any(separator in text and f"{separator} " not in text for separator in ",;\t")
        return f"This looks like {'a CSV or TSV table' if table else 'plain text'}, and {_CONVERT}, such as {_EXAMPLE}."
    if text[error.pos :].startswith("{") and text[: error.pos].rstrip().endswith("}"):
        return f"A second record starts at column {error.pos + 1}, and {_CONVERT}. End each line with LF or CRLF."
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"This is not valid JSON: {cause[0].lower()}{cause[1:]} at column {error.pos + 1}. Correct or remove it."
