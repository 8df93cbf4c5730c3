"""Whether two facts cannot both hold, though no one timeline sets them against each other."""

import re
from collections.abc import Hashable
from typing import NamedTuple

from worlddb_ledger import Value

_WORD = re.compile(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])")
_NEGATION = re.compile(r"\b(?:(?:does|do) not|not|never|no longer|doesnt|dont) ")
TRUTHS = {Value.of(True).key(), Value.of(False).key()}


class Claim(NamedTuple):
    """What a fact says, under one read's merges and definitions."""

    subject: int
    predicate: str
    is_single: bool
    value: Hashable


def meaning_of(predicate: str) -> tuple[str, bool]:
    """Return what `livesIn`, `lives_in` and `does_not_live_in` share, and whether it is negated. Tense is kept."""
    words, negations = _NEGATION.subn("", " ".join(_WORD.findall(predicate)).lower(), 1)
    verb, _, rest = words.partition(" ")
    return f"{verb.removesuffix('s') if len(verb) > 3 else verb} {rest}", bool(negations)


def clash(one: Claim, other: Claim) -> bool:
    (meaning, is_negated), (other_meaning, other_is_negated) = meaning_of(one.predicate), meaning_of(other.predicate)
    if (one.subject, meaning) != (other.subject, other_meaning):
        return False
    if is_negated != other_is_negated:
        return one.value == other.value
    is_exclusive = (one.is_single or other.is_single) and not is_negated
    return one.value != other.value and (is_exclusive or {one.value, other.value} == TRUTHS)
