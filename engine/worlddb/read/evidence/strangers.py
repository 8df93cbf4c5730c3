"""Finds the names in a question that rule an answer out: those that the world, or its user, has never said."""

import re

import numpy as np

from worlddb.index.arrays import Ordinals
from worlddb.index.tags import Tag
from worlddb.read.rank.candidates import Pool
from worlddb.text.words import query_language, terms
from worlddb_kernels.turns import Voice
from worlddb_ledger import Kind

_SUBJECT = re.compile(r"\b(?i:does|did|has|can|will|would) ([A-Z][a-z]+)\b|(?<=\w )([A-Z][a-z]+)['’]s\b")
# Within a sentence, a run of words that have capitals. A place is left out, since a trip to Japan may be told as Osaka.
_NAME = re.compile(r"(?:\b([Ii]n|[Tt]o|[Aa]round|[Vv]isit\w*)(?: the)? |(?<=[\w,] ))['\"‘“]?((?:[a-z]?[A-Z][\w-]+ ?)+)")
# What the assistant said, or advice, may well be about something that the user has not named.
_NOT_OF_THE_USER = re.compile(r"\b(?:you|your|we|our|us|should|can|could|would|recommend\w*|suggest\w*|advice|tips)\b")
# In any other question than these, the name may be the user's own, which people seldom say.
_OF_OTHERS = re.compile(r"\b(?:I|[Mm]y|[A-Z]\w+ or [A-Z]\w+)\b")
_CALENDAR = frozenset(
    terms(
        """january february march april may june july august september october november december monday tuesday
        wednesday thursday friday saturday sunday"""
    )
)
_USER, _ASSISTANT = int(Voice.USER), int(Voice.ASSISTANT)


def is_about_a_stranger(pool: Pool, best: Ordinals) -> bool:
    """Whether the question's subject is a name that this world has never heard, and the best turn is someone's own."""
    question = pool.question
    if question.speakers or any(named.identities for named in question.named):
        return False
    facts = pool.reading.view.tagged(Tag.KIND.of(Kind.FACT))
    if not pool.layout.traits["speaker"][pool.layout.nodes.searchsorted(best[0])] and int(best[0]) not in facts:
        return False
    unheard = {term for term, count in zip(question.terms, pool.frequencies.tolist(), strict=True) if not count}
    subjects = [terms(found[1] or found[2]) for found in _SUBJECT.finditer(question.text)]
    return bool(subjects) and all(unheard.issuperset(own) for own in subjects)


def unsaid_by_user(pool: Pool) -> set[str]:
    """In a chat with an assistant, the terms of the names that nobody but the assistant has said, if anyone."""
    question, voice = pool.question, pool.layout.traits["voice"]
    if not question.named or not _OF_OTHERS.search(question.text) or not (voice == _USER).any():
        return set()
    if _NOT_OF_THE_USER.search(question.text.lower()):
        return set()
    # German gives every noun a capital, and a title every word.
    if query_language(question.text) != "english" or not any(map(str.islower, question.text.split()[1:])):
        return set()
    by_assistant = np.count_nonzero(pool.counts[:, voice == _ASSISTANT], axis=1)
    unsaid = {term for term, is_so in zip(question.terms, by_assistant == pool.frequencies, strict=True) if is_so}
    unsaid -= {term for named in question.named if named.identities for term in terms(named.key)}
    unsaid -= _CALENDAR | question.speakers.keys()
    names = [set(terms(name)).intersection(question.terms) for place, name in _NAME.findall(question.text) if not place]
    return {term for name in names if name <= unsaid for term in name}
