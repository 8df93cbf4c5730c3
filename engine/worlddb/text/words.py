"""Turns text in any script into the terms that the word index holds and that a query asks for."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import groupby
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import Stemmer
from numpy.typing import NDArray

from worlddb.text.irregular import PLAIN_FORMS
from worlddb.text.languages import without_unspaced_small_words
from worlddb.text.stop_words import STOP_WORDS, language_of, stop_words_of
from worlddb_ledger import LIGHT, sharing_gil

Text = TypeVar("Text", str, bytes)

# Raise this when any text would give other terms or hashes, so that stored postings are rebuilt.
ANALYZER_VERSION = 2

_CACHED_PIECES, _CACHED_WORDS = 100_000, 16_384
_CACHED_PIECE_BYTES = 48
_HASH = np.dtype("<u8")
_STACKED_MARKS = 30
_TEXTS_PER_TURN = 64
_COMPILED_FROM_TEXTS = 2048
# A text is hashed about this many bytes at a time, since one call to C keeps the GIL.
_STRETCH_BYTES = 4096
# Hashes take about as much memory as their text does.
_AHEAD_FROM_CHARACTERS, _AHEAD_CHARACTERS_MAX = 32_768, 64 << 20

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


def term_hashes(terms: Sequence[str]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each term, the same in every process and on every machine."""
    packed = b"".join(map(_term_hashes.__getitem__, map(str.encode, terms)))
    return np.frombuffer(packed, _HASH).astype(np.uint64, copy=False)


def distinct_terms(text: str) -> list[int]:
    """Return a number for each distinct term, in order. It is several times faster than `terms`."""
    return list(dict.fromkeys(memoryview(_hash_text(text)).cast("Q")))


class TermCounts(NamedTuple):
    """Term `i`, by its hash, is in the texts `docs[offsets[i]:offsets[i + 1]]`. Hashes rise, as do a term's texts."""

    hashes: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    docs: NDArray[np.uint32]
    # How often, up to 255.
    counts: NDArray[np.uint8]
    # The number of terms in each text.
    lengths: NDArray[np.uint32]


def count_terms(texts: Sequence[str]) -> TermCounts:
    """A few texts are not worth loading numba for."""
    return count_terms_plainly(texts) if len(texts) < _COMPILED_FROM_TEXTS else count_terms_compiled(texts)


class Hashed:
    def __init__(self, packed: bytes) -> None:
        self.packed = packed


_ahead = WeakValueDictionary[str, Hashed]()


def hash_ahead(texts: Sequence[str]) -> list[Hashed]:
    """Do most of what `count_terms` will do for long texts, while no lock is held. It counts while this is kept."""
    size = sum(map(len, texts))
    # Many short texts are counted by the compiled code.
    is_plain = len(texts) < _COMPILED_FROM_TEXTS or size >= len(texts) * _STRETCH_BYTES
    if not is_plain or not _AHEAD_FROM_CHARACTERS <= size <= _AHEAD_CHARACTERS_MAX:
        return []
    return [_ahead.setdefault(text, Hashed(_hash_text(text))) for text in sharing_gil(texts)]


def hash_for_later(text: str) -> bytes:
    """For another process to give to `take_hashed`."""
    return _hash_text(text)


def take_hashed(text: str, packed: bytes) -> Hashed:
    """As `hash_ahead`, with the work done elsewhere."""
    return _ahead.setdefault(text, Hashed(packed))


