"""Renders the content of a chat message as text: its parts, attachments, tool calls and tool results."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from worlddb import limits
from worlddb.inputs.values import as_name
from worlddb_ledger import InvalidInput

Fields = Mapping[str, Any]

_THOUGHTS = {"thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoning_content", "compaction"}
_ATTACHMENTS = {
    **dict.fromkeys(["image", "image_url", "image_file", "input_image", "computer_screenshot"], "image"),
    **dict.fromkeys(["file", "input_file", "document", "container_upload", "text-plain", "media"], "file"),
    **dict.fromkeys(["audio", "input_audio", "output_audio"], "audio"),
    "video": "video",
}
_CALL_ENDINGS = ("tool_use", "_call", "_call_chunk")
_RESULT_ENDINGS = ("tool_result", "_call_output")
# Fields of a typed part whose text, if any, is encoded bytes.
_OPAQUE = {"data", "base64", "file_data", "signature", "encrypted_content", "encrypted_index"}
_DATA_URL = re.compile(r"data:[\w/+.=;-]{0,200};base64,[\w+/=-]*")


class ToolResult(Struct):
    text: str
    call_id: str | None
    failed: bool


class Content:
    """What one message holds, gathered part by part."""

    def __init__(self, depth: int = 0) -> None:
        if depth > limits.METADATA_DEPTH:
            raise InvalidInput("content is nested past the limit. Flatten it.")
        self._depth = depth
        self._lines: list[str] = []
        self.call_ids: list[str] = []
        self._seen_ids: set[str] = set()
        self.results: list[ToolResult] = []

    @property
    def text(self) -> str:
        return "\n".join(line for line in self._lines if line)

    def add(self, content: object) -> None:
        if content is None:
            return
        for part in content if isinstance(content, list | tuple) else [content]:
            if isinstance(part, str):
                self._lines.append(part)
            elif (fields := as_fields(part)) is not None and (isinstance(fields.get("type"), str) or "text" in fields):
                self.add_part(fields)
            else:
                raise InvalidInput(
                    f"content holds {type(part).__name__}. Use a string, or a list of parts that each have a 'type'."
                )

    def add_part(self, part: Fields) -> None:
        kind = str(part.get("type"))
        if kind in _THOUGHTS:
            return
        if kind in _ATTACHMENTS:
            self._add_attachment(_ATTACHMENTS[kind], part)
        elif kind.endswith(_CALL_ENDINGS):
            self.add_call(part)
        elif kind.endswith(_RESULT_ENDINGS):
            self.add_result(part, part.get("content", part.get("output")))
        elif isinstance(text := part.get("text", part.get("refusal")), str):
            self._lines.append(text)
        else:
            self._lines.append(_as_json_text(part))

    def add_call(self, call: object) -> None:
        fields = as_fields(call)
        if fields is None:
            raise InvalidInput(f"A tool call must be a dict with a name and arguments, not {type(call).__name__}.")
        if given_id := fields.get("call_id") or fields.get("id"):
            call_id = as_name(given_id, "A tool call's id")
            # LangChain lists a call both in the content and in `tool_calls`.
            if call_id in self._seen_ids:
                return
            self._seen_ids.add(call_id)
            self.call_ids.append(call_id)
        inner = as_fields(fields.get("function") or fields.get("custom")) or fields
        name = inner.get("name") or str(fields.get("type", "tool")).removesuffix("_call")
        names = ("arguments", "args", "input", "action", "queries", "code", "operation")
        arguments = next((inner[name] for name in names if inner.get(name) is not None), "")
        self._lines.append(f"{name}({_render_arguments(arguments)})")
        # A tool that the provider ran carries its result in the call.
        if (output := fields.get("output") or fields.get("outputs") or fields.get("results")) is not None:
            self.add_result({"call_id": given_id}, output)

    def add_result(self, holder: Fields, output: object) -> None:
        inner = Content(self._depth + 1)
        for part in output if isinstance(output, list | tuple) else [output]:
            fields = as_fields(part)
            if fields is not None and isinstance(fields.get("type"), str):
                inner.add_part(fields)
            elif part is not None:
                inner._lines.append(part if isinstance(part, str) else _as_json_text(part))
        inner._lines.extend(result.text for result in inner.results)
        given_id = holder.get("tool_call_id") or holder.get("tool_use_id") or holder.get("call_id")
        call_id = as_name(given_id, "A tool result's id") if given_id else None
        failed = holder.get("is_error") is True or holder.get("status") == "error"
        self.results.append(ToolResult(_DATA_URL.sub("[data]", inner.text), call_id, failed))

    def _add_attachment(self, kind: str, part: Fields) -> None:
        source = as_fields(part.get("source") or part.get("file")) or {}
        name = part.get("filename") or part.get("title") or source.get("filename")
        self._lines.append(f"[{kind}: {_DATA_URL.sub('', name)[:200]}]" if isinstance(name, str) else f"[{kind}]")
        # What was sent as plain text, or has been transcribed, is worth finding.
        readable = source.get("data") if source.get("type") == "text" else source.get("content")
        inner = Content(self._depth + 1)
        inner.add(readable or part.get("text") or part.get("transcript"))
        self._lines.append(inner.text)


def as_fields(value: object) -> Fields | None:
    """The fields of a dict or of a library's object, or None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if callable(dump := getattr(value, "model_dump", None)):
        dumped: Fields = dump()
        return dumped
    fields: Fields = getattr(value, "__dict__", {})
    return fields if "content" in fields or "type" in fields or "name" in fields else None


def _render_arguments(arguments: object) -> str:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            # Models do write broken JSON, and a custom tool takes free text.
            return _DATA_URL.sub("[data]", str(arguments))
    if isinstance(arguments, Mapping):
        return ", ".join(f"{name}={_as_json_text(value, whole=True)}" for name, value in arguments.items())
    return _as_json_text(arguments, whole=True)


def _as_json_text(value: object, *, whole: bool = False) -> str:
    try:
        text = json.dumps(value if whole else _without_bytes(value), ensure_ascii=False, default=_as_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"content cannot be written as JSON ({error}). Convert it first.") from None
    return _DATA_URL.sub("[data]", text)


def _as_plain(value: object) -> object:
    return "[data]" if isinstance(value, bytes) else dict(as_fields(value) or {}) or str(value)


def _without_bytes(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_without_bytes(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    return {
        name: _without_bytes(item)
        for name, item in value.items()
        if not ("type" in value and name in _OPAQUE and isinstance(item, str))
    }
