"""Reads nodes back from the ledger for a caller, by number, id or key."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import accumulate, repeat
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import asdict
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.inputs.values import show_path
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.node_status import status_of
from worlddb.read.select.selection import Reading
from worlddb.requests import Get, GetByKey, GetByPrefix, HasKey, Vectors
from worlddb.results import Entity, Fact, FactValue, Hit, Node, NodeStatus, NodeWithVectors
from worlddb_kernels import Nearest
from worlddb_ledger import (
    FOREVER,
    Content,
    InvalidInput,
    Kind,
    Link,
    Moment,
    NotFound,
    Reader,
    Stored,
    Value,
    Worlds,
    contents_of,
    could_correct,
    entity_in,
    kind_of,
    read_attachments,
    served_spaces,
)

T = TypeVar("T")

_HOLDING = repeat(NodeStatus.HOLDS)
# Thousands of nodes alive at once would set off full collections of garbage.
_AT_ONCE = 256
# These may have ceased to hold, though no filter left them out.
_JUDGED = frozenset({Kind.FACT, Kind.SUMMARY})


def node_fields(
    worlds: Worlds, reader: Reader, stored: Stored, status: NodeStatus, node_count: int = FOREVER
) -> tuple[Any, ...]:
    """The fields of `Node`, in order, as they were when the store had `node_count` nodes."""
    return _made(_fields, worlds, reader, [stored.checked()], [status], [None], node_count)[0][:-1]


def load_nodes(authority: Authority, numbers: Sequence[int]) -> list[Node]:
    return [Node(*fields[:-1]) for fields in _load(_fields, authority, numbers, [None] * len(numbers))]


def load_hits(authority: Authority, numbers: Sequence[int], scores: Sequence[float]) -> list[Hit]:
    return list(_load(Hit, authority, numbers, scores))


def plain_hits(snapshot: Snapshot, found: Nearest) -> list[list[Hit] | None]:
    """Each query's hits, if all of its eligible nodes are of kinds that then hold. Or None, and they must be judged."""
    ledger, tip, counts = snapshot.ledger, snapshot.view.tip, found.counts.tolist()
    if len(counts) == 1:
        numbers, scores = found.nodes.tolist()[0][: counts[0]], found.scores.tolist()[0]
    else:
        is_hit = np.arange(found.nodes.shape[1]) < found.counts[:, None]
        numbers, scores = found.nodes[is_hit].tolist(), found.scores[is_hit].tolist()
    hits: list[Hit] = []
    judged: list[int] = []
    for start in range(0, len(numbers), _AT_ONCE):
        nodes = ledger.standing(numbers[start : start + _AT_ONCE], tip)
        judged += [place for place, each in enumerate(nodes, start) if each.entry.kind in _JUDGED]
        hits += _made(Hit, snapshot.worlds, ledger, nodes, _HOLDING, scores[start : start + _AT_ONCE], FOREVER)
    if len(counts) == 1:
        return [None if judged else hits]
    ends = list(accumulate(counts))
    left = {bisect_right(ends, place) for place in judged}
    return [None if row in left else hits[end - counts[row] : end] for row, end in enumerate(ends)]


def _load(make: Callable[..., T], authority: Authority, numbers: Sequence[int], scores: Sequence[Any]) -> Iterator[T]:
    snapshot, known = authority.reading.snapshot, authority.reading.known
    ledger, tip = snapshot.ledger, snapshot.view.tip
    for start in range(0, len(numbers), _AT_ONCE):
        some = numbers[start : start + _AT_ONCE]
        is_any_erased = tip.erased and snapshot.view.erased().intersect(BitMap(some))
        nodes = [each.checked() for each in ledger.nodes(some)] if is_any_erased else ledger.standing(some, tip)
        statuses = [status_of(authority, *each) for each in zip(some, nodes, strict=True)]
        yield from _made(
            make, snapshot.worlds, ledger, nodes, statuses, scores[start : start + _AT_ONCE], known.node_count
        )


def _made(
    make: Callable[..., T],
    worlds: Worlds,
    reader: Reader,
    nodes: Sequence[Stored],
    statuses: Iterable[NodeStatus],
    scores: Iterable[Any],
    node_count: int,
) -> list[T]:
    """Call `make` with the fields of each checked node, and its score."""
    paths = {
        home: show_path(path) for home, path in worlds.paths(reader, {each.entry.home or 0 for each in nodes}).items()
    }
    return [
        make(
            (entry := stored.entry).id.hex(),
            content.type,
            content.text,
            paths[entry.home or 0],
            content.session,
            content.speaker,
            content.role,
            content.at.to_datetime() if content.at else None if entry.at is None else _in_utc(entry.at),
            _in_utc(stored.recorded_at),
            content.key,
            content.metadata,
            None if content.predicate is None else _fact(worlds, reader, stored, content, node_count),
            status,
            score,
        )
        for stored, content, status, score in zip(nodes, contents_of(nodes), statuses, scores, strict=False)
    ]


