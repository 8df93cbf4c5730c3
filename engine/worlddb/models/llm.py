"""Chat clients: instructions and data go in, JSON of a given schema comes out."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import SplitResult, urlsplit

import msgspec
from msgspec import Struct

from worlddb import limits
from worlddb.inputs.values import as_count, as_json, as_name
from worlddb.models.endpoint import Endpoint, Unanswered
from worlddb_ledger.errors import InvalidInput, Unavailable

Json = dict[str, Any]

_VISIBLE_ASCII = re.compile("[!-~]+")


class CutOff(Unanswered):
    """The reply reached its token limit. Ask about less."""


class _Answer(NamedTuple):
    text: str
    is_cut_off: bool
    is_refusal: bool


class Chat(ABC):
    default_url: ClassVar[str]
    key_variable: ClassVar[str]

    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key: str | None,
        max_tokens: int,
        timeout_s: float,
        retries: int,
        options: Mapping[str, Any] | None,
    ) -> None:
        if isinstance(timeout_s, bool) or not isinstance(timeout_s, int | float) or not 0 < timeout_s <= 86_400:
            raise InvalidInput(f"timeout_s must be a number of seconds above 0 and within a day, not {timeout_s!r}.")
        if not isinstance(options, Mapping | None):
            raise InvalidInput(f"options must be a dict of request fields, not {type(options).__name__}.")
        self.model = as_name(model, "model")
        self._max_tokens = as_count(max_tokens, "max_tokens", limits.PACK_TOKENS)
        self._options: Json = as_json(options or {}, "options", limits.METADATA_DEPTH)
        url = _as_url(self.default_url if base_url is None else base_url)
        self._is_vendor = url.scheme == "https" and url.hostname == urlsplit(self.default_url).hostname
        key = self._key(api_key)
        self.endpoint = Endpoint(
            url._replace(path=self._path(url.path.rstrip("/"))),
            self._headers(key),
            key,
            timeout_s=timeout_s,
            retries=as_count(retries, "retries", 100, least=0),
        )

    def ask(self, instructions: str, data: object, schema: Json) -> Any:
        """`data` is sent as JSON, so no text in it can pass for the prompt's frame. The caller checks the result."""
        request = self._request(instructions, msgspec.json.encode(data).decode(), schema) | self._options
        body = self.endpoint.post({name: value for name, value in request.items() if value is not None})
        try:
            answer = self._answer(body)
        except (ValueError, IndexError, RecursionError, msgspec.DecodeError):
            shown = self.endpoint.quote(body.decode(errors="replace"))
            raise Unavailable(f"{self.endpoint.host} sent no chat reply: {shown}. Check base_url and api.") from None
        if answer.is_refusal:
            raise Unanswered(f"{self.model} refused: {self.endpoint.quote(answer.text)}. Try another model.")
        if answer.is_cut_off:
            raise CutOff(f"The reply of {self.model} was cut off. Raise max_tokens, or the model's context length.")
        try:
            return json.loads(answer.text)
        except (ValueError, RecursionError):
            shown = self.endpoint.quote(answer.text)
            raise Unanswered(f"{self.model} did not reply in JSON: {shown}. Use one with structured output.") from None

    def _key(self, key: str | None) -> str | None:
        if key is None and self._is_vendor:
            key = os.environ.get(self.key_variable)
        if key is None or key == "":
            if self._is_vendor:
                raise InvalidInput(f"{self.default_url} needs a key. Pass api_key, or set {self.key_variable}.")
            return None
        if not isinstance(key, str) or not _VISIBLE_ASCII.fullmatch(key.strip()):
            raise InvalidInput("The API key must be a string of ASCII characters with no spaces. Copy it again.")
        return key.strip()

    @abstractmethod
    def _path(self, base: str) -> str: ...

    @abstractmethod
    def _headers(self, key: str | None) -> dict[str, str]: ...

    @abstractmethod
    def _request(self, instructions: str, data: str, schema: Json) -> Json: ...

    @abstractmethod
    def _answer(self, body: bytes) -> _Answer: ...


class _Message(Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(Struct):
    choices: list[_Choice]


class OpenAIChat(Chat):
    default_url = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"

    def _path(self, base: str) -> str:
        return (base or "/v1") + "/chat/completions"

    def _headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def _request(self, instructions: str, data: str, schema: Json) -> Json:
        return {
            "model": self.model,
            "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": data}],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": schema},
            },
            # OpenAI's reasoning models refuse the old name, and Ollama ignores the new one.
            "max_completion_tokens" if self._is_vendor else "max_tokens": self._max_tokens,
        }

    def _answer(self, body: bytes) -> _Answer:
        choice = msgspec.json.decode(body, type=_Completion).choices[0]
        message, reason = choice.message, choice.finish_reason
        is_refusal = bool(message.refusal) or reason == "content_filter"
        return _Answer(message.refusal or message.content or "", reason == "length", is_refusal)


class _Block(Struct):
    type: str
    text: str = ""


class _Blocks(Struct):
    content: list[_Block]
    stop_reason: str | None = None


class AnthropicChat(Chat):
    default_url = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"

    def _path(self, base: str) -> str:
        return base.removesuffix("/v1") + "/v1/messages"

    def _headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def _request(self, instructions: str, data: str, schema: Json) -> Json:
        return {
            "model": self.model,
            "system": instructions,
            "messages": [{"role": "user", "content": data}],
            # Not a forced tool call, which cannot be combined with thinking.
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
            "max_tokens": self._max_tokens,
        }

    def _answer(self, body: bytes) -> _Answer:
        reply = msgspec.json.decode(body, type=_Blocks)
        text = "".join(block.text for block in reply.content if block.type == "text")
        reason = reply.stop_reason
        return _Answer(text, reason in ("max_tokens", "model_context_window_exceeded"), reason == "refusal")


def chat_class(api: object) -> type[OpenAIChat | AnthropicChat]:
    if api not in ("openai", "anthropic"):
        raise InvalidInput(f"api is {api!r}. Use 'anthropic', or 'openai' for any server that is compatible with it.")
    return OpenAIChat if api == "openai" else AnthropicChat


class LLMClient:
    """The arguments that the extractor and the summariser share."""

    def __init__(
        self,
        model: str,
        *,
        api: Literal["openai", "anthropic"] = "openai",
        base_url: str | None = None,
        api_key: str | None = None,
        max_tokens: int = 4096,
        timeout_s: float = 120.0,
        retries: int = 2,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._chat = chat_class(api)(model, base_url, api_key, max_tokens, timeout_s, retries, options)
        self.name = self._chat.model

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._chat.model!r} at {self._chat.endpoint.host}>"


def _as_url(base_url: object) -> SplitResult:
    # The address is not repeated in the message, since it may hold a secret.
    fault = InvalidInput(
        "base_url must be like http://localhost:8000/v1, with no password in it. Pass that as api_key."
    )
    if not isinstance(base_url, str) or not _VISIBLE_ASCII.fullmatch(base_url.strip()):
        raise fault
    try:
        url = urlsplit(base_url.strip())
        is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in url.netloc
    except ValueError:
        raise fault from None
    if not is_usable:
        raise fault
    return url
