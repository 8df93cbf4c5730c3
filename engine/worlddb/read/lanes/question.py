"""Turns the text of a question into what each lane searches for."""

import re
from dataclasses import dataclass, field

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Ordinals
from worlddb.index.tags import Tag
from worlddb.index.vectors.space import Space
from worlddb.models.embedding import Embedding
from worlddb.models.spaces import check_vectors_fit
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question_names import Named, find_named, timelines_asked
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import Vectors
from worlddb.text.dates import DateRange
from worlddb.text.timing import Timing, read_timing
from worlddb.text.words import query_terms, terms
from worlddb_kernels import unit_rows
from worlddb_kernels.arrays import Floats
from worlddb_ledger import DAY_US, DEFAULT_SPACE, InvalidInput, Moment, Timeline, read_spaces

LANES = ("words", "vectors", "entities", "state", "dates")

_WORD = re.compile(r"\w+(['’]s\b)?")
# What a name of two words leaves.
_REPEATED = re.compile(r"\bI (?=(?:I|my)\b)")


@dataclass(slots=True)
class Question:
    """A lane that is not in use has nothing here."""

    space: Space
    text: str = ""
    terms: list[str] = field(default_factory=list)
    vector: Floats | None = None
    is_vector_given: bool = False
    named: list[Named] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)
    dates: list[DateRange] = field(default_factory=list)
    timing: Timing = field(default_factory=Timing)
    # The terms that name a speaker in the scope, each with that speaker's turns.
    speakers: dict[str, BitMap] = field(default_factory=dict)
    asked_at: int = 0
    # Whether more than one lane was asked for.
    is_fused: bool = False
    # Its nearest nodes, if a batch has found them: in which set, how many were sought, and they with their scores.
    found_ahead: tuple[Eligible, int, Ordinals, Floats] | None = None

    @property
    def is_in_text_space(self) -> bool:
        """Whether its vector is compared as the meanings of texts are."""
        return self.space.record.name == DEFAULT_SPACE and self.space.record.metric == "cosine"

    @property
    def has_topic(self) -> bool:
        """Whether it says what it asks about, and not only who and when."""
        return any(term not in self.speakers and term not in self.timing.idle for term in self.terms)

    @property
    def is_keywords(self) -> bool:
        """Whether it has none of the small words of a sentence."""
        return set(terms(self.text)) <= set(self.terms)


def check_lanes(lanes: tuple[str, ...] | None) -> tuple[str, ...]:
    if lanes is not None and (not lanes or set(lanes) - set(LANES)):
        raise InvalidInput(f"lanes is {list(lanes)}. Choose one or more of {', '.join(LANES)}.")
    return lanes or LANES


def space_asked(snapshot: Snapshot, name: str, vectors: Vectors | None) -> Space:
    """Raises unless there is such a space, and the vectors fit it."""
    embedding, space = snapshot.embedding, snapshot.view.spaces.by_name.get(name)
    if name == DEFAULT_SPACE:
        space = space or Space.empty(embedding.record.space)
    elif vectors is None:
        raise InvalidInput(f"The embedder makes no vectors for the space {name!r}. Give one, or leave space out.")
    elif space is None:
        if (record := read_spaces(snapshot.ledger).get(name)) is None:
            raise InvalidInput(f"There is no vector space {name!r}. Check its name, or call db.define_space first.")
        space = Space.empty(record)
    if vectors is not None:
        if name == DEFAULT_SPACE:
            embedding.check_dimensions(vectors.shape[1])
        check_vectors_fit(space.record, vectors, "vector" if len(vectors) == 1 else "vectors")
    return space


def read_questions(
    authority: Authority,
    eligible: Eligible,
    texts: list[str] | None,
    vectors: Vectors | None,
    lanes: tuple[str, ...] = LANES,
    asked_at: Moment | None = None,
    *,
    embed: bool = True,
    space_name: str = DEFAULT_SPACE,
) -> list[Question]:
    """A vector that the caller gives stands in for the text's own. Without `embed`, call `embed_questions` later."""
    reading = authority.reading
    space = space_asked(reading.snapshot, space_name, vectors)
    if vectors is not None and space.record.metric == "cosine":
        vectors = unit_rows(vectors)
    if texts is None:
        now_us = asked_at.us if asked_at else reading.time
        return [Question(space, vector=vector, asked_at=now_us) for vector in (() if vectors is None else vectors)]
    questions = [_read(authority, eligible, space, text, lanes, asked_at) for text in texts]
    if "vectors" in lanes and vectors is not None:
        for question, vector in zip(questions, vectors, strict=True):
            question.vector, question.is_vector_given = vector, True
    elif "vectors" in lanes and embed:
        embed_questions(reading.snapshot.embedding, questions)
    return questions


def embed_questions(embedding: Embedding, questions: list[Question]) -> None:
    """One call to the model, if there is one, for all that have no vector."""
    if embedding.has_model and (waiting := [each for each in questions if each.vector is None]):
        vectors = embedding.queries([without_names(set(each.speakers), each.text) for each in waiting])
        for question, vector in zip(waiting, vectors, strict=True):
            question.vector = vector


def _read(
    authority: Authority, eligible: Eligible, space: Space, text: str, lanes: tuple[str, ...], asked_at: Moment | None
) -> Question:
    reading, wanted = authority.reading, query_terms(text)
    question = Question(
        space,
        text,
        wanted if "words" in lanes else [],
        asked_at=asked_at.us if asked_at else reading.time,
        is_fused=len(lanes) > 1,
    )
    if lanes != ("words",):
        question.speakers = _speakers(reading, eligible, wanted)
    named = find_named(reading, text) if "entities" in lanes or "state" in lanes else []
    if "entities" in lanes:
        question.named = named
    if "state" in lanes and any(each.identities for each in named):
        question.timelines = timelines_asked(authority, named, text)
    if "dates" in lanes:
        question.timing, question.dates = _read_times(reading, eligible, text, asked_at)
    return question


def _read_times(
    reading: Reading, eligible: Eligible, text: str, asked_at: Moment | None
) -> tuple[Timing, list[DateRange]]:
    now = asked_at or Moment(reading.time)
    timing, dates = read_timing(text, now)
    if asked_at is None and timing.period and eligible.size:
        # The asker most likely keeps the clock of the latest memory, which is also the one that a pack shows.
        (latest,) = reading.snapshot.ledger.standing([eligible.bitmap.max()], reading.view.tip)
        if (at := latest.content().at) and at.offset_s:
            timing, dates = read_timing(text, now := Moment(now.us, at.offset_s))
    if timing.is_daily and timing.period:
        shift = _days_back(reading, eligible, *timing.period, now.us) * DAY_US
        timing = timing._replace(period=(timing.period[0] - shift, timing.period[1] - shift))
        dates = [each._replace(start_us=each.start_us - shift, end_us=each.end_us - shift) for each in dates]
    return timing, dates


def _days_back(reading: Reading, eligible: Eligible, start_us: int, end_us: int, now_us: int) -> int:
    """A time of day with no date means the last day on which the scope has anything at that time."""
    starts = reading.view.columns["starts"].take(eligible.nodes)
    starts = starts[(starts <= now_us) & ((starts - start_us) % DAY_US < end_us - start_us)]
    return -((int(starts.max()) - start_us) // DAY_US) if len(starts) else 0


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
