"""Leaves out of a question's search the restatements that a fact's one line already stands for."""

from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.arrays import to_bitmap
from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority, is_abridged
from worlddb.read.facts.repeats import facts_in
from worlddb.read.lanes.question import Question
from worlddb.read.rank.candidates import WHOLE_SCOPE_NODES
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb_ledger import BEGINNING, Kind

# What the lanes keep for a scope is lost for a smaller one, so it must be smaller by at least this share.
_WORTH_SHARE = 1 / 2
# A stored timeline with fewer facts is not looked at.
_LONG_FROM = 64


class _Alike(NamedTuple):
    """Among the first `size` nodes of a scope, those with one text and home."""

    size: int = 0
    nodes: BitMap = BitMap()
    # The start and the number of the last.
    latest: tuple[int, int] = BEGINNING, 0


_ALIKE = Slot[_Alike]()


def without_restatements(authority: Authority, eligible: Eligible, question: Question) -> Eligible:
    """Of a long period about a named subject, keep the first and latest facts, and the latest of each source's text.

    A question about time needs them all.
    """
    reading, timing = authority.reading, question.timing
    if eligible.size <= WHOLE_SCOPE_NODES or question.dates or timing.period or timing.order or timing.beside:
        return eligible
    subjects = (subject for named in question.named for subject in named.identities)
    facts = {
        part: reading.view.tagged(Tag.TIMELINE.of(part)) for each in subjects for part in authority.timeline_parts(each)
    }
    facts = {part: own for part, own in facts.items() if len(own) >= _LONG_FROM}
    about = BitMap().union(*facts.values()) & eligible.bitmap
    # Each may bring a source.
    if 2 * len(about) < _WORTH_SHARE * eligible.size:
        return eligible
    spare, kept, events = BitMap(), BitMap(), reading.view.tagged(Tag.KIND.of(Kind.EVENT))
    for timeline in map(authority.timeline_with, facts):
        for period in filter(is_abridged, authority.holding(timeline)):
            spare |= facts_in(period)
            kept.update(
                cited := authority.cited(period, lambda fact: fact in about and authority.support(fact).is_complete)
            )
            for source in (source for fact in cited for source in authority.support(fact).sources[-1:]):
                if source in events:
                    alike = _alike(reading, eligible, source)
                    spare |= alike.nodes & events
                    kept.add(alike.latest[1])
    spare -= kept | (reading.view.flags.disputed & about)
    return Eligible(eligible.bitmap - spare) if len(spare) >= _WORTH_SHARE * eligible.size else eligible


def _alike(reading: Reading, eligible: Eligible, event: int) -> _Alike:
    """Nothing is like a turn, which says something else in each place of a conversation."""
    columns, caches = reading.view.columns, reading.snapshot.caches
    own = columns["traits"].row(event)
    key = eligible.lineage, int(own["gist"]), int(own["home"])
    known = caches.get(_ALIKE, key) or _Alike()
    if known.size != eligible.size:
        known = known if known.size < eligible.size else _Alike()
        traits = columns["traits"].take(nodes := eligible.after(known.size))
        nodes = nodes[(traits["gist"] == own["gist"]) & (traits["home"] == own["home"]) & (traits["voice"] == 0)]
        starts, latest = columns["starts"].take(nodes), known.latest
        if len(nodes):
            latest = max(latest, (int(starts.max()), int(nodes[starts == starts.max()][-1])))
        known = _Alike(eligible.size, known.nodes | to_bitmap(nodes), latest)
        caches.put(_ALIKE, key, known, 2 * len(known.nodes))
    return known
