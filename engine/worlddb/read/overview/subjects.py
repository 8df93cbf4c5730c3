"""Finds whom an overview is about: their facts, and what they said or what was said of them."""

from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.holding import facts_of_subject
from worlddb.read.facts.identities import Identity, identities_named, names_of
from worlddb.read.facts.timeline_reads import subjects_named
from worlddb.read.lanes.question_names import facts_about
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.results import Entity
from worlddb.text.names import name_key
from worlddb.text.words import terms
from worlddb_kernels.turns import Voice

# What these say is not the word of a person, or an assistant's guesses would come back to it as a profile.
_MACHINES = ("assistant", "tool", "system", "developer")

_STATEMENTS = Slot[Eligible]()


class Subject(NamedTuple):
    # Their own facts, and then the others that bear on them.
    facts: tuple[BitMap, BitMap]
    statements: Eligible


def find_subject(authority: Authority, who: str | Entity | None, *, if_present: bool = False) -> Subject | None:
    """With no name it is the world's user or, if it has none, everyone.

    None if the name fits several entities or, with `if_present`, nobody who speaks here or has facts.
    """
    reading = authority.reading
    eligible = reading.eligible(entities=False).bitmap
    facts = eligible & authority.facts
    said = eligible - facts - _by_role(reading, *_MACHINES)
    turns = said & reading.view.tagged(Tag.TURN.of(0))
    if who is None:
        users = turns & _by_role(reading, "user")
        own = facts & BitMap().union(*(facts_of_subject(authority, each) for each in _as_entities(reading, users)))
        return Subject((own, facts - own), _kept(reading, who, said - (turns - users) if users else said))
    if len(identities := subjects_named(reading, who)) > 1:
        return None
    names = [name for identity in identities for entity in identity for name in names_of(reading, entity)]
    names += [who] if isinstance(who, str) else []
    own, spoken = facts & facts_of_subject(authority, identities[0] if identities else ()), _spoken(reading, names)
    if not (spoken := spoken & turns) and not own and if_present:
        return None
    mentioning = _mentioning(reading, names, said - spoken, spoken)
    others = (facts & facts_about(reading, identities)) - own
    return Subject((own, others), _kept(reading, who, spoken | mentioning))


def _by_role(reading: Reading, *roles: str) -> BitMap:
    """A tool that has no argument for a role gives it as the speaker."""
    tags = [tag.named(role) for role in roles for tag in (Tag.ROLE, Tag.MENTION)]
    return BitMap().union(*map(reading.view.tagged, tags))


def _as_entities(reading: Reading, users: BitMap) -> list[Identity]:
    """An extractor calls a user by the speaker's name, or else "user"."""
    speaker = reading.snapshot.ledger.standing([users.max()], reading.view.tip)[0].content().speaker if users else None
    return identities_named(reading, speaker or "user")


def _spoken(reading: Reading, names: list[str]) -> BitMap:
    """ "Nia" finds the speaker "Nia Okafor" too, unless there is one who is called just that."""
    view, members = reading.view, reading.scope.members
    if exact := BitMap().union(*(view.tagged(Tag.MENTION.named(name_key(name))) & members for name in names)):
        return exact
    parts = [[view.tagged(Tag.SPEAKER_TERM.named(term)) for term in terms(name)] for name in names]
    found = BitMap().union(*(members.intersection(*own) for own in parts if own))
    speakers = np.unique(view.columns["traits"].take(to_ordinals(found))["speaker"])
    return found if len(speakers) == 1 else BitMap()


def _mentioning(reading: Reading, names: list[str], among: BitMap, spoken: BitMap) -> BitMap:
    """In a conversation that someone is part of, their name mostly addresses them: "Nia, I have a new job"."""
    nodes = to_ordinals(reading.mentioning([Tag.MENTION.named(name_key(name)) for name in names], among))
    traits = reading.view.columns["traits"]
    theirs = traits.take(nodes)
    is_addressed = np.isin(theirs["home"], traits.take(to_ordinals(spoken))["home"]) if len(nodes) else False
    return to_bitmap(nodes[~(is_addressed & (theirs["voice"] != int(Voice.NONE)))])


def _kept(reading: Reading, who: str | Entity | None, nodes: BitMap) -> Eligible:
    """The lanes keep what they derive from a set, for as long as they are given that set or its heir."""
    caches, key = reading.snapshot.caches, (reading.eligible(entities=False).lineage, who)
    earlier = caches.get(_STATEMENTS, key)
    kept = earlier.with_added(nodes - earlier.bitmap) if earlier and earlier.bitmap <= nodes else Eligible(nodes)
    caches.put(_STATEMENTS, key, kept, kept.weight_bytes(True))
    return kept
