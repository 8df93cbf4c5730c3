"""Names the key terms of a question that the evidence does not mention, as the question spells them."""

import re
from collections.abc import Container, Iterable

import numpy as np
from pyroaring import BitMap

from worlddb.read.lanes.question_names import facts_about
from worlddb.read.rank.candidates import Pool
from worlddb.text.words import kind_of, terms

# These shape a question, and an answer seldom repeats them.
_FRAMING = frozenset(
    terms(
        """tell remind remember recall mention say said know think ask talk discuss describe explain summarize list give
        suggest recommend kind type sort way thing something anything someone anyone name call specific exact total
        long often old ago time date current currently now still previous previously recent recently usually
        like likely get make go take use happen up out over"""
    )
)
_WORD = re.compile(r"[^\s!-&(-/:-@\[-`{-~¡¿«»“”„、。，！？：；（）「」]+")
_POSSESSIVE = re.compile(r"['’]s$")
_SHOWN_MAX, _CHARACTERS_MAX = 8, 40


def timing_terms(pool: Pool) -> set[str]:
    """The words of a date that the dates lane found are answered by it, and those of an order by the order."""
    question = pool.question
    spans = [days.span for days in question.dates] if "dates" in pool.lanes else []
    idle = question.timing.idle if spans or question.timing.order else ()
    return {*idle, *(term for start, end in spans for term in terms(question.text[start:end]))}


def unmatched_by(pool: Pool, evidence: Iterable[int]) -> list[str]:
    nodes, question = sorted(evidence), pool.question
    counts = pool.reading.snapshot.kernels.count_terms(pool.postings, np.array(nodes, np.uint32))
    missing = {term for term, is_held in zip(question.terms, map(any, counts.tolist()), strict=True) if not is_held}
    if not missing:
        return []
    for named in question.named:
        # An alias shares no word with the name in the question.
        if named.identities and facts_about(pool.reading, named.identities).intersect(BitMap(nodes)):
            missing -= set(terms(named.key))
    return _key_terms(pool, missing)


def unheard_of(pool: Pool, unsaid: Iterable[str]) -> list[str]:
    """For a refusal, which has no evidence: those that no memory mentions, and the terms that are `unsaid`."""
    counts = zip(pool.question.terms, pool.frequencies.tolist(), strict=True)
    return _key_terms(pool, {term for term, count in counts if not count}.union(unsaid))


def _key_terms(pool: Pool, missing: set[str]) -> list[str]:
    question = pool.question
    if not (missing := missing - _FRAMING - question.speakers.keys()):
        return []
    missing -= timing_terms(pool)
    found, held = list[str](), set(question.terms) - missing
    for word in _WORD.findall(question.text):
        if not missing.isdisjoint(own := terms(word)):
            if "u" in map(kind_of, word):
                found += _unspaced_words(word, missing, held)
            else:
                found.append(_POSSESSIVE.sub("", word.strip("'‘’")))
            missing = missing.difference(own)
    return [word[:_CHARACTERS_MAX] for word in found[:_SHOWN_MAX]]


def _unspaced_words(text: str, missing: Container[str], held: Container[str]) -> list[str]:
    """Such a script is asked for by pairs of characters. A word is a run of those that only missing pairs have."""
    units = re.findall("[A-Za-z0-9]+|.", text)
    lacked, matched = set[int](), set[int]()
    for size in (1, 2):
        for start in range(len(units) - size + 1):
            for term in terms("".join(units[start : start + size]))[-1:]:
                if size == 1 or (len(term) > 1 and kind_of(term[0]) == "u"):
                    (lacked if term in missing else matched if term in held else set()).update(
                        range(start, start + size)
                    )
    return "".join(unit if place in lacked - matched else " " for place, unit in enumerate(units)).split()
