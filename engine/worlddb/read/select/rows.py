"""What `list` gives, a page at a time and as columns of bytes, for `to_arrow` to make a batch from."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Ordinals, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.vectors.space import Space
from worlddb.index.withdrawals import Ending
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import load_entity
from worlddb.read.facts.node_status import status_of
from worlddb.read.facts.repeats import facts_in
from worlddb.read.nodes import locate_cursor
from worlddb.read.select.selection import Reading
from worlddb.requests import ListRows, Path, Vectors
from worlddb.results import NodeStatus
from worlddb_ledger import (
    FOREVER,
    FactEntry,
    Kind,
    NodeEntry,
    SpaceRecord,
    Stored,
    entity_in,
    served_spaces,
)

_PAGE_BYTES = 16 << 20
_AT_ONCE = 256


class Judged(Struct, omit_defaults=True):
    """What the ledger says of one row, beyond its content. An event that holds has none."""

    row: int
    kind: Kind
    status: NodeStatus
    retracted_at: int | None = None
    # A fact's period, the sources that still support it, and whether that is enough.
    start: int | None = None
    end: int | None = None
    sources: list[str] = []
    is_supported: bool = True
    is_single: bool = False
    subject_id: str | None = None
    # The name of the entity that is a fact's value, or an entity's own kind.
    name: str | None = None


class Rows(Struct, frozen=True):
    # The two times of the read, which later pages are asked for at.
    tx: int
    time_us: int
    cursor: str | None
    # How many rows there are at most, in all pages. None if the world was never written to.
    total: int | None
    embedder: str | None
    spaces: list[SpaceRecord]
    ids: bytes
    # JSON arrays: each row's content, and the `Judged`.
    contents: bytes
    judged: bytes
    # For each row, as little-endian 64-bit integers: when it was recorded, and its place in `worlds`.
    recorded_at: bytes
    homes: bytes
    # From the world that is read. What `contains` shows it from elsewhere has the empty path.
    worlds: list[Path]
    # By space: the mean of each row's vectors, and a byte that says whether it has 0, 1 or more.
    vectors: dict[str, Vectors]
    passages: dict[str, bytes]


def list_rows(snapshot: Snapshot, request: ListRows) -> Rows:
    wanted = request.filter if request.tx is None else replace(request.filter, known_at=request.tx)
    authority = Authority(reading := Reading(snapshot, wanted, time=request.time_us))
    ledger, view, nodes = snapshot.ledger, snapshot.view, reading.eligible().bitmap
    last = locate_cursor(reading, request.cursor)
    first = 0 if last is None else nodes.rank(last)
    spaces = [each for each in served_spaces(ledger) if each.dimensions and request.with_vectors]
    row_bytes = sum(4 * (each.dimensions or 0) for each in spaces)

    ahead = to_ordinals(nodes[first : first + request.limit])
    judged_kinds = BitMap.union(*(view.tagged(Tag.KIND.of(kind)) for kind in (Kind.FACT, Kind.ENTITY, Kind.DOCUMENT)))
    doubtful = (judged_kinds | view.tagged(Tag.SUMMARY.of(0)) | reading.withdrawn.hidden) & BitMap(ahead)
    numbers, entries, times, texts = list[int](), list[NodeEntry](), list[int](), list[bytes]()
    # Only these are kept whole. Thousands alive at once would set off collections of garbage.
    to_judge, size, done = list[tuple[int, int, Stored]](), 0, 0
    while done < len(ahead) and size < _PAGE_BYTES:
        some = ahead[done : done + _AT_ONCE].tolist()
        done += len(some)
        if doubtful and not wanted.include_superseded:
            stale = authority.stale(BitMap(some) & doubtful)
            some = [number for number in some if number not in stale]
        found = ledger.standing(some, view.tip)
        if doubtful:
            to_judge += [each for each in zip(count(len(numbers)), some, found) if each[1] in doubtful]
        numbers += some
        entries += [each.entry for each in found]
        times += [each.recorded_at for each in found]
        texts += (own := list(map(Stored.trusted_json, found)))
        size += sum(map(len, own)) + row_bytes * len(some)

    homes, places = np.unique(np.array([each.home or 0 for each in entries], np.int64), return_inverse=True)
    paths, depth = snapshot.worlds.paths(ledger, set(homes.tolist())), len(wanted.world)
    ordinals = np.array(numbers, np.uint32)
    pooled = {each.name: _pooled(view.spaces.by_name.get(each.name), each, ordinals) for each in spaces}
    return Rows(
        reading.known.tx,
        reading.time,
        ledger.node(int(ahead[done - 1])).entry.id.hex() if done and first + done < len(nodes) else None,
        None if reading.world is None else len(nodes),
        snapshot.embedding.record.name,
        spaces,
        b"".join([each.id for each in entries]),
        b"[%b]" % b",".join(texts),
        msgspec.json.encode(list(_judge(authority, to_judge))),
        np.array(times, "<i8").tobytes(),
        places.astype("<i8").tobytes(),
        [path[depth:] if (path := paths[home])[:depth] == wanted.world else () for home in homes.tolist()],
        {name: vectors for name, (vectors, _) in pooled.items()},
        {name: counts for name, (_, counts) in pooled.items()},
    )


def _pooled(space: Space | None, record: SpaceRecord, nodes: Ordinals) -> tuple[Vectors, bytes]:
    vectors = np.zeros((len(nodes), record.dimensions or 0), np.float32)
    if space is None or not len(space.vectors) or not len(nodes):
        return vectors, bytes(len(nodes))
    rows, counts = space.rows_of(nodes)
    taken = space.vectors.take(rows).astype(np.float32, copy=False)
    if (counts == 1).all():
        vectors = taken
    elif len(own := counts[counts > 0].astype(np.int64)):
        vectors[counts > 0] = np.add.reduceat(taken, own.cumsum() - own) / own[:, None]
    return vectors, counts.clip(max=2).astype(np.uint8).tobytes()


def _judge(authority: Authority, rows: list[tuple[int, int, Stored]]) -> Iterator[Judged]:
    reading, ledger = authority.reading, authority.reading.snapshot.ledger
    retracted: dict[int, int] = {}
    if any(number in reading.withdrawn.retracted for _, number, _ in rows):
        endings = reading.view.columns["endings"].whole()[: reading.withdrawn.rows][::-1]
        endings = endings[(endings["kind"] == Ending.RETRACTED) & np.isin(endings["node"], [each[1] for each in rows])]
        retracted = dict(zip(endings["node"].tolist(), endings["tx"].tolist(), strict=True))
    wanted, ends = BitMap(number for _, number, _ in rows), dict[tuple[int, ...], dict[int, int]]()
    for row, number, stored in rows:
        entry, more = stored.entry, dict[str, Any]()
        if number in retracted:
            more["retracted_at"] = ledger.tip(retracted[number]).recorded_at
        if entry.kind is Kind.ENTITY:
            more["name"] = load_entity(reading, number).kind
        elif isinstance(entry, FactEntry):
            timeline, support = authority.timeline_with(entry.timeline), authority.support(number)
            if (parts := tuple(timeline.parts)) not in ends:
                ends[parts] = {fact: each.end for each in timeline.periods() for fact in facts_in(each) & wanted}
            end, value = ends[parts].get(number, entry.valid_to), entity_in(stored.value_key)
            more |= {
                "start": stored.start,
                "end": None if end == FOREVER else end,
                "sources": [each.entry.id.hex() for each in ledger.nodes(support.sources)],
                "is_supported": support.is_complete,
                "is_single": timeline.single,
                "subject_id": ledger.node(ledger.node(entry.timeline).entry.about or 0).entry.id.hex(),
                "name": None if value is None else ledger.node(value).content().text,
            }
        yield Judged(row, entry.kind, status_of(authority, number, stored), **more)
