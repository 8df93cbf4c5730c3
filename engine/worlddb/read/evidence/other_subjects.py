"""Finds the facts that are about somebody else than a question is: where Sam lives says nothing of where Marta does."""

import re

import numpy as np

from worlddb.index.arrays import Array
from worlddb.index.tags import Tag
from worlddb.read.facts.identities import Identity, identities_named, identity_of
from worlddb.read.lanes.question_names import facts_about
from worlddb.read.rank.candidates import Pool
from worlddb.read.select.selection import Reading
from worlddb.text.names import name_key
from worlddb.text.words import terms
from worlddb_ledger import FactEntry, Kind, entity_in

_SUBJECT = re.compile(r"\b(?:does|did|is|was|has) (\w+)", re.IGNORECASE)
_OWNER = re.compile(r"\b(\w+)['’]s\b")
_VALUES_MAX = 64


def facts_of_others(pool: Pool) -> Array:
    """Return a mask of the pool. It is empty unless an entity is the question's subject, or owns that."""
    reading, question, nodes = pool.reading, pool.question, pool.layout.nodes
    named = [each for each in question.named if each.identities and each.key.split()]
    if not named:
        return np.zeros(len(nodes), np.bool_)
    subjects, owners = ({*map(name_key, each.findall(question.text))} for each in (_SUBJECT, _OWNER))
    owning = [identity for each in named if each.key.split()[-1] in owners for identity in each.identities]
    if not owning and not any(each.key.split()[0] in subjects for each in named):
        return np.zeros(len(nodes), np.bool_)
    # "Nia's employer" is one of her facts' values.
    concerned = [identity for each in named for identity in each.identities] + _values_of(reading, owning)
    facts = (reading.view.tagged(Tag.KIND.of(Kind.FACT)) & pool.layout.bitmap) - facts_about(reading, concerned)
    names = {term for each in question.named for term in terms(each.key)}
    quotes_a_name = pool.counts[[term in names for term in question.terms]].any(axis=0)
    others: Array = pool.layout.mask(facts) & ~quotes_a_name
    return others


def _values_of(reading: Reading, subjects: list[Identity]) -> list[Identity]:
    """The entities that the latest facts about the subjects have as their value, or name in it."""
    found = []
    facts = reading.known_only(facts_about(reading, subjects) & reading.scope.members)
    for stored in reading.snapshot.ledger.each_node(facts[-_VALUES_MAX:]):
        if (entity := entity_in(stored.value_key)) is not None:
            found.append(identity_of(reading, entity))
        elif isinstance(stored.entry, FactEntry) and (value := stored.content().value) and isinstance(value[1], str):
            found += identities_named(reading, value[1])
    return found
