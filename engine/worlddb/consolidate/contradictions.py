"""Finds facts about one subject that cannot both hold, though no one timeline sets them against each other."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.consolidate.run import Run
from worlddb.read.authority import Authority
from worlddb.read.identities import Identity, identity_of
from worlddb.read.selection import Reading
from worlddb.requests import Filter
from worlddb.write.programs import link
from worlddb.write.writer import Writer
from worlddb_ledger.courtesy import courteously
from worlddb_ledger.draft import Draft
from worlddb_ledger.entries import FactEntry, Link
from worlddb_ledger.values import Value
from worlddb_ledger.worlds import Place

_VALUES_MAX = 64
_PAIRS_A_COMMIT = 256
_WORD = re.compile(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])")
_NEGATION = re.compile(r"\b(?:(?:does|do) not|not|never|no longer|doesnt|dont) ")
_TRUTHS = {Value.of(True).key(), Value.of(False).key()}


class _Held(NamedTuple):
    fact: int
    predicate: str
    is_negated: bool
    is_single: bool
    value: object


def sweep(run: Run, world: Place, facts: BitMap) -> None:
    """Looks at the subjects of these facts. It stays in their own world, since the others may be other tenants'."""
    if not facts:
        return
    authority, ledger = Authority(Reading(run.store, Filter(world.path))), run.store.ledger
    timelines, of_truths = BitMap(), BitMap()
    for stored in courteously(ledger.each_node(facts)):
        if isinstance(stored.entry, FactEntry) and stored.body is not None:
            (of_truths if stored.value_key in _TRUTHS else timelines).add(stored.entry.timeline)
    subjects = BitMap(stored.entry.about or 0 for stored in courteously(ledger.each_node(timelines | of_truths)))
    identities = dict.fromkeys(identity_of(authority.reading, subject) for subject in courteously(subjects))
    pairs = [pair for each in courteously(identities, 4) for pair in _pairs(authority, world, each, of_truths)]
    for first in range(0, len(pairs), _PAIRS_A_COMMIT):
        run.count("contradictions", run.commit(partial(_link, run, world, pairs[first : first + _PAIRS_A_COMMIT])))


def meaning_of(predicate: str) -> tuple[str, bool]:
    """Return what `livesIn`, `lives_in` and `does_not_live_in` share, and whether it is negated. Tense is kept."""
    words, negations = _NEGATION.subn("", " ".join(_WORD.findall(predicate)).lower(), 1)
    verb, _, rest = words.partition(" ")
    return f"{verb.removesuffix('s') if len(verb) > 3 else verb} {rest}", bool(negations)


def _pairs(authority: Authority, world: Place, subject: Identity, of_truths: BitMap) -> Iterator[tuple[int, int]]:
    parts, groups = list(authority.timeline_parts(subject)), defaultdict[str, dict[str, int]](dict)
    for part, stored in zip(parts, authority.reading.store.ledger.nodes(parts), strict=True):
        if stored.body is not None and stored.entry.home == world.number:
            predicate = stored.content().text
            groups[meaning_of(predicate)[0]][predicate] = part
    for spellings in groups.values():
        if len(spellings) > 1 or of_truths.intersect(BitMap(spellings.values())):
            held = [each for name, part in spellings.items() for each in _holding(authority, world, name, part)]
            yield from ((max(a.fact, b.fact), min(a.fact, b.fact)) for a, b in combinations(held, 2) if _clash(a, b))


def _holding(authority: Authority, world: Place, predicate: str, part: int) -> Iterator[_Held]:
    timeline, ledger = authority.timeline_with(part), authority.reading.store.ledger
    for period in authority.holding(timeline)[-_VALUES_MAX:]:
        for fact in [each for each in authority.facts_of([period]) if ledger.node(each).entry.home == world.number][:1]:
            yield _Held(fact, predicate, meaning_of(predicate)[1], timeline.single, period.value)


def _clash(one: _Held, other: _Held) -> bool:
    if one.is_negated != other.is_negated:
        return one.value == other.value
    if one.predicate == other.predicate and one.is_single:
        # The timeline has that conflict already.
        return False
    is_exclusive = (one.is_single or other.is_single) and not one.is_negated
    return one.value != other.value and (is_exclusive or {one.value, other.value} == _TRUTHS)


def _link(run: Run, world: Place, pairs: list[tuple[int, int]], draft: Draft) -> int:
    """An edge that was unlinked is somebody's decision, and stands."""
    writer, linked = Writer(run.store, draft, world.path, {}), 0
    for pair in pairs:
        is_new = all(writer.graph.state(a, Link.CONTRADICTS, b) is None for a, b in (pair, pair[::-1]))
        if is_new and all(stored.body is not None for stored in draft.nodes(pair)):
            linked += link(writer, pair[0], Link.CONTRADICTS, pair[1])
    return linked
