"""Turns the text of a question into what each lane searches for."""

import re
from dataclasses import dataclass, field

from worlddb.index.project import unit_rows
from worlddb.index.tags import Tag
from worlddb.read.authority import Authority
from worlddb.read.lanes import Scores
from worlddb.read.named import Named, find_named, timelines_asked
from worlddb.read.selection import Eligible, Reading
from worlddb.requests import Vectors
from worlddb.text.dates import DateRange, date_ranges
from worlddb.text.words import query_terms, terms
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.moments import Moment
from worlddb_ledger.timelines import Timeline

LANES = ("words", "vectors", "entities", "state", "dates")

_WORD = re.compile(r"\w+(?:['’]s\b)?")


@dataclass(slots=True)
class Question:
    """A lane that is not in use has nothing here."""

    text: str = ""
    terms: list[str] = field(default_factory=list)
    vector: Scores | None = None
    named: list[Named] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)
    dates: list[DateRange] = field(default_factory=list)
    # The terms that name a speaker in the scope.
    speakers: set[str] = field(default_factory=set)


def check_lanes(lanes: tuple[str, ...] | None) -> tuple[str, ...]:
    if lanes is not None and (not lanes or set(lanes) - set(LANES)):
        raise InvalidInput(f"lanes is {list(lanes)}. Choose one or more of {', '.join(LANES)}.")
    return lanes or LANES


def read_questions(
    authority: Authority,
    eligible: Eligible,
    texts: list[str] | None,
    vectors: Vectors | None,
    lanes: tuple[str, ...] = LANES,
    asked_at: Moment | None = None,
) -> list[Question]:
    """A vector that the caller gives stands in for the text's own."""
    reading = authority.reading
    embedding = reading.store.embedding_of(reading.view)
    if vectors is not None:
        embedding.check_dimensions(vectors.shape[1])
    if texts is None:
        return [Question(vector=vector) for vector in (() if vectors is None else unit_rows(vectors))]
    questions = [_read(authority, eligible, text, lanes, asked_at or Moment(reading.time)) for text in texts]
    if "vectors" in lanes and (vectors is not None or embedding.has_model):
        if vectors is None:
            vectors = embedding.queries([_without(each.speakers, each.text) for each in questions])
        for question, vector in zip(questions, unit_rows(vectors), strict=True):
            question.vector = vector
    return questions


def _read(authority: Authority, eligible: Eligible, text: str, lanes: tuple[str, ...], asked_at: Moment) -> Question:
    reading, wanted = authority.reading, query_terms(text)
    question = Question(text, wanted if "words" in lanes else [])
    if lanes != ("words",):
        question.speakers = _speakers(reading, eligible, wanted)
    named = find_named(reading, text) if "entities" in lanes or "state" in lanes else []
    if "entities" in lanes:
        question.named = named
    if "state" in lanes and any(each.identities for each in named):
        question.timelines = timelines_asked(authority, named, text)
    if "dates" in lanes:
        question.dates = date_ranges(text, asked_at)
    return question


def _speakers(reading: Reading, eligible: Eligible, wanted: list[str]) -> set[str]:
    tags = {Tag.SPEAKER_TERM.named(term): term for term in wanted}
    used = reading.view.tags_in_use(list(tags))
    return {tags[tag] for tag in used if reading.view.tagged(tag).intersect(eligible.bitmap)}


def _without(speakers: set[str], text: str) -> str:
    """People seldom say their own name, so it would draw the search to the turns that address them instead."""
    if not speakers:
        return text
    rest = _WORD.sub(lambda word: "" if speakers.issuperset(terms(word[0])) else word[0], text)
    return " ".join(rest.split()) if _WORD.search(rest) else text