def _fields(*fields: Any) -> tuple[Any, ...]:
    return fields


@lru_cache(1024)
def _in_utc(time_us: int) -> datetime:
    return Moment(time_us).to_datetime()


def locate(reading: Reading, node_id: str) -> int:
    """A foreign node is `NotFound`, just as a missing one is."""
    number = reading.snapshot.ledger.number_of(bytes.fromhex(node_id))
    if number is None or not reading.sees(number):
        raise NotFound(f"There is no node {node_id} in this world. Check the id and the world's path.")
    return number


def locate_cursor(reading: Reading, cursor: str | None, fits: Callable[[int], bool] | None = None) -> int | None:
    """A cursor is the id of the last node shown. By default any will do that is in the world, or was until erased."""
    if cursor is None:
        return None
    number = reading.snapshot.ledger.number_of(bytes.fromhex(cursor))
    if number is None or not (fits or reading.latest().has_seen)(number):
        raise InvalidInput("The cursor is not one that this world gave. Start again without it.")
    return number


def get(snapshot: Snapshot, request: Get) -> Node:
    reading = Reading(snapshot, request.filter)
    return _used(reading, locate(reading, request.id), request.with_vectors)


def get_by_prefix(snapshot: Snapshot, request: GetByPrefix) -> Node:
    """Only this world's ids count, so another's cannot make a prefix ambiguous."""
    reading = Reading(snapshot, request.filter)
    if not re.fullmatch("[0-9a-f]{4,64}", prefix := request.prefix.lower()):
        raise InvalidInput(f"An id's prefix is 4 to 64 hexadecimal digits, not {request.prefix[:80]!r}.")
    numbers = [number for number in snapshot.ledger.numbers_by_prefix(prefix) if reading.sees(number)]
    if len(numbers) > 1:
        raise InvalidInput(f"{len(numbers)} memories have ids that begin {prefix}. Give more of the id.")
    if not numbers:
        raise NotFound(f"No id in this world begins {prefix}. Check it, and the world's path.")
    return _used(reading, numbers[0], request.with_vectors)


def get_by_key(snapshot: Snapshot, request: GetByKey) -> Node:
    reading = Reading(snapshot, request.filter)
    number = reading.world and snapshot.ledger.find(reading.world.marks.key(request.key, 0))
    if not isinstance(number, int) or number >= reading.known.node_count:
        raise NotFound(f"This very world has no key {request.key!r}. Look in the world that it was written to.")
    if not reading.sees(number := _current_version(reading, number)):
        raise NotFound(f"The memory with the key {request.key!r} is erased.")
    return _used(reading, number, request.with_vectors)


def has_key(snapshot: Snapshot, request: HasKey) -> bool:
    """Whether the key was ever used, which `get_by_key` does not tell once its memory is erased."""
    world = Reading(snapshot, request.filter).world
    return world is not None and snapshot.ledger.find(world.marks.key(request.key, 0)) is not None


def _current_version(reading: Reading, number: int) -> int:
    """A retracted amendment has given its place back, and so is no longer linked to what it replaced."""
    ledger = reading.snapshot.ledger
    while number in reading.withdrawn.amended or number in reading.withdrawn.retracted:
        old = ledger.node(number)
        later = [each for each in reading.graph.sources(number, Link.SUPERSEDES) if each > number]
        if not (later := [each for each in later if could_correct(ledger.node(each), old)]):
            break
        number = later[-1]
    return number


def _used(reading: Reading, number: int, with_vectors: bool) -> Node:
    reading.snapshot.uses.note([number])
    # Before the node, which raises if it is erased by now. Its vectors would be zeros.
    vectors = _vectors(reading.snapshot.ledger, number) if with_vectors else None
    (node,) = load_nodes(Authority(reading), [number])
    return node if vectors is None else NodeWithVectors(**asdict(node), vectors=vectors)


def _vectors(reader: Reader, number: int) -> dict[str, Vectors]:
    while True:
        spaces = served_spaces(reader)
        found = {space.name: read_attachments(reader, space, [number])[0] for space in spaces}
        # A switch of models may have deleted what was the default space.
        if spaces[0] == served_spaces(reader)[0]:
            rows = {name: each.vectors.astype(np.float32) for name, each in found.items() if each is not None}
            return {name: own[0] if len(own) == 1 else own for name, own in rows.items()}


def _fact(worlds: Worlds, reader: Reader, stored: Stored, content: Content, node_count: int) -> Fact:
    value: FactValue
    if (number := entity_in(stored.value_key)) is not None:
        entity = reader.node(number)
        home = worlds.at(reader, entity.entry.home or 0)
        value = Entity(entity.entry.id.hex(), entity.content().text, kind_of(reader, home, number, node_count))
    else:
        value = Value(*content.value or ("plain", "")).literal()
    start, end = content.at or Moment(stored.start), content.valid_to
    return Fact(content.subject or "", content.predicate or "", value, start.to_datetime(), end and end.to_datetime())
