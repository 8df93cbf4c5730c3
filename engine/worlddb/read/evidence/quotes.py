"""Chooses the part of a long text to show."""

import numpy as np

from worlddb.index.arrays import Array
from worlddb.read.lanes.question import Question
from worlddb.read.select.selection import Reading
from worlddb.text.passages import PASSAGE_BYTES, find_sentence, last_sentence, split_passages
from worlddb.text.term_counts import count_terms, term_hashes
from worlddb_kernels import unit_rows
from worlddb_ledger import read_attachments

# What holding every word of the question is worth, as a cosine.
_WORDS_WEIGHT = 0.5


def best_passage(reading: Reading, question: Question, node: int, text: str) -> str:
    """The passages that have the question word for word, or else the one with most of its words and meaning."""
    if len(text) <= PASSAGE_BYTES and len(text.encode()) <= PASSAGE_BYTES:
        return text
    spans, vectors = _passages(reading, node, text)
    if len(spans) == 1:
        return text
    if said := find_sentence(text, question.text):
        around = [(start, end) for start, end in spans if start < said[1] and said[0] < end]
        return text[around[0][0] : around[-1][1]].strip()
    found = count_terms([text[start:end] for start, end in spans])
    held = found.docs[np.isin(found.hashes, term_hashes(question.terms)).repeat(np.diff(found.offsets))]
    scores = _WORDS_WEIGHT * np.bincount(held, minlength=len(spans)) / max(len(question.terms), 1)
    if question.vector is not None and vectors is not None and question.is_in_text_space:
        scores += unit_rows(vectors) @ question.vector
    start, end = spans[int(scores.argmax())]
    return text[start:end].strip()


def closing_words(text: str, limit_characters: int = 240) -> str:
    """The last sentence, which is where a turn asks what the next one answers."""
    return last_sentence(text.rstrip()[-limit_characters:])


def _passages(reading: Reading, node: int, text: str) -> tuple[list[tuple[int, int]], Array | None]:
    """As they were embedded, with their vectors, where they were."""
    space = reading.view.spaces.default
    if space is not None and space.spans.row(node)[1] > 1:
        (found,) = read_attachments(reading.snapshot.ledger, space.record, [node])
        if found is not None:
            return list(map(tuple, found.passages.tolist())), found.vectors
    return split_passages(text), None
