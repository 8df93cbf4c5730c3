"""Turns the text of a question into what each lane searches for."""

import re
from typing import NamedTuple

from worlddb.index.project import unit_rows
from worlddb.index.tags import Tag
from worlddb.read.lanes import Scores
from worlddb.read.selection import Eligible, Reading
from worlddb.requests import Vectors
from worlddb.text.words import query_terms, terms
from worlddb_ledger.errors import InvalidInput

LANES = ("words", "vectors")

_WORD = re.compile(r"\w+(?:['’]s\b)?")


class Question(NamedTuple):
    terms: list[str]
    # Those of the terms that name a speaker in the scope.
    names: set[str]
    vector: Scores | None


def check_lanes(lanes: tuple[str, ...] | None) -> tuple[str, ...]:
    if lanes is not None and (not lanes or set(lanes) - set(LANES)):
        raise InvalidInput(f"lanes is {list(lanes)}. Choose one or more of {', '.join(LANES)}.")
    return lanes or LANES


def read_questions(
    reading: Reading, eligible: Eligible, texts: list[str] | None, vectors: Vectors | None, lanes: tuple[str, ...]
) -> list[Question]:
    """A vector that the caller gives stands in for the text's own."""
    if vectors is not None:
        vectors = unit_rows(vectors)
    if texts is None:
        return [Question([], set(), vector) for vector in (() if vectors is None else vectors)]
    wanted = [query_terms(text) for text in texts]
    names = [{term for term in each if _names_speaker(reading, eligible, term)} for each in wanted]
    if vectors is None and "vectors" in lanes and reading.store.embedding.has_model:
        vectors = reading.store.embedding.queries(list(map(_without_names, texts, names)))
    return [
        Question(
            wanted[i] if "words" in lanes else [],
            names[i],
            vectors[i] if vectors is not None and "vectors" in lanes else None,
        )
        for i in range(len(texts))
    ]


def _names_speaker(reading: Reading, eligible: Eligible, term: str) -> bool:
    return reading.view.tagged(Tag.SPEAKER_TERM.named(term)).intersect(eligible.bitmap)


def _without_names(text: str, names: set[str]) -> str:
    """People seldom say their own name, so it would draw the search to the turns that address them instead."""
    if not names:
        return text
    rest = _WORD.sub(lambda word: "" if names.issuperset(terms(word[0])) else word[0], text)
    return " ".join(rest.split()) if _WORD.search(rest) else text
