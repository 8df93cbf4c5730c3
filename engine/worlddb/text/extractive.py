"""The default summariser: picks the sentences that tell the most, with no model."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from worlddb.text.passages import split_passages, split_sentences
from worlddb.text.stop_words import STOP_WORDS
from worlddb.text.term_counts import distinct_terms
from worlddb_ledger import LIGHT, sharing_gil, yield_gil

LEAST_CHARACTERS, MOST_CHARACTERS = 300, 1200

_SHARE_KEPT = 1 / 4
_SENTENCE_BYTES = 320
# A long text's later sentences seldom beat its first ones, and cost as much to weigh.
_SENTENCES_A_TEXT = 12
# An assistant mostly restates what it was told.
_ASSISTANT, _QUESTION, _OWN_LIFE, _PARTICULAR = 0.3, 0.4, 1.6, 1.3
# What a word, and a text, are still worth once the summary has them.
_WORD_AGAIN, _TEXT_AGAIN = 0.2, 0.6

_FIRST_PERSON = re.compile(r"\b(?:i|my|me|we|our)\b", re.IGNORECASE)
_NUMBER_OR_NAME = re.compile(r"\d|(?<=[a-z,] )[A-Z][a-z]")
_COMMON = frozenset(distinct_terms(" ".join(STOP_WORDS)))


class Said(NamedTuple):
    text: str
    who: str | None = None
    is_assistant: bool = False


class _Sentence(NamedTuple):
    source: int
    line: str
    words: list[int]
    worth: float


def summarize(sources: Sequence[Said]) -> str:
    """Return whole sentences in their order, a line each, after who said them. The same input gives the same text."""
    sentences = [sentence for place, said in enumerate(sharing_gil(sources, 1)) for sentence in _sentences(place, said)]
    spread = Counter(chain.from_iterable(sentence.words for sentence in sharing_gil(sentences, LIGHT)))
    # A word that recurs is a topic, but one that is everywhere tells nothing apart.
    weights = {
        word: math.log1p(len(sentences) / count) * min(count, 2) ** 0.5
        for word, count in sharing_gil(spread.items(), 4 * LIGHT)
    }
    room = min(max(int(_SHARE_KEPT * sum(len(said.text) for said in sources)), LEAST_CHARACTERS), MOST_CHARACTERS)
    quoted, chosen = Counter[int](), list[int]()

    def gain(sentence: _Sentence) -> float:
        told = sum(map(weights.__getitem__, sentence.words)) / (len(sentence.line) + 60)
        return told * sentence.worth * _TEXT_AGAIN ** quoted[sentence.source]

    # Gains only fall, so one that still leads once it is worked out afresh is the best.
    waiting = sorted((-gain(sentence), place) for place, sentence in enumerate(sharing_gil(sentences, LIGHT)))
    while waiting and room > 0:
        _, place = heapq.heappop(waiting)
        sentence = sentences[place]
        if chosen and len(sentence.line) > room:
            continue
        if waiting and (fresh := (-gain(sentence), place)) > waiting[0]:
            heapq.heappush(waiting, fresh)
        elif all(sentence.line != sentences[other].line for other in chosen):
            yield_gil()
            chosen.append(place)
            room -= len(sentence.line) + 1
            quoted[sentence.source] += 1
            weights.update((word, weights[word] * _WORD_AGAIN) for word in sentence.words)
    return "\n".join(sentences[place].line for place in sorted(chosen))


def _sentences(place: int, said: Said) -> list[_Sentence]:
    found: list[_Sentence] = []
    for start, end in split_sentences(said.text):
        whole = said.text[start:end].strip()
        text = whole[: split_passages(whole, _SENTENCE_BYTES)[0][1]].strip()
        if text:
            worth = _ASSISTANT if said.is_assistant else _OWN_LIFE if _FIRST_PERSON.search(text) else 1.0
            worth *= (_QUESTION if text[-1] in "?？؟" else 1) * (_PARTICULAR if _NUMBER_OR_NAME.search(text) else 1)
            words = [word for word in distinct_terms(text) if word not in _COMMON]
            found.append(_Sentence(place, f"{said.who[:80]}: {text}" if said.who else text, words, worth))
        if len(found) == (_SENTENCES_A_TEXT // 4 if said.is_assistant else _SENTENCES_A_TEXT):
            break
    return found
