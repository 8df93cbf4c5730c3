"""Counts a pack's tokens as GPT-2 does, or estimates them on a machine that lacks its tokenizer."""

import logging
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from worlddb.models import hub
from worlddb.text.tokens import estimate_tokens

TOKENIZER = "openai-community/gpt2"
_COMMIT, _FILE = "607a30d783dfa663caf39e06633721c8d4cfcd7e", "tokenizer.json"
# Its name in a model's folder, where tokenizer.json is the model's own.
SHIPPED_FILE = "gpt2_tokenizer.json"
_CACHED_WORDS, _CACHED_WORD_CHARACTERS = 50_000, 40

_log = logging.getLogger("worlddb")
# Every copy is the same file, so one serves all the stores of a process.
_shipped: Path | None = None


def token_counter() -> Callable[[str], int]:
    """Return a counter for one pack. It never uses the network."""
    if (file := tokenizer_file()) is None or (words := _load(file)) is None:
        return estimate_tokens
    return _Texts(words).__getitem__


def tokenizer_file() -> Path | None:
    return cached_tokenizer() or _shipped


def notice_folder(folder: str) -> None:
    """Use the copy in this model's folder, if it has one and the hub's cache has none."""
    global _shipped
    if os.path.isfile(path := Path(folder, SHIPPED_FILE)):  # noqa: PTH113 (never raises)
        _shipped = path


def cached_tokenizer() -> Path | None:
    return hub.in_snapshot(TOKENIZER, _COMMIT, _FILE)


def download_tokenizer() -> Path:
    if (path := hub.download(TOKENIZER, _COMMIT, _FILE)) is None:
        raise FileNotFoundError(f"the hub has no {_FILE} under that name")
    return path


class _Words(dict[str, int]):
    """The tokens of each word, with the space or the line break before it. No token crosses a space, so they add up."""

    def __init__(self, file: Path) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(str(file))
        self._tokenizer.encode_special_tokens = True

    def exactly(self, text: str) -> int:
        return len(self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False))

    def __missing__(self, word: str) -> int:
        count = self.exactly(word if word.startswith("\n") else " " + word)
        if len(word) <= _CACHED_WORD_CHARACTERS:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = count
        return count


class _Texts(dict[str, int]):
    """A pack is counted line by line, and then whole."""

    def __init__(self, words: _Words) -> None:
        self._words = words

    def __missing__(self, text: str) -> int:
        # Other white space than a space does merge with its neighbours. These are the only ways that a line break does.
        if text.isprintable():
            count = sum(map(self._words.__getitem__, f"\n{text}".split(" "))) - 1
        elif "\n" in text and "\n\n" not in text and "\n\xa0" not in text:
            count = sum(map(self.__getitem__, lines := text.split("\n"))) + len(lines) - 1
        else:
            count = self._words.exactly(text)
        self[text] = count
        return count


@lru_cache(maxsize=1)
def _load(file: Path) -> _Words | None:
    try:
        return _Words(file)
    except Exception as error:
        _log.warning(
            "Tokens are estimated, since %s cannot be read (%s). Delete it, and download it again.", file, error
        )
        return None
