"""Turns the part of the log that concerns one world into lines."""

from collections.abc import Callable, Iterable, Iterator

from blake3 import blake3
from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.upkeep.exports.lines import (
    EdgeLine,
    EndLine,
    EntryLine,
    ExtractionLine,
    NodeLine,
    RetractLine,
    to_time,
)
from worlddb.upkeep.exports.marks import rule_mark
from worlddb.upkeep.exports.vectors import with_vectors
from worlddb_ledger import (
    MEMORIES,
    NONCE_BYTES,
    PLACES,
    REGISTERED_LINKS,
    Body,
    Cause,
    EdgeEntry,
    EndEntry,
    Entry,
    FactEntry,
    Family,
    Kind,
    Link,
    NodeEntry,
    Place,
    Reader,
    RetractEntry,
    SpaceRecord,
    StoreCorrupt,
    Stored,
    TaskEntry,
    Worlds,
    entity_in,
    tables,
)

_RULES = (Kind.DEFINITION, Kind.RETENTION)
# An erased assertion still ends others, and these are what it hangs from.
_ALWAYS_STUBS = {Kind.FACT, Kind.TIMELINE, Kind.ENTITY, Kind.EDGE_TYPE, *PLACES}
_OCCURRENCES_REMEMBERED = 4096
_OCCURRENCES_MAX = 2**22


class Overtaken(Exception):
    """Something that the export has read was erased, pruned or embedded again, before it finished."""


def node_line(reader: Reader, number: int, stored: Stored, twin: int | None, id_of: Callable[[int], str]) -> NodeLine:
    """Without its home or its vectors. `twin` has the same value, and `id_of` names the nodes that it refers to."""
    entry = stored.entry
    at, about = None if entry.at is None else to_time(entry.at), id_of(entry.about) if entry.about else None
    line = NodeLine(entry.id.hex(), entry.kind.name.lower(), None, at, about)
    if isinstance(entry, FactEntry):
        line = replace(
            line,
            timeline=id_of(entry.timeline),
            same_value_as=None if twin is None or twin == number else id_of(twin),
            valid_to=None if entry.valid_to is None else to_time(entry.valid_to),
        )
    if stored.body is None:
        cause = reader.cause_of(number)
        key = None if cause is Cause.WHOLE_WORLD else entry.key
        return replace(line, erased_key=key.hex() if key else None, asked=cause is not Cause.TIDIED)
    content = stored.content()
    return replace(line, nonce=stored.nonce.hex(), content=content, foreign_key=bool(content.key and not entry.key))


