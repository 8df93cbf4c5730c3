"""What conflicts can come from that no projection holds. It is read once from the tables, and then follows the log."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from pyroaring import BitMap

from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.read.select.selection import Reading
from worlddb_ledger import (
    INTERVALS,
    LIGHT,
    OUTGOING,
    EdgeEntry,
    FactEntry,
    Family,
    Kind,
    Link,
    Tip,
    decode,
    pack,
    sharing_gil,
    unpack,
)

# Further behind than this, the tables are quicker to read than the log.
_FOLLOWED_NODES = 50_000
_CONTRADICTS, _MERGED = pack(Link.CONTRADICTS), pack(Link.MERGED)
_INTERVAL = msgspec.msgpack.Decoder(tuple[int, int, bytes | None])


class Leads(NamedTuple):
    """For the whole store up to `tip`, at valid times from `since` on. What was taken back may still be here."""

    tip: Tip
    since: int
    # The sources of `contradicts` edges.
    disputing: BitMap
    # Both ends of accepted merges.
    merged: BitMap
    # The timelines that have a stated end after `since`.
    bounded: BitMap
    # The tags of the predicates that any world has made single-valued.
    single: set[int]


_LEADS = Slot[Leads]()


def leads_for(reading: Reading) -> Leads:
    """Never change what this returns: other reads share it."""
    cache, tip = reading.snapshot.caches, reading.view.tip
    leads = cache.get(_LEADS)
    if leads is None or leads.since > reading.time or tip.node_count - leads.tip.node_count > _FOLLOWED_NODES:
        leads = _from_tables(reading)
    elif leads.tip.tx < tip.tx:
        leads = _from_log(reading, leads)
    cache.put(
        _LEADS,
        None,
        leads,
        2 * (len(leads.disputing) + len(leads.merged) + len(leads.bounded)) + 64 * len(leads.single),
    )
    return leads


def _from_tables(reading: Reading) -> Leads:
    source = reading.snapshot.ledger.source
    leads = Leads(reading.view.tip, reading.time, BitMap(), BitMap(), BitMap(), set(_single(reading, 0)))
    for suffix, _ in sharing_gil(source.scan(Family.TABLES, OUTGOING), LIGHT):
        if (link := suffix[8:16]) == _CONTRADICTS:
            leads.disputing.add(unpack(suffix[:8]))
        elif link == _MERGED:
            leads.merged.update((unpack(suffix[:8]), unpack(suffix[16:24])))
    for suffix, row in sharing_gil(source.scan(Family.TABLES, INTERVALS), LIGHT):
        if decode(row, _INTERVAL)[0] > leads.since:
            leads.bounded.add(unpack(suffix[:8]))
    return leads


def _from_log(reading: Reading, before: Leads) -> Leads:
    tip, single = reading.view.tip, before.single.union(_single(reading, before.tip.node_count))
    leads = Leads(tip, before.since, before.disputing.copy(), before.merged.copy(), before.bounded.copy(), single)
    for commit in reading.snapshot.ledger.commits(before.tip.tx, tip.tx):
        for entry in sharing_gil(commit.decode_entries(), LIGHT):
            match entry:
                case EdgeEntry(type=Link.CONTRADICTS):
                    leads.disputing.add(entry.source)
                case EdgeEntry(type=Link.MERGED):
                    leads.merged.update((entry.source, entry.target))
                case FactEntry(valid_to=int(end)) if end > leads.since:
                    leads.bounded.add(entry.timeline)
    return leads


def _single(reading: Reading, first: int) -> Iterator[int]:
    definitions = reading.view.tagged(Tag.KIND.of(Kind.DEFINITION)).iter_equal_or_larger(first)
    for stored in sharing_gil(reading.snapshot.ledger.each_node(definitions)):
        if stored.body is not None and (content := stored.content()).value == ("plain", True):
            yield Tag.PREDICATE.named(content.text)
