"""Turns the text of a question into what each lane searches for."""

import re
from dataclasses import dataclass, field

from pyroaring import BitMap

from worlddb.index.project import unit_rows
from worlddb.index.tags import Tag
from worlddb.models.embedding import Embedding
from worlddb.read.authority import Authority
from worlddb.read.named import Named, find_named, timelines_asked
from worlddb.read.selection import Eligible, Reading
from worlddb.read.vector_lane import Scores
from worlddb.requests import Vectors
from worlddb.text.dates import DateRange, date_ranges
from worlddb.text.words import query_terms, terms
from worlddb_ledger.errors import InvalidInput
from worlddb_ledger.moments import Moment
from worlddb_ledger.timelines import Timeline

LANES = ("words", "vectors", "entities", "state", "dates")

_WORD = re.compile(r"\w+(['’]s\b)?")
# What a name of two words leaves.
_REPEATED = re.compile(r"\bI (?=(?:I|my)\b)")


@dataclass(slots=True)
class Question:
    """A lane that is not in use has nothing here."""

    text: str = ""
    terms: list[str] = field(default_factory=list)
    vector: Scores | None = None
    named: list[Named] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)
    dates: list[DateRange] = field(default_factory=list)
    # The terms that name a speaker in the scope, each with that speaker's turns.
    speakers: dict[str, BitMap] = field(default_factory=dict)
    asked_at: int = 0
    # Whether more than one lane was asked for.
    is_fused: bool = False

    @property
    def is_keywords(self) -> bool:
        """Whether it has none of the small words of a sentence."""
        return set(terms(self.text)) <= set(self.terms)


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
    *,
    embed: bool = True,
) -> list[Question]:
    """A vector that the caller gives stands in for the text's own. Without `embed`, call `embed_questions` later."""
    reading = authority.reading
    asked_at = asked_at or Moment(reading.time)
    embedding = reading.store.embedding_of(reading.view)
    if vectors is not None:
        embedding.check_dimensions(vectors.shape[1])
    if texts is None:
        return [
            Question(vector=vector, asked_at=asked_at.us) for vector in (() if vectors is None else unit_rows(vectors))
        ]
    questions = [_read(authority, eligible, text, lanes, asked_at) for text in texts]
    if "vectors" in lanes and vectors is not None:
        for question, vector in zip(questions, unit_rows(vectors), strict=True):
            question.vector = vector
    elif "vectors" in lanes and embed:
        embed_questions(embedding, questions)
    return questions


def embed_questions(embedding: Embedding, questions: list[Question]) -> None:
    """One call to the model, if there is one, for all that have no vector."""
    if embedding.has_model and (waiting := [each for each in questions if each.vector is None]):
        vectors = embedding.queries([without_names(set(each.speakers), each.text) for each in waiting])
        for question, vector in zip(waiting, vectors, strict=True):
            question.vector = vector


def _read(authority: Authority, eligible: Eligible, text: str, lanes: tuple[str, ...], asked_at: Moment) -> Question:
    reading, wanted = authority.reading, query_terms(text)
    question = Question(text, wanted if "words" in lanes else [], asked_at=asked_at.us, is_fused=len(lanes) > 1)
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


def _speakers(reading: Reading, eligible: Eligible, wanted: list[str]) -> dict[str, BitMap]:
    tags = {Tag.SPEAKER_TERM.named(term): term for term in wanted}
    turns = {tags[tag]: reading.view.tagged(tag) for tag in reading.view.tags_in_use(list(tags))}
    return {term: theirs for term, theirs in turns.items() if theirs.intersect(eligible.bitmap)}


def without_names(names: set[str], text: str) -> str:
    """People say "I" of themselves. Their name would draw the search to the turns that address them instead."""
    if not names:
        return text

    def replace(word: re.Match[str]) -> str:
        own = terms(word[0])
        return word[0] if not own or not names.issuperset(own) else "my" if word[1] else "I"

    rest = _REPEATED.sub("", _WORD.sub(replace, text))
    return text if set(terms(text)) <= names else rest
