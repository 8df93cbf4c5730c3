"""Chooses the part of a long text to show."""

import numpy as np

from worlddb.read.question import Question
from worlddb.read.selection import Reading
from worlddb.text.passages import split_passages, split_sentences
from worlddb.text.words import count_terms, term_hashes

# What holding every word of the question is worth, as a cosine.
_WORDS_WEIGHT = 0.5


def best_passage(reading: Reading, question: Question, node: int, text: str) -> str:
    """The passage that holds most of the question's words and meaning."""
    columns = reading.view.columns
    if len(text) <= 160 or len(spans := _passages(reading, node, text)) == 1:
        return text
    found = count_terms([text[start:end] for start, end in spans])
    held = found.docs[np.isin(found.hashes, term_hashes(question.terms)).repeat(np.diff(found.offsets))]
    scores = _WORDS_WEIGHT * np.bincount(held, minlength=len(spans)) / max(len(question.terms), 1)
    first, count = columns["spans"].take(np.array([node]))[0].tolist()
    if question.vector is not None and count == len(spans):
        scores += columns["vectors"].take(np.arange(first, first + count)) @ question.vector
    start, end = spans[int(scores.argmax())]
    return text[start:end].strip()


def closing_words(text: str, limit_characters: int = 240) -> str:
    """The last sentence, which is where a turn asks what the next one answers."""
    tail = text.rstrip()[-limit_characters:]
    return tail[max((start for start, _ in split_sentences(tail)), default=0) :].strip()


def _passages(reading: Reading, node: int, text: str) -> list[tuple[int, int]]:
    """As they were embedded, where they were."""
    first, count = reading.view.columns["spans"].take(np.array([node]))[0].tolist()
    if count < 2:
        return split_passages(text)
    return list(map(tuple, reading.view.columns["passages"].take(np.arange(first, first + count)).tolist()))
