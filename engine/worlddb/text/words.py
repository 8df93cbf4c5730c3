"""Turns text in any script into the terms that the word index holds and that a query asks for."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import TypeVar

import Stemmer

from worlddb.text.irregular import PLAIN_FORMS
from worlddb.text.languages import without_unspaced_small_words
from worlddb.text.stop_words import STOP_WORDS, language_of, stop_words_of

Text = TypeVar("Text", str, bytes)

# Raise this when any text would give other terms or hashes, so that stored postings are rebuilt.
ANALYZER_VERSION = 2

_CACHED_WORDS = 16_384
_CACHED_PIECE_BYTES = 48
_STACKED_MARKS = 30

# Scripts in which a space does not mark each word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1780-\u17ff\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Thai, Lao, Khmer, Myanmar
    "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\u3040-\u30ff\u31f0-\u31ff\u1100-\u11ff\uac00-\ud7ff]"  # kana, Hangul
)
# Soft hyphens, joiners, direction marks, variation selectors and the Arabic tatweel change only how a word looks.
_INVISIBLE = re.compile("[\xad\u0640\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef]")
_APOSTROPHE = re.compile("[‘’ʼ´]")
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_LATIN_LETTERS = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i"})
# Marks are outside `\w`, but for the two half-width voicing signs.
MAYBE_MARKS = re.compile(f"(?:[^\\w\0-\x7f]|[\uff9e\uff9f]){{{_STACKED_MARKS + 1},}}")
_CLITICS = re.compile("s|d|m|ll|re|ve")

# These two read the string of kinds that `kind_of` gives, because `re` has no class for combining marks.
_RUN = re.compile("w[wm]*(?:'w[wm]*)*|u[um]*|ff?|s")
_CHARACTER = re.compile("um*")
ASCII_FOLD = bytes(b if b > 127 or chr(b).isalnum() or chr(b) == "'" else 32 for b in range(256)).lower()
_ASCII_RUN = re.compile("[a-z0-9]+(?:'[a-z0-9]+)*")

_thread = threading.local()


def terms(text: str) -> list[str]:
    """Return the index terms of a document, in order and with repeats."""
    if text.isalnum() and text.isascii():
        return [_stems[text.lower()]]
    found: list[str] = []
    for units, unspaced in _runs(text):
        found += units + _bigrams(units) if unspaced else map(_stems.__getitem__, units)
    return found


def query_terms(text: str, *, may_be_empty: bool = False) -> list[str]:
    """Return the distinct terms of a query, without its stop words unless it has nothing else and must have some."""
    words: list[str] = []
    for units, unspaced in _runs(without_unspaced_small_words(text)):
        words += (_bigrams(units) or units) if unspaced else units
    ignored = stop_words_of(text, words)
    kept = [word for word in words if word not in ignored]
    return list(dict.fromkeys(map(_stems.__getitem__, kept if kept or may_be_empty else words)))


def query_language(text: str) -> str | None:
    """Return the language of its small words: None if it has none, and "other" if it is plainly not English even so."""
    words = [word for units, _ in _runs(text) for word in units]
    if (language := language_of(text, words)) != "english" or any(w in STOP_WORDS and w.isascii() for w in words):
        return language
    return "other" if any(each.isalpha() and not each.isascii() for each in text) else None


class Memo(dict[Text, Text]):
    """A function's results for short arguments."""

    def __init__(self, compute: Callable[[Text], Text], entries_max: int) -> None:
        self._compute: Callable[[Text], Text] = compute
        self._entries_max = entries_max

    def __missing__(self, text: Text) -> Text:
        result = self._compute(text)
        if len(text) <= _CACHED_PIECE_BYTES:
            if len(self) >= self._entries_max:
                self.clear()
            self[text] = result
        return result


def _runs(text: str) -> Iterable[tuple[list[str], bool]]:
    """Unstemmed words and False, or the characters of a run of unspaced script and True."""
    if not text.isascii():
        return _runs_in_any_script(text)
    if "'" not in text:
        return [(text.encode().translate(ASCII_FOLD).decode().split(), False)]
    return [([word for run in _ASCII_RUN.findall(text.lower()) for word in _split_at_apostrophes(run)], False)]


def _runs_in_any_script(text: str) -> Iterator[tuple[list[str], bool]]:
    text = fold(text)
    kinds = "".join(map(kind_of, text))
    for run in _RUN.finditer(kinds):
        start, end = run.span()
        if kinds[start] == "u":
            yield [text[each.start() : each.end()] for each in _CHARACTER.finditer(kinds, start, end)], True
        else:
            yield _split_at_apostrophes(text[start:end]), False


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    # NFKC would spell out the trade mark sign and join it to the name before it.
    text = _APOSTROPHE.sub("'", _INVISIBLE.sub("", text)).replace("™", " ")
    text = MAYBE_MARKS.sub(trim_marks, text)
    text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", text.translate(_LATIN_LETTERS)))


def trim_marks(run: re.Match[str]) -> str:
    """Cut each stack of marks short: normalising sorts one in quadratic time, and no language needs so many."""
    groups = groupby(run[0], lambda character: kind_of(character) == "m" or character in "\uff9e\uff9f")
    return "".join("".join(group)[: _STACKED_MARKS if is_marks else None] for is_marks, group in groups)


@lru_cache(maxsize=32_768)
def kind_of(character: str) -> str:
    """Return w (in a word), u (unspaced script), m (mark), s (symbol), f (half a flag), an apostrophe or a space."""
    category = unicodedata.category(character)
    if category[0] in "LN":
        return "u" if category != "Nd" and _UNSPACED.match(character) else "w"
    if category in ("Mn", "Mc"):
        return "m"
    if "\U0001f1e6" <= character <= "\U0001f1ff":
        return "f"
    # The range takes in emoji that are newer than this Python's tables, and leaves out skin tones.
    if (category == "So" and character != "\ufffd") or (category == "Cn" and "\U0001f000" <= character <= "\U0001faff"):
        return "s"
    return "'" if character == "'" else " "


def _split_at_apostrophes(run: str) -> list[str]:
    """Drop English endings ("Nia's", "we'll"), keep a negation whole ("don't"), and split the rest ("l'hôtel")."""
    if "'" not in run:
        return [run]
    first, *rest = run.split("'")
    if rest[0] == "t":
        first += rest.pop(0)
    return [first, *(part for part in rest if not _CLITICS.fullmatch(part))]


def _bigrams(characters: list[str]) -> list[str]:
    return list(map(str.__add__, characters, characters[1:]))


def stem(word: str) -> str:
    if not (word.isascii() and word.isalpha()):
        return word
    # A stemmer keeps its state between calls, so each thread has its own.
    if not hasattr(_thread, "stemmer"):
        _thread.stemmer = Stemmer.Stemmer("english", 0)
    stemmed: str = _thread.stemmer.stemWord(PLAIN_FORMS.get(word, word))
    return stemmed


_stems = Memo(stem, _CACHED_WORDS)
