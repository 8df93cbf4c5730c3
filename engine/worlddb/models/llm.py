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
from worlddb.models.endpoint import BadRequest, Endpoint, TooLong, Unanswered, Unusable
from worlddb.models.prompts import LEAST_TOKENS, as_prompt, tokens_of, was_cut
from worlddb_ledger import InvalidInput, Unavailable

Json = dict[str, Any]

_VISIBLE_ASCII = re.compile("[!-~]+")
# Ollama's default, and so the safe guess for a server that we know nothing of.
_UNKNOWN_CONTEXT_TOKENS = 4096
_HOSTED_CONTEXT_TOKENS = 32_768
_REPLY_TOKENS_MIN = 256
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_UNSUPPORTED = re.compile(r"unsupported|not (supported|permitted)|unrecogni[sz]ed|unknown|instead", re.IGNORECASE)
_ABOUT_THE_REPLY = re.compile(r"max_(completion_|new_)?tokens|in the completion|output tokens", re.IGNORECASE)
_ABOUT_THE_SCHEMA = re.compile(r"schema|grammar|(min|max)_?(items|length)|enum|pattern", re.IGNORECASE)


def object_schema(**fields: Json) -> Json:
    """Strict structured output wants every field required, and no others allowed."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


class CutOff(Unanswered):
    """The reply reached its token limit. Ask about less."""


class _Answer(NamedTuple):
    text: str
    is_cut_off: bool
    is_refusal: bool
    # As the server counted them, where a cut can be told from that.
    prompt_tokens: int = 0


class Chat(ABC):
    default_url: ClassVar[str]
    key_variable: ClassVar[str]
    # What the API calls the limit on a reply, the oldest first.
    limit_names: ClassVar[tuple[str, ...]]
    # Whether other servers than the vendor's may take a schema that is narrowed to the data.
    may_take_bounds: ClassVar[bool] = False

    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key: str | None,
        max_tokens: int,
        context_tokens: int | None,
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
        host = f".{url.hostname}" if url.scheme == "https" else ""
        self._is_vendor = host.endswith(f".{urlsplit(self.default_url).hostname}")
        self._is_hosted = self._is_vendor or host.endswith(_AZURE_HOSTS)
        # The vendors compile each new schema, and refuse some of its keywords. Their models do not need them.
        self._takes_bounds = self.may_take_bounds and not self._is_hosted
        # OpenAI's newer models refuse the old name, and Ollama ignores the new one.
        self._limit_name = self.limit_names[-1 if self._is_hosted else 0]
        if context_tokens is None:
            context_tokens = _HOSTED_CONTEXT_TOKENS if self._is_hosted else _UNKNOWN_CONTEXT_TOKENS
        self.context_tokens = as_count(context_tokens, "context_tokens", 1 << 30, least=1024)
        key = self._key(api_key)
        self.endpoint = Endpoint(
            url._replace(path=self._path(url.path.rstrip("/"))),
            self._headers(key, url),
            key,
            timeout_s=timeout_s,
            retries=as_count(retries, "retries", 100, least=0),
        )

    def ask(self, instructions: str, data: object, schema: Json, bounded: Json | None = None) -> Any:
        """The caller checks the result, and after `TooLong` or `CutOff` asks about less.

        `bounded` is the schema narrowed to this data, which keeps a small model from inventing ids and running on.
        """
        try:
            answer = self._answer_within(instructions, as_prompt(data), schema, bounded)
        except TooLong as error:
            if tokens_of(data) <= LEAST_TOKENS:
                raise Unusable(str(error)) from None
            raise
        except BadRequest as error:
            # Their words differ too much to go by. If a request with no data is refused too, no input is at fault.
            try:
                self._post(instructions, "{}", schema)
            except BadRequest:
                raise Unusable(str(error)) from None
            raise
        if answer.is_refusal:
            raise Unanswered(f"{self.model} refused: {self.endpoint.quote(answer.text)}. Try another model.")
        if answer.is_cut_off:
            raise CutOff(f"The reply of {self.model} was cut off. Raise max_tokens, or the model's context length.")
        try:
            return json.loads(answer.text)
        except (ValueError, RecursionError):
            shown = self.endpoint.quote(answer.text)
            raise Unanswered(f"{self.model} did not reply in JSON: {shown}. Use one with structured output.") from None

    def _answer_within(self, instructions: str, data: str, schema: Json, bounded: Json | None) -> _Answer:
        if bounded is None or not self._takes_bounds:
            return self._answer_to(instructions, data, schema)
        try:
            return self._answer_to(instructions, data, bounded)
        except BadRequest as error:
            if isinstance(error, TooLong) or not _ABOUT_THE_SCHEMA.search(error.said):
                raise
        answer = self._answer_to(instructions, data, schema)
        self._takes_bounds = False
        return answer

    def _answer_to(self, instructions: str, data: str, schema: Json) -> _Answer:
        body = self._post(instructions, data, schema)
        try:
            answer = self._answer(body)
        except (ValueError, IndexError, RecursionError, msgspec.DecodeError):
            shown = self.endpoint.quote(body.decode(errors="replace"))
            raise Unavailable(f"{self.endpoint.host} sent no chat reply: {shown}. Check base_url and api.") from None
        if not self._is_hosted and was_cut(instructions, data, answer.prompt_tokens):
            raise TooLong(
                f"{self.endpoint.host} read only {answer.prompt_tokens:,} tokens of the prompt. "
                f"Raise the context length of {self.model}."
            )
        return answer

    def _post(self, instructions: str, data: str, schema: Json) -> bytes:
        """If the endpoint refuses the name or the size of the reply's limit, finds one that it takes, and keeps it."""
        name, limit = self._limit_name, self._max_tokens
        untried = [other for other in self.limit_names if other != name]
        while True:
            request = self._request(instructions, data, schema) | {name: limit} | self._options
            try:
                body = self.endpoint.post({field: value for field, value in request.items() if value is not None})
            except BadRequest as error:
                if name in self._options or not _ABOUT_THE_REPLY.search(error.said):
                    raise
                if untried and _UNSUPPORTED.search(error.said):
                    name = untried.pop()
                # vLLM wants room for the longest reply beside the prompt. Past this point the prompt should give way.
                elif limit // 2 >= max(_REPLY_TOKENS_MIN, tokens_of(instructions + data) // 4):
                    limit //= 2
                else:
                    raise
            else:
                self._limit_name, self._max_tokens = name, limit
                return body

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
    def _headers(self, key: str | None, url: SplitResult) -> dict[str, str]: ...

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


