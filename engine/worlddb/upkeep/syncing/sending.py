"""Reads the next part of the log, and tells what of it concerns one world."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec.structs import replace

from worlddb.core.store import Store
from worlddb.upkeep.exports.lines import EndLine, NodeLine, RetractLine, to_time
from worlddb.upkeep.exports.vectors import described_spaces, with_vectors
from worlddb.upkeep.exports.writing import node_line
from worlddb.upkeep.syncing import messages
from worlddb.upkeep.syncing.flips import definition_flips, edge_flips
from worlddb.upkeep.syncing.messages import (
    Arrival,
    Definition,
    Erasing,
    Inner,
    Line,
    Linkage,
    OneTimeline,
    Parcel,
    Position,
    Send,
)
from worlddb.upkeep.syncing.streams import came_by, is_erased_world
from worlddb.upkeep.syncing.ties import ties_of_edge
from worlddb.write.identity.proposals import JOINED, proposal_of
from worlddb.write.stand_ins import first_id, other_ids
from worlddb_ledger import (
    BEGINNING,
    INFERRED,
    MEMORIES,
    REGISTERED_LINKS,
    Cause,
    Commit,
    EdgeEntry,
    EndEntry,
    Entry,
    EraseEntry,
    FactEntry,
    Family,
    Graph,
    Kind,
    Link,
    NodeEntry,
    NotFound,
    Place,
    RetractEntry,
    StoreCorrupt,
    Stored,
    Tip,
    entity_in,
    pack,
    read_generation,
    sharing_gil,
    tables,
)

# So that a long run of other worlds' commits is not read again after a cut.
_ENTRIES_READ = 50_000
_TWINS_TRIED = 16

_encode = msgspec.json.Encoder().encode


def send(store: Store, request: Send) -> Parcel:
    ledger = store.ledger
    while True:
        tip = store.tip()
        before = ledger.horizon().tx, read_generation(ledger)
        try:
            parcel = _Sending(store, request, _origin(store, request, tip)).parcel(tip)
        except StoreCorrupt:
            # What was being read may have been pruned or erased meanwhile.
            if before[0] == ledger.horizon().tx and not store.erased_since(tip):
                raise
        else:
            if before == (ledger.horizon().tx, read_generation(ledger)):
                return parcel


def _origin(store: Store, request: Send, tip: Tip) -> Place:
    """An erased world has no path any more. All that is told of it is the ids that went."""
    ledger, origin = store.ledger, request.after.origin
    if is_erased_world(ledger, origin):
        return store.worlds.at(ledger, ledger.number_of(bytes.fromhex(origin)) or 0)
    world = store.worlds.find(ledger, request.world, tip.node_count)
    if world is None or ledger.node(world.number).entry.id.hex() != origin:
        raise NotFound("The stream is not one of this world. Sync again.")
    return world


class _Sending:
    def __init__(self, store: Store, request: Send, world: Place) -> None:
        self._reader, self._worlds, self._world = store.ledger, store.worlds, world
        self._after, self._echoes = request.after, set(request.echoes)
        self._model, self._named, self._spaces = described_spaces(store.ledger)
        self._lines: list[msgspec.Raw] = []
        self._size = 0
        self._told: set[int] = set()
        self._named_timelines: set[int] = set()

    def parcel(self, tip: Tip) -> Parcel:
        after, read = self._after, 0
        reached = Position(after.stream, after.origin, tip.tx, tip.recorded_at or 0)
        for commit in self._reader.commits(max(after.tx - (after.part is not None), 0), tip.tx):
            part, read = self._read(commit), read + len(commit.entries)
            if part is not None or self._is_full(0) or read >= _ENTRIES_READ:
                reached = replace(reached, tx=commit.tx, recorded_at=commit.recorded_at, part=part)
                break
        parcel = Parcel(
            reached, _encode({"embedder": self._model, "spaces": self._named, "lines": self._lines}), tip.tx
        )
        # Erased by now is not enough: that commit may lie beyond the tip.
        return replace(parcel, ends_stream=parcel.is_last and not self._world.salt and self._is_last(tip))

    def _is_last(self, tip: Tip) -> bool:
        return self._reader.last_tip().erased_places == tip.erased_places

    def _is_full(self, level: int) -> bool:
        return len(self._lines) >= messages.PARCEL_LINES[level] or self._size >= messages.PARCEL_BYTES[level]

    def _read(self, commit: Commit) -> tuple[int, int] | None:
        """Return how far it got, if not to the end."""
        entries, after = commit.decode_entries(), self._after
        done, count = after.part if after.part and after.tx == commit.tx else (0, 0)
        # Pruning may have taken entries away since.
        first = done if count == len(entries) else 0
        # An erasure is told even so, since it may have taken more here than where it came from, or left a tie.
        only_erasures = not self._world.salt or (
            bool(self._echoes) and came_by(self._reader, commit.tx) in self._echoes
        )
        corrections = {(each.by, each.node) for each in entries if isinstance(each, EndEntry) and each.at == BEGINNING}
        numbers = iter(self._reader.numbers_in(commit))
        numbered = ((entry, next(numbers) if isinstance(entry, NodeEntry) else 0) for entry in entries)
        for place, (entry, number) in enumerate(sharing_gil(islice(numbered, first, None)), first):
            if self._is_full(1):
                return place, len(entries)
            if not only_erasures or _is_of_erasure(entry):
                for line in self._lines_of(entry, number, commit.tx):
                    if isinstance(entry, EdgeEntry) and (entry.source, entry.target) in corrections:
                        line = replace(line, corrects=entry.type == Link.SUPERSEDES)
                    self._lines.append(raw := msgspec.Raw(_encode(line)))
                    self._size += len(raw)
        return None

    def _lines_of(self, entry: Entry, number: int, tx: int) -> Iterator[Line]:
        match entry:
            case NodeEntry(kind=Kind.DEFINITION):
                yield from self._definition(number, entry)
            case NodeEntry() if entry.kind in MEMORIES or entry.kind is Kind.ALIAS:
                if self._path(entry.home) is not None:
                    yield from self._arrival(number, needed=False)
            case EdgeEntry(type=Link.TWIN):
                ends = self._reader.nodes([entry.source, entry.target])
                if all(self._path(end.entry.home) is not None for end in ends):
                    yield from ties_of_edge(self._reader, entry, tx)
            case EdgeEntry() if entry.type not in INFERRED.values():
                yield from self._linkage(entry, tx)
            case EndEntry(by=None) if node := self._memory(entry.node):
                yield EndLine(node, to_time(entry.at), offset_s=entry.offset_s)
            case RetractEntry() if node := self._memory(entry.node):
                yield RetractLine(node)
            case EraseEntry() if entry.cause is not Cause.TIDIED and (node := self._memory(entry.node)):
                lineage = self._worlds.at(self._reader, self._reader.node(entry.node).entry.home or 0).lineage
                inner = self._reader.nodes(lineage[: lineage.index(self._world.number)])
                yield Erasing(node, any(each.entry.kind is Kind.WORLD and each.body is None for each in inner))
                yield from self._other_names(entry.node)

    def _arrival(self, number: int, *, needed: bool) -> Iterator[Arrival]:
        if needed and number in self._told:
            return
        # Before the node: if that is not erased yet, neither were they.
        vectors = with_vectors(NodeLine("", ""), self._reader, self._spaces, number)
        stored = self._reader.node(number)
        entry, line = stored.entry, node_line(self._reader, number, stored, self._twin(number, stored), self._id)
        if not needed and not _travels(line):
            return
        self._told.add(number)
        for other in (entry.about, entity_in(stored.value_key), getattr(entry, "timeline", None)):
            if other is not None:
                yield from self._arrival(other, needed=True)
        first = first_id(self._reader, entry.id)
        line = replace(line, erased_key=None, copy_of=None if first == line.id else first)
        if line.content is not None:
            line = replace(line, passages=vectors.passages, vectors=vectors.vectors)
        # A `contains` edge may have brought an entity in from outside.
        yield Arrival(self._path(entry.home) or (), line, needed)

    def _twin(self, number: int, stored: Stored) -> int | None:
        """An earlier fact with its value. An erased one needs the nearest, since retention may have taken the first."""
        if not isinstance(entry := stored.entry, FactEntry):
            return None
        if stored.body is None:
            start = tables.pack_time(stored.start) + pack(number - 1)
            rows = self._reader.source.scan(Family.TABLES, tables.STARTS + pack(entry.timeline), start, True)
            for earlier in (tables.unpack(suffix[-8:]) for suffix, _ in islice(rows, _TWINS_TRIED)):
                if earlier < number and getattr(self._reader.node(earlier).entry, "value", None) == entry.value:
                    return earlier
        return entry.value

    def _definition(self, number: int, entry: NodeEntry) -> Iterator[Definition]:
        is_around = entry.home in self._world.lineage
        path = () if is_around else self._path(entry.home)
        if path is not None and (stored := self._reader.node(number)).body is not None:
            world = self._world if is_around else self._worlds.at(self._reader, entry.home or 0)
            predicate = stored.content().text
            flips = definition_flips(self._reader, self._worlds, world, predicate, number + 1).count
            # One from around that changes nothing here is none of the receiver's business.
            if flips or path:
                yield Definition(path, predicate, flips)

    def _linkage(self, edge: EdgeEntry, tx: int) -> Iterator[Linkage]:
        reader, is_registered = self._reader, edge.type >= REGISTERED_LINKS
        if (source := self._end(edge.source)) is None or (target := self._end(edge.target)) is None:
            return
        name = Graph(reader, tx).type_name(edge.type)
        proposal = None
        if edge.type in (Link.SAME_AS, Link.MERGED):
            proposal = proposal_of(reader, self._worlds, edge.source, edge.target)
            # The receiver joins names by itself, and hears only what a caller has since decided.
            is_tidied = proposal is None and any(map(self._is_tidied, (edge.source, edge.target)))
            if (proposal == JOINED or is_tidied) and edge_flips(
                reader, edge.source, Link.SAME_AS, edge.target, tx
            ).count < 2:
                return
        if name is not None:
            flips = edge_flips(reader, edge.source, edge.type, edge.target, tx).count
            yield Linkage(source, name, target, flips, is_registered, False, proposal)

    def _other_names(self, erased: int) -> Iterator[OneTimeline]:
        """What is one timeline here may be several in a store where the erasure came first."""
        entry = self._reader.node(erased).entry
        if isinstance(entry, FactEntry) and entry.timeline not in self._named_timelines:
            self._named_timelines.add(entry.timeline)
            if others := other_ids(self._reader, self._reader.node(entry.timeline).entry.id):
                yield OneTimeline(self._id(entry.timeline), others)

    def _is_tidied(self, number: int) -> bool:
        return self._reader.node(number).body is None and self._reader.cause_of(number) is Cause.TIDIED

    def _end(self, number: int) -> str | Inner | None:
        stored = self._reader.node(number)
        if stored.entry.kind is Kind.WORLD:
            return None if stored.body is None else self._path(number)
        return self._memory(number)

    def _memory(self, number: int) -> str | None:
        """Its id, if it is a memory inside the world."""
        entry = self._reader.node(number).entry
        is_inside = entry.kind in MEMORIES and self._path(entry.home) is not None
        return first_id(self._reader, entry.id) if is_inside else None

    def _path(self, home: int | None) -> Inner | None:
        place = self._worlds.at(self._reader, home or 0)
        return place.path[len(self._world.path) :] if self._world.number in place.lineage else None

    def _id(self, number: int) -> str:
        return first_id(self._reader, self._reader.node(number).entry.id)


def _is_of_erasure(entry: Entry) -> bool:
    return isinstance(entry, EraseEntry) or (isinstance(entry, EdgeEntry) and entry.type == Link.TWIN)


def _travels(line: NodeLine) -> bool:
    """What retention took is not told, nor are consolidation's summaries, which each store writes of all it has."""
    if line.content is None:
        return line.asked and line.kind != "alias"
    return not (line.kind == "summary" and line.content.implied)