class WorldLines:
    """Give it every commit of the log, in order."""

    def __init__(
        self,
        reader: Reader,
        worlds: Worlds,
        world: Place,
        spaces: list[SpaceRecord],
        is_supported: Callable[[int, int | None], bool],
    ) -> None:
        """`is_supported` says whether a node has a source left after a commit, or None for the last."""
        self._is_supported = is_supported
        # The nodes inside that have lost all their sources and are yet to be written so, with a source outside.
        self._unsupported: dict[int, int] = {}
        self._in_doubt: set[int] = set()
        self._reader, self._worlds, self._world, self._spaces = reader, worlds, world, spaces
        self._world_id = self._id(world.number)
        # For each value whose first fact has been pruned: the first that is left.
        self._first_kept: dict[int, int] = {}
        self._inside = BitMap()
        # Nodes from outside that a line was written for.
        self._borrowed, self._masked = BitMap(), BitMap()
        self._early_rules: list[NodeLine] = []
        self._occurrences: dict[bytes, int] = {}
        self.memories = self.edges_left_out = 0

    def has_read(self, number: int) -> bool:
        return number in self._inside or number in self._borrowed or number in self._world.lineage

    def lines(self, entries: list[Entry], numbers: Iterable[int]) -> Iterator[EntryLine]:
        """For one commit, with the numbers of the nodes that arrive in it."""
        arriving = iter(numbers)
        for entry in entries:
            yield from self._lines(entry, arriving)

    def _lines(self, entry: Entry, numbers: Iterator[int]) -> Iterator[EntryLine]:
        if self._unsupported and not isinstance(entry, NodeEntry):
            self._in_doubt.add(entry.target if isinstance(entry, EdgeEntry) else entry.node)
        if isinstance(entry, NodeEntry):
            yield from self._arrival(next(numbers), entry)
        elif isinstance(entry, EdgeEntry):
            yield from self._edge(entry)
        elif entry.node not in self._inside:
            return
        elif isinstance(entry, TaskEntry):
            if (stored := self._reader.node(entry.node)).body is not None:
                yield ExtractionLine(stored.entry.id.hex(), entry.progress.name.lower(), entry.dropped)
        elif self._matters(entry.node, self._reader.node(entry.node)):
            if isinstance(entry, EndEntry):
                yield from self._end(entry)
            elif isinstance(entry, RetractEntry):
                yield RetractLine(self._id(entry.node))

    def closing_lines(self, tx: int, is_last: bool) -> Iterator[EntryLine]:
        """Call it after each commit. With its links to the outside left out, a fact would be its own evidence."""
        doubted, self._in_doubt = self._in_doubt, set()
        for node, source in list(self._unsupported.items()) if doubted or is_last else ():
            if is_last or (source in doubted and not self._is_supported(node, tx)):
                del self._unsupported[node]
                yield from self._mask(source)
                yield EdgeLine(self._id(node), "derived_from", self._derive(source).hex())

    def _mask(self, outside: int) -> Iterator[NodeLine]:
        """A stub that tells nothing stands in for a node of another world."""
        if outside not in self._masked:
            self._masked.add(outside)
            yield NodeLine(self._derive(outside).hex(), "event", self._world_id)

    def _arrival(self, number: int, entry: NodeEntry) -> Iterator[NodeLine]:
        if number == self._world.number:
            self._inside.add(number)
            yield self._node(number, self._reader.node(number), None)
            yield from self._early_rules
        elif entry.home is not None and entry.home in self._inside:
            self._inside.add(number)
            if self._matters(number, stored := self._reader.node(number)):
                for entity in (entry.about, entity_in(stored.value_key)):
                    # A fact cannot be read without its entities, which a `contains` edge may have brought in.
                    if entity is not None and not self.has_read(entity):
                        self._borrowed.add(entity)
                        yield self._node(entity, self._reader.node(entity), self._world_id)
                yield self._node(number, stored, self._id(entry.home))
        elif entry.kind in _RULES and entry.home in self._world.lineage and (rule := self._inherited(number)):
            if self._inside:
                yield rule
            else:
                self._early_rules.append(rule)

    def _matters(self, number: int, stored: Stored) -> bool:
        if stored.body is not None or stored.entry.kind in _ALWAYS_STUBS or stored.entry.key is not None:
            return True
        prefixes = (table + tables.pack(number) for table in (tables.OUTGOING, tables.INCOMING))
        return any(next(self._reader.source.scan(Family.TABLES, prefix), None) for prefix in prefixes)

    def _node(self, number: int, stored: Stored, home: str | None) -> NodeLine:
        twin = stored.entry.value if isinstance(stored.entry, FactEntry) else None
        if twin is not None and twin != number and twin not in self._inside:
            twin = self._first_kept.setdefault(twin, number)
        line = replace(node_line(self._reader, number, stored, twin, self._id), home=home)
        if stored.body is None or stored.entry.kind not in MEMORIES:
            return line
        self.memories += 1
        return with_vectors(replace(line, occurrence=self._occurrence(stored)), self._reader, self._spaces, number)

    def _inherited(self, number: int) -> NodeLine | None:
        """An outer world's rule becomes the exported world's own, unless a nearer one already overruled it."""
        if (stored := self._reader.node(number)).body is None:
            return None
        entry, content, lineage = stored.entry, stored.content(), self._world.lineage
        for nearer in lineage[: lineage.index(entry.home)]:
            rules = self._reader.group(rule_mark(self._worlds.at(self._reader, nearer), entry.kind, content))
            if next(rules, number) < number:
                return None
        self._borrowed.add(number)
        # An id of its own, since a sibling's export may bring the same rule to the same store.
        body = Body.of(content, self._derive(number)[:NONCE_BYTES])
        line = NodeLine(body.id.hex(), entry.kind.name.lower(), self._world_id)
        return replace(line, nonce=body.nonce.hex(), content=content, copy_of=entry.id.hex())

    def _edge(self, edge: EdgeEntry) -> Iterator[EdgeLine]:
        if edge.source in self._inside and edge.target in self._inside:
            is_built_in = edge.type < REGISTERED_LINKS
            name = Link(edge.type).name.lower() if is_built_in else self._id(edge.type - REGISTERED_LINKS)
            yield EdgeLine(self._id(edge.source), name, self._id(edge.target), edge.linked)
        elif edge.source in self._inside and edge.type != Link.TWIN:
            self.edges_left_out += edge.linked
            if edge.type == Link.DERIVED_FROM and not self._is_supported(edge.source, None):
                self._unsupported[edge.source] = edge.target
                self._in_doubt.add(edge.target)

    def _end(self, end: EndEntry) -> Iterator[NodeLine | EndLine]:
        by = None
        if end.by is not None and end.by in self._inside:
            if end.at == self._reader.node(end.by).start:
                # The `supersedes` edge that follows makes this end again.
                return
            by = self._id(end.by)
        elif end.by is not None:
            # What was superseded from outside must stay so.
            by = self._derive(end.by).hex()
            yield from self._mask(end.by)
        yield EndLine(self._id(end.node), to_time(end.at), by, end.withdrawn, end.offset_s)

    def _occurrence(self, stored: Stored) -> int | None:
        """Only the mark knows it. It is nearly always 0, or one more than that of the last equal event."""
        if not stored.marks:
            return None
        world = self._worlds.world_of(self._reader, stored.entry.home or 0)
        fingerprint = stored.fingerprint()
        likely = self._occurrences.pop(fingerprint, 0)
        for guesses in ((likely,), range(_OCCURRENCES_MAX)):
            for guess in guesses:
                if world.marks.fingerprint(fingerprint, guess) in stored.marks:
                    if len(self._occurrences) == _OCCURRENCES_REMEMBERED:
                        self._occurrences.clear()
                    self._occurrences[fingerprint] = guess + 1
                    return guess
        raise StoreCorrupt(f"The mark of node {stored.entry.id.hex()} does not fit it. Restore from a backup.")

    def _id(self, number: int) -> str:
        if not (stored := self._reader.node(number)).tx:
            raise Overtaken
        return stored.entry.id.hex()

    def _derive(self, number: int) -> bytes:
        return blake3(self._world.salt + self._reader.node(number).entry.id).digest()