class _Usage(Struct):
    prompt_tokens: int | None = None


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class OpenAIChat(Chat):
    default_url = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"
    limit_names = ("max_tokens", "max_completion_tokens")
    may_take_bounds = True

    def _path(self, base: str) -> str:
        return (base or "/v1") + "/chat/completions"

    def _headers(self, key: str | None, url: SplitResult) -> dict[str, str]:
        if not key:
            return {}
        # Azure's dated API takes a key in a header of its own. An Entra token, which has dots, stays a bearer's.
        is_azure_key = "/openai/deployments/" in url.path and "." not in key
        return {"api-key": key} if is_azure_key else {"Authorization": f"Bearer {key}"}

    def _request(self, instructions: str, data: str, schema: Json) -> Json:
        return {
            "model": self.model,
            "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": data}],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": schema},
            },
        }

    def _answer(self, body: bytes) -> _Answer:
        reply = msgspec.json.decode(body, type=_Completion)
        message, reason = reply.choices[0].message, reply.choices[0].finish_reason
        counted = (reply.usage and reply.usage.prompt_tokens) or 0
        is_refusal = bool(message.refusal) or reason == "content_filter"
        return _Answer(message.refusal or message.content or "", reason == "length", is_refusal, counted)


class _Block(Struct):
    type: str
    text: str = ""


class _Blocks(Struct):
    content: list[_Block]
    stop_reason: str | None = None


class AnthropicChat(Chat):
    default_url = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"
    limit_names = ("max_tokens",)

    def _path(self, base: str) -> str:
        return base.removesuffix("/v1") + "/v1/messages"

    def _headers(self, key: str | None, url: SplitResult) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def _request(self, instructions: str, data: str, schema: Json) -> Json:
        return {
            "model": self.model,
            "system": instructions,
            "messages": [{"role": "user", "content": data}],
            # Not a forced tool call, which cannot be combined with thinking.
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
        }

    def _answer(self, body: bytes) -> _Answer:
        reply = msgspec.json.decode(body, type=_Blocks)
        text = "".join(block.text for block in reply.content if block.type == "text")
        reason = reply.stop_reason
        return _Answer(text, reason in ("max_tokens", "model_context_window_exceeded"), reason == "refusal")


def _chat_class(api: object) -> type[OpenAIChat | AnthropicChat]:
    if api not in ("openai", "anthropic"):
        raise InvalidInput(f"api is {api!r}. Use 'anthropic', or 'openai' for any server that is compatible with it.")
    return OpenAIChat if api == "openai" else AnthropicChat


class LLMClient:
    """The arguments that the extractor, the summariser and the verifier share."""

    def __init__(
        self,
        model: str,
        *,
        api: Literal["openai", "anthropic"] = "openai",
        base_url: str | None = None,
        api_key: str | None = None,
        max_tokens: int = 4096,
        context_tokens: int | None = None,
        timeout_s: float = 120.0,
        retries: int = 2,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._chat = _chat_class(api)(model, base_url, api_key, max_tokens, context_tokens, timeout_s, retries, options)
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
