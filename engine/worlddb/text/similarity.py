"""Says how alike two names are, and which keys bring alike names together without comparing every pair."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from jellyfish import jaro_winkler_similarity, metaphone

FUZZY_MIN = 0.92
LOOSE_MIN = 0.85
# A long shared first name lifts the whole score, so each word must be close as well.
_WORD_MIN = 0.8
# Metaphone drops vowels: alone, it would join names that look nothing alike, and most short ones.
_PHONETIC_SPELLING_MIN = 0.7
_PHONETIC_SOUNDS_MIN = 3

# A word is what lies between spaces, digits and punctuation: `\w` would cut Indic and Thai words at their vowels.
_TOKEN = re.compile(r"(?:(?<!\S)-)?\d+|[^\s\d!-/:-@\[-`{-~\u2010-\u205e\u3001-\u3004\u3008-\u301f]+")
_ACCENT = re.compile("[\u0300-\u036f'’]")
_ROMAN = re.compile(r"m{0,3}(cm|cd|d?c{0,3})(xc|xl|l?x{0,3})(ix|iv|v?i{0,3})")
_COUNTING = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion",
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth "
    "fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth fortieth fiftieth sixtieth seventieth "
    "eightieth ninetieth hundredth thousandth millionth billionth",
)
_VALUES = (*range(20), *range(20, 101, 10), 10**3, 10**6, 10**9)
_NUMBER_WORDS = {word: str(value) for words in _COUNTING for word, value in zip(words.split(), _VALUES, strict=True)}


class Name(NamedTuple):
    """A name without case, accents or punctuation. A single letter is a word: it may be an initial or a label."""

    words: tuple[str, ...]
    numbers: tuple[str, ...]
    spelling: str
    sound: str

    @property
    def is_numbered(self) -> bool:
        return bool(self.numbers) or any(len(word) == 1 for word in self.words)


@lru_cache(maxsize=16_384)
def parse_name(text: str) -> Name:
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    tokens = _TOKEN.findall(unicodedata.normalize("NFC", plain))
    has_digits = any(token[-1].isdecimal() for token in tokens)
    words, numbers = [], []
    for token in tokens:
        # Beside digits, a letter or two are part of a code, as in AX-41.
        is_code = token[-1].isdecimal() or (has_digits and len(token) <= 2)
        if is_code or token in _NUMBER_WORDS or (len(token) > 1 and _ROMAN.fullmatch(token)):
            numbers.append(_NUMBER_WORDS.get(token, token))
        else:
            words.append(token)
            if not token.isascii():
                numbers += filter(str.isnumeric, token)
    spelling = " ".join(_NUMBER_WORDS.get(token, token) for token in tokens)
    return Name(tuple(words), tuple(numbers), spelling, " ".join(metaphone(word) or word for word in words))


def differ_in_number(first: Name, second: Name) -> bool:
    """A single letter counts as a number, unless it is the initial of a word that only the other name has."""
    if first.numbers != second.numbers:
        return True
    letters = [[word for word in name.words if len(word) == 1] for name in (first, second)]
    if len(letters[0]) == len(letters[1]):
        return letters[0] != letters[1]
    return not (_letters_are_initials(first, second) and _letters_are_initials(second, first))


def spelling_score(first: Name, second: Name) -> float:
    return jaro_winkler_similarity(first.spelling, second.spelling)


def fuzzy_score(first: Name, second: Name) -> float | None:
    if not (first.spelling and second.spelling):
        return None
    score = spelling_score(first, second)
    if score >= FUZZY_MIN and _words_are_close(first, second):
        return score
    is_rewritten = sorted(first.words) == sorted(second.words) or "".join(first.words) == "".join(second.words)
    return max(score, FUZZY_MIN) if is_rewritten or _match_by_initials(first, second) else None


def phonetic_score(first: Name, second: Name) -> float | None:
    if first.sound != second.sound or len(first.sound) < _PHONETIC_SOUNDS_MIN:
        return None
    score = spelling_score(first, second)
    return score if score >= _PHONETIC_SPELLING_MIN else None


def loose_score(first: Name, second: Name) -> float | None:
    """For names that something else already connects: also a part of a name, or its words cut short."""
    score = spelling_score(first, second)
    fewer, more = sorted((first.words, second.words), key=len)
    is_part = any(len(word) > 2 for word in fewer) and set(fewer) <= set(more)
    is_cut = bool(fewer) and len(fewer) == len(more) and all(map(_one_begins_the_other, fewer, more))
    if is_part or is_cut or (score >= LOOSE_MIN and _words_are_close(first, second, _PHONETIC_SPELLING_MIN)):
        return score
    return fuzzy_score(first, second) or phonetic_score(first, second)


class Keys(NamedTuple):
    """A name is stored under `filed`. Its likely matches are under `sought`, and its remoter ones under `wider`."""

    filed: list[str]
    sought: list[str]
    wider: list[str]


def blocking_keys(name: Name) -> Keys:
    """Each key is narrow, so that its block stays small in a large world. All hold the name's numbers."""
    words = name.words
    if len(words) > 2:
        words = (words[0], *(word for word in words[1:-1] if len(word) > 1), words[-1])
    # The sorted letters survive swapped letters, swapped words and moved spaces.
    both = ["letters " + "".join(sorted("".join(words))), "sound " + name.sound]
    filed, sought = [], []
    if len(words) == 1:
        both += ["head " + words[0][:4], "tail " + words[0][-4:]]
    elif words:
        first, last = words[0], words[-1]
        for place in sorted({0, 1, len(words) - 2, len(words) - 1}):
            both.append("cut " + " ".join((*words[:place], words[place][:2], *words[place + 1 :])))
        # Full names look only among shortened ones, and so never wade through each other.
        for word, short in ((first, f"{first[0]} {last}"), (last, f"{first} {last[0]}")):
            filed.append(("short " if len(word) == 1 else "full ") + short)
            sought.append(("full " if len(word) == 1 else "short ") + short)
    wider = ["word " + word for word in dict.fromkeys(words[:1] + words[-1:])]
    numbers = " ".join(name.numbers) + "/"
    return Keys(*([numbers + key for key in keys] for keys in (both + filed + wider, both + sought, wider)))


def _letters_are_initials(name: Name, other: Name) -> bool:
    spare = [word for word in other.words if len(word) == 1 or word not in name.words]
    for place, word in enumerate(name.words):
        if len(word) == 1 and not any(each[0] == word for each in spare):
            # A middle initial may be left out.
            is_middle = 0 < place < len(name.words) - 1
            if not is_middle or any(len(each) == 1 for each in spare):
                return False
    return True


def _words_are_close(first: Name, second: Name, least: float = _WORD_MIN) -> bool:
    if len(first.words) != len(second.words):
        return True
    return all(a == b or jaro_winkler_similarity(a, b) >= least for a, b in zip(first.words, second.words, strict=True))


def _match_by_initials(first: Name, second: Name) -> bool:
    fewer, more = sorted((first.words, second.words), key=len)
    if len(fewer) == 2 and all(len(word) == 1 for word in more[1:-1]):
        more = (more[0], more[-1])
    pairs = list(zip(fewer, more, strict=False))
    return (
        len(fewer) == len(more)
        and any(a == b and len(a) > 1 for a, b in pairs)
        and all(a in (b, b[0]) or b == a[0] for a, b in pairs)
    )


def _one_begins_the_other(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)