def count_terms_compiled(texts: Sequence[str]) -> TermCounts:
    from worlddb_kernels.compiled import tokens

    encoded = [text.encode(errors="replace") for text in texts]
    joined = b" ".join([*encoded, b""]).translate(_ASCII_FOLD)
    pieces, piece_ends, spans = tokens.split(joined, (np.fromiter(map(len, encoded), np.int64) + 1).cumsum())
    distinct = map(joined.__getitem__, map(slice, *spans.T.tolist()))
    packed = list(map(_piece_hashes.__getitem__, sharing_gil(distinct, LIGHT)))
    hashes, terms = np.unique(np.frombuffer(b"".join(packed), "<u8"), return_inverse=True)
    term_ends = np.append(0, np.fromiter(map(len, packed), np.int64).cumsum() // 8)
    return TermCounts(hashes, *tokens.invert(pieces, piece_ends, term_ends, terms, len(hashes)))


def count_terms_plainly(texts: Sequence[str]) -> TermCounts:
    packed = list(map(_hash_text, sharing_gil(texts, _TEXTS_PER_TURN)))
    lengths = np.fromiter(map(len, packed), np.uint32, len(packed)) // 8
    hashes = np.frombuffer(b"".join(packed), "<u8")
    order = hashes.argsort(kind="stable")
    hashes = hashes[order]
    docs = np.arange(len(packed), dtype=np.uint32).repeat(lengths)[order]
    is_edge = np.ones(len(hashes) + 1, np.bool_)
    is_edge[1:-1] = (hashes[1:] != hashes[:-1]) | (docs[1:] != docs[:-1])
    edges = is_edge.nonzero()[0]
    starts = edges[:-1]
    hashes = hashes[starts]
    is_edge = np.ones(len(hashes) + 1, np.bool_)
    is_edge[1:-1] = hashes[1:] != hashes[:-1]
    offsets, counts = is_edge.nonzero()[0], np.minimum(edges[1:] - starts, 255).astype(np.uint8)
    return TermCounts(hashes[offsets[:-1]], offsets, docs[starts], counts, lengths)


class _Remembered(dict[Text, Text]):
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


def _hash_piece(piece: bytes) -> bytes:
    """The packed term hashes of a piece of text that lies between ASCII spaces or punctuation."""
    # Letters and digits of ASCII are one word, and already folded.
    own = [_stem(piece.decode())] if piece.isalnum() else terms(piece.decode())
    return b"".join([_hash_term(term.encode()) for term in own])


def _hash_term(term: bytes) -> bytes:
    return blake2b(term, digest_size=8).digest()


_ASCII_FOLD = bytes(b if b > 127 or chr(b).isalnum() or chr(b) == "'" else 32 for b in range(256)).lower()


def _hash_text(text: str) -> bytes:
    if _ahead and (known := _ahead.get(text)) is not None:
        return known.packed
    folded = text.encode(errors="replace").translate(_ASCII_FOLD)
    if len(folded) <= _STRETCH_BYTES:
        return _hash_folded(folded)
    return b"".join(map(_hash_folded, sharing_gil(_stretches(folded), 1)))


def _hash_folded(folded: bytes) -> bytes:
    return b"".join(map(_piece_hashes.__getitem__, folded.split()))


def _stretches(folded: bytes) -> Iterator[bytes]:
    start = 0
    while (end := folded.find(b" ", start + _STRETCH_BYTES)) >= 0:
        yield folded[start:end]
        start = end
    yield folded[start:]


def _runs(text: str) -> Iterable[tuple[list[str], bool]]:
    """Unstemmed words and False, or the characters of a run of unspaced script and True."""
    if not text.isascii():
        return _runs_in_any_script(text)
    if "'" not in text:
        return [(text.encode().translate(_ASCII_FOLD).decode().split(), False)]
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


def _stem(word: str) -> str:
    if not (word.isascii() and word.isalpha()):
        return word
    # A stemmer keeps its state between calls, so each thread has its own.
    if not hasattr(_thread, "stemmer"):
        _thread.stemmer = Stemmer.Stemmer("english", 0)
    stem: str = _thread.stemmer.stemWord(PLAIN_FORMS.get(word, word))
    return stem


_piece_hashes = _Remembered(_hash_piece, _CACHED_PIECES)
_stems, _term_hashes = _Remembered(_stem, _CACHED_WORDS), _Remembered(_hash_term, _CACHED_WORDS)
