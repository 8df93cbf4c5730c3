"""Measures prompts: how much data fits a model's context, and whether a server cut one in silence."""

import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from worlddb.text.passages import split_passages
from worlddb.text.tokens import estimate_tokens

T = TypeVar("T")

# Data this small is not made smaller.
LEAST_TOKENS = 128

# What tokenizers cut a text into first. Each is at least one token.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]+|\d{1,3}| ?[^\s\w]+")
# No context is this short. A lower count is a placeholder, or leaves out what the server had cached.
_BELIEVED_TOKENS = 256


def as_prompt(data: object) -> str:
    """JSON, so that no text in the data can pass for the prompt's frame."""
    return msgspec.json.encode(data).decode()


def tokens_of(data: object) -> int:
    return estimate_tokens(as_prompt(data))


def room_for_data(context_tokens: int, instructions: str) -> int:
    """A third of the context is left for the reply."""
    return max(context_tokens * 2 // 3 - estimate_tokens(instructions), LEAST_TOKENS)


def less_room(data: object, room: int) -> int:
    """The room to try next, after `data` proved too long."""
    return min(tokens_of(data), room) * 2 // 3


def was_cut(instructions: str, data: str, counted_tokens: int) -> bool:
    """Ollama drops the start of a long prompt and answers as usual. Only its count of the prompt's tokens shows it."""
    prompt = instructions + data
    if counted_tokens < _BELIEVED_TOKENS:
        return False
    if counted_tokens < min(0.9 * len(_PIECE.findall(prompt)), len(prompt) / 4.2):
        return True
    # It keeps a whole context or half of one, and those are round numbers. A false alarm costs one more try.
    is_round = any((counted_tokens + 1) % step <= 4 for step in (500, 512))
    return is_round and estimate_tokens(data) > 4 * LEAST_TOKENS


def those_that_fit(items: Iterable[T], tokens: int) -> list[T]:
    """Earlier items have the first claim."""
    kept = []
    for item in items:
        if (cost := tokens_of(item) + 1) <= tokens:
            kept.append(item)
            tokens -= cost
    return kept


def halves(text: str, unsplit_bytes: int) -> list[str]:
    """Two or three parts, cut between sentences where that is possible. A short text stays whole."""
    spans = split_passages(text, max(len(text.encode()) * 2 // 3, unsplit_bytes))
    return [text[start:end] for start, end in spans]
