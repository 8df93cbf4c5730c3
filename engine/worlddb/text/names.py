"""Folds names, and finds them in messages and questions, by rules alone."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from worlddb.text.stop_words import STOP_WORDS
from worlddb.text.words import MAYBE_MARKS, fold, kind_of, trim_marks

# Raise this when any text would give other keys, mentions or dates, so that what was indexed is rebuilt.
EXTRACTION_VERSION = 1

_MENTIONS_MAX = 256
_SPANS_MAX = 2_000
_QUESTION_WORDS_MAX = 4_000
_NAME_WORDS_MAX = 8
_NAME_CHARACTERS_MAX = 12
_WORD_LENGTH_MAX = 64

_GREETINGS = """hi hello hey hiya dear bye goodbye thanks thank cheers congrats congratulations welcome sorry ok okay
    yes yeah yep yup nope nah oh ooh ah aw aww wow whoa woah yay hmm um ugh haha lol omg btw sure well good great nice
    cool awesome amazing glad happy morning afternoon evening night agreed"""
_OPENERS = """let lets maybe perhaps anyway however therefore instead otherwise meanwhile now today tonight yesterday
    tomorrow last next first second third one two three once still even only always never sometimes often again plus
    anything something nothing everything anyone someone everyone nobody most more few several like unless whenever
    whatever over under without up out got get gonna gotta keep take make see look looks sounds seems hope love tell
    try use check give go went think remember actually really finally recently lately totally definitely absolutely
    certainly exactly unfortunately luckily hopefully honestly additionally overall"""
_MONTHS_AND_DAYS = """january february march april may june july august september october november december monday
    tuesday wednesday thursday friday saturday sunday"""
_TITLES = "dr mr mrs ms prof st mt"
_CALENDAR = frozenset(_MONTHS_AND_DAYS.split())
_ORDINARY = STOP_WORDS | _CALENDAR | frozenset(f"{_GREETINGS} {_OPENERS}".split())
_NEVER_ALONE = STOP_WORDS.difference(["will"]) | frozenset(f"{_TITLES} ok".split())

# The patterns read a text's shape, because `re` has no class for capitals, marks or scripts. See `_Shapes`.
_MARK, _UNSPACED = "\x81", "\x82"
_LETTER = f"[A-Za-z0-9{_MARK}]"
_WORD = re.compile(
    rf"({_UNSPACED}{_MARK}*+)|([A-Za-z0-9]{_LETTER}*+(?:'[tT](?!{_LETTER}))?)(?:'(?i:s|d|m|ll|re|ve)(?!{_LETTER}))*+"
)
_CANDIDATE = re.compile(
    rf"""(?<!{_LETTER})(?:
        (?P<address>https?://[!-~]++)
        | (?P<handle>@{_LETTER}++(?:[_.-]{_LETTER}++)*+)
        | (?:[0-9]*+[A-Z]|[a-z][a-z{_MARK}]*+(?:[A-Z]|[-_]?[0-9])){_LETTER}*+
          (?:[-_]{_LETTER}++|'(?![SDM]\b|LL\b|RE\b|VE\b)[A-Zt]{_LETTER}*+)*+
    )""",
    re.VERBOSE,
)
_ONE_CAPITAL = re.compile("([A-Za-z]++)(?=[ ,.!?]|'[smd] )[^A-Z0-9@]*+(?:(?<= )I [^A-Z0-9@]*+)*+")
_NUMBER_AFTER = re.compile(rf" \#?[0-9]{{1,12}}+(?!{_LETTER}|[.,:/-][0-9]|%)")
_CLOCK_OR_SIZE = re.compile("[0-9]+(?:am|pm|st|nd|rd|th|[kmgt]b)")
_LINK = re.compile("'s | (?:&|of|of the|de|del|de la|da|di|du|van|van der|von|bin|al) ")
_BEFORE_DATE = re.compile(r"(?i:\b(?:in|on|of|last|next|this|every|since|until|by|early|mid|late)|\d|\d[a-z]{2})[ -]$")
_HYPHENATED = re.compile(rf"(?<!{_LETTER})[A-Z]{_LETTER}++")


class _Word(NamedTuple):
    start: int
    end: int
    key: str
    unspaced: bool


def fold_name(name: str) -> str:
    """Return the form in which two spellings are the same name: NFKC, case-folded, white space collapsed."""
    if name.isascii():
        return " ".join(name.lower().split())
    normal = unicodedata.normalize("NFKC", MAYBE_MARKS.sub(trim_marks, name))
    return " ".join(unicodedata.normalize("NFKC", normal.casefold()).split())


def name_key(name: str) -> str:
    """Return the looser form by which a name is found in text: no punctuation, possessives or Latin accents.

    A name with no letter or digit keeps its signs, so that only the empty name has an empty key.
    """
    if name.isascii() and name.isalnum():
        return name.lower()
    return _join(list(_words(name, _shape(name)))) or fold_name(name) or name


def mentions(text: str) -> set[str]:
    """Return the keys of the first 256 names in a message: capitalised runs and their words, codes and handles."""
    shape = _shape(text)
    if (plain := _ONE_CAPITAL.fullmatch(shape)) and plain[1].lower() in _ORDINARY:
        return set()
    found: set[str] = set()
    for key in _mentions(text, shape):
        found.add(key)
        if len(found) == _MENTIONS_MAX:
            break
    return found


def name_spans(question: str) -> list[tuple[int, int, str]]:
    """Return `(start, end, key)`, in order, for each run of words that could be a name, in any letter case.

    Of more than 2,000 runs the shortest are kept, so that the end of a long question is still read.
    """
    shape = _shape(question)
    words = list(islice(_words(question, shape), _QUESTION_WORDS_MAX))
    telling = [_could_name(shape, word) for word in words]
    runs = (
        words[first : first + length]
        for length in range(1, _NAME_WORDS_MAX + _NAME_CHARACTERS_MAX + 1)
        for first in range(len(words) - length + 1)
        if any(telling[first : first + length])
    )
    return sorted((run[0].start, run[-1].end, _join(run)) for run in islice(filter(_fits, runs), _SPANS_MAX))


def _fits(run: list[_Word]) -> bool:
    characters = sum([word.unspaced for word in run])
    return characters <= _NAME_CHARACTERS_MAX and len(run) - characters <= _NAME_WORDS_MAX


def _could_name(shape: str, word: _Word) -> bool:
    if word.key not in STOP_WORDS:
        return True
    if word.key == "i" or not shape[word.start].isupper():
        return False
    # "Will's" is a name wherever it stands.
    return not _starts_sentence(shape, word.start) or (word.key == "will" and shape.startswith("'s", word.end))


def _mentions(text: str, shape: str) -> Iterator[str]:
    """Yield keys, with repeats."""
    run: list[str] = []
    linked: list[str] = []  # The run before, and the "of" or "van" that leads from it to this one.
    opens_sentence = False
    end = 0
    for match in _CANDIDATE.finditer(shape):
        start, stop = match.span()
        kind = match.lastgroup
        if kind == "address" or stop - start > _WORD_LENGTH_MAX or start < end:
            continue
        key, is_no_name, own_keys = _read_word(text[start:stop])
        if kind == "handle":
            yield key
            continue
        if is_no_name:
            continue
        gap = shape[end:start] if run else ""
        joins = gap == " " or (gap in (".", ". ") and _is_abbreviation(run[-1]) and key not in _ORDINARY)
        first = not joins and (not start or _starts_sentence(shape, start))
        if key in _ORDINARY and (first or _is_date(shape, match, key)):
            continue
        if not joins or len(run) == _NAME_WORDS_MAX:
            # A run of one word has given its key already.
            if len(run) > 1 or linked:
                yield from _run_keys(run, linked, opens_sentence)
            is_linked = gap and _LINK.fullmatch(gap)
            linked = [*run, *gap.removeprefix("'s").replace("&", "").split()] if is_linked else []
            run, opens_sentence = [], first
        run.append(key)
        end = stop
        yield from own_keys
        if number := _NUMBER_AFTER.match(shape, end):
            run.append(name_key(text[end : number.end()]))
            yield from _run_keys(run, linked, opens_sentence)
            run.pop()
    if len(run) > 1 or linked:
        yield from _run_keys(run, linked, opens_sentence)


@lru_cache(maxsize=16_384)
def _read_word(written: str) -> tuple[str, bool, tuple[str, ...]]:
    """Return its key, whether it is never part of a name, and the keys that it gives by itself."""
    key = name_key(written)
    keys = [key] if _stands_alone(key) or (key in ("us", "it", "who") and written.isupper()) else []
    if " " in key and not any(map(str.isdigit, key)):
        parts = (name_key(written[part.start() : part.end()]) for part in _HYPHENATED.finditer(_shape(written)))
        keys += [part for part in parts if part not in _ORDINARY]
    return key, key == "i" or _CLOCK_OR_SIZE.fullmatch(key) is not None, tuple(keys)


def _run_keys(run: list[str], linked: list[str], opens_sentence: bool) -> Iterator[str]:
    if not any(map(_stands_alone, run)):
        return
    yield " ".join(run)
    if linked:
        yield " ".join(linked + run)
    # The first word may owe its capital to the sentence ("Met Orla Venn"), or be a title.
    if len(run) > 2 and (opens_sentence or not _stands_alone(run[0])) and any(map(_stands_alone, run[1:])):
        yield " ".join(run[1:])


def _stands_alone(key: str) -> bool:
    return len(key) > 1 and key not in _NEVER_ALONE and not key.isdigit()


def _is_abbreviation(key: str) -> bool:
    return len(key) == 1 or key in _TITLES.split()


def _is_date(shape: str, word: re.Match[str], key: str) -> bool:
    """Tell "in June" from "ask June"."""
    start, end = word.span()
    return key in _CALENDAR and (
        shape[end + 1 : end + 2].isdigit() or _BEFORE_DATE.search(shape, max(0, start - 6), start) is not None
    )


def _starts_sentence(shape: str, start: int) -> bool:
    before = shape[max(0, start - 8) : start].rstrip(" \t'*_(")
    return not before or not (before[-1].isalnum() or before[-1] in f",&/{_MARK}{_UNSPACED}")


def _words(text: str, shape: str) -> Iterator[_Word]:
    """Yield each word less its possessive, and each character of a script that has no spaces."""
    for match in _WORD.finditer(shape):
        unspaced = match.lastindex == 1
        start, end = match.span(1 if unspaced else 2)
        yield _Word(start, end, fold(text[start:end]).replace("'", ""), unspaced)


def _join(words: list[_Word]) -> str:
    """Join keys with spaces, but not between unspaced characters, where writers put them or not as they like."""
    parts = [word.key for word in words[:1]]
    for before, word in pairwise(words):
        parts.append(word.key if before.unspaced and word.unspaced else " " + word.key)
    return "".join(parts)


def _shape(text: str) -> str:
    return text if text.isascii() else text.translate(_shapes)


class _Shapes(dict[int, str]):
    """One character for each: ASCII as it is, X for a capital, x for another letter, 0 for a digit, and so on."""

    def __missing__(self, code: int) -> str:
        if len(self) >= 32_768:
            self.clear()
        shape = self[code] = chr(code) if code < 128 else self._classify(chr(code))
        return shape

    @staticmethod
    def _classify(character: str) -> str:
        folded = fold(character)[:1]
        # The later letters of a decomposed Korean syllable belong to its first, as marks do.
        if not folded or kind_of(folded) == "m" or "\u1160" <= folded <= "\u11ff":
            return _MARK
        if kind_of(folded) == "u":
            return _UNSPACED
        if kind_of(folded) == "w":
            return "0" if folded.isdigit() else "X" if character.isupper() or character.istitle() else "x"
        return "-" if folded == "\u2010" else folded if folded.isascii() else "."


_shapes = _Shapes()
