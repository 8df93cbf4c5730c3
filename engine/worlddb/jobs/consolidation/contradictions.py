"""Finds facts about one subject that cannot both hold, though no one timeline sets them against each other."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import combinations

from pyroaring import BitMap

from worlddb.jobs.consolidation.run import Run
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.clashes import TRUTHS, Claim, clash, meaning_of
from worlddb.read.facts.identities import Identity, identity_of
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.write.graph.programs import link
from worlddb.write.writer import Writer
from worlddb_ledger import Draft, FactEntry, Link, Place, sharing_gil, slices

_VALUES_MAX = 64
_PAIRS_PER_COMMIT = 256


def sweep(run: Run, world: Place, facts: BitMap) -> None:
    """Looks at the subjects of these facts. It stays in their own world, since the others may be other tenants'."""
    if not facts:
        return
    authority, ledger = Authority(Reading(run.store.snapshot(), Filter(world.path))), run.store.ledger
    timelines, of_truths = BitMap(), BitMap()
    for stored in sharing_gil(ledger.each_node(facts)):
        if isinstance(stored.entry, FactEntry) and stored.body is not None:
            (of_truths if stored.value_key in TRUTHS else timelines).add(stored.entry.timeline)
    subjects = BitMap(stored.entry.about or 0 for stored in sharing_gil(ledger.each_node(timelines | of_truths)))
    identities = dict.fromkeys(identity_of(authority.reading, subject) for subject in sharing_gil(subjects))
    pairs = [pair for each in sharing_gil(identities, 4) for pair in _pairs(authority, world, each, of_truths)]
    for some in slices(pairs, _PAIRS_PER_COMMIT):
        run.count("contradictions", run.commit(partial(_link, run, world, some)))


def _pairs(authority: Authority, world: Place, subject: Identity, of_truths: BitMap) -> Iterator[tuple[int, int]]:
    parts, groups = list(authority.timeline_parts(subject)), defaultdict[str, dict[str, int]](dict)
    for part, stored in zip(parts, authority.reading.snapshot.ledger.nodes(parts), strict=True):
        if stored.body is not None and stored.entry.home == world.number:
            predicate = stored.content().text
            groups[meaning_of(predicate)[0]][predicate] = part
    for spellings in groups.values():
        if len(spellings) > 1 or of_truths.intersect(BitMap(spellings.values())):
            held = [each for name, part in spellings.items() for each in _holding(authority, world, name, part)]
            for (one, a), (other, b) in combinations(held, 2):
                # A single-valued timeline has its own conflicts already.
                if not (a.predicate == b.predicate and a.is_single) and clash(a, b):
                    yield max(one, other), min(one, other)


def _holding(authority: Authority, world: Place, predicate: str, part: int) -> Iterator[tuple[int, Claim]]:
    timeline, ledger = authority.timeline_with(part), authority.reading.snapshot.ledger
    for period in authority.holding(timeline)[-_VALUES_MAX:]:
        for fact in [each for each in authority.facts_of([period]) if ledger.node(each).entry.home == world.number][:1]:
            yield fact, Claim(0, predicate, timeline.single, period.value)


def _link(run: Run, world: Place, pairs: list[tuple[int, int]], draft: Draft) -> int:
    """An edge that was unlinked is somebody's decision, and stands."""
    writer, linked = Writer(run.store, draft, world.path), 0
    for pair in pairs:
        is_new = all(writer.graph.state(a, Link.CONTRADICTS, b) is None for a, b in (pair, pair[::-1]))
        if is_new and all(stored.body is not None for stored in draft.nodes(pair)):
            linked += link(writer, pair[0], Link.CONTRADICTS, pair[1])
    return linked
