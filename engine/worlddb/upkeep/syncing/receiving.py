"""Checks a parcel, and stores it as one commit. Whatever the world has already changes nothing."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice

import msgspec
from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.tags import Tag
from worlddb.inputs.values import as_name
from worlddb.requests import Define
from worlddb.results import Synced
from worlddb.upkeep.exports.incoming import IncomingVectors
from worlddb.upkeep.exports.lines import EndLine, Model, NodeLine, RetractLine, to_us
from worlddb.upkeep.syncing.arrivals import Arrivals, checked_arrival
from worlddb.upkeep.syncing.flips import definition_flips, edge_flips
from worlddb.upkeep.syncing.joining import join_entities, oppose_documents, undo_joins_between
from worlddb.upkeep.syncing.messages import (
    Arrival,
    Contents,
    Definition,
    Erasing,
    Inner,
    Line,
    Linkage,
    OneTimeline,
    Receive,
    Tie,
    malformed,
)
from worlddb.upkeep.syncing.streams import advance, position_of
from worlddb.upkeep.syncing.ties import take_tie
from worlddb.write.erase.cascade import Erasure
from worlddb.write.facts import DefinePredicate
from worlddb.write.graph.links import registered_code
from worlddb.write.graph.programs import BUILT_IN, Program, link, stage_proposal, unlink, withdraw_inferred
from worlddb.write.stand_ins import find_node
from worlddb.write.writer import Writer
from worlddb_ledger import (
    BEGINNING,
    INFERRED,
    MEMORIES,
    Cause,
    Draft,
    EndEntry,
    Kind,
    Link,
    Moment,
    Rejected,
    RetractEntry,
    Stored,
    closure,
    own_definition,
    sharing_gil,
)

_LINKS = {code.name.lower(): code for code in Link if code not in (Link.TWIN, *INFERRED.values())}
_SYMMETRIC = (Link.CONTRADICTS, Link.SAME_AS, Link.MERGED)
_CONTENTS = msgspec.json.Decoder(Contents)

_log = logging.getLogger("worlddb")


def receive(store: Store, request: Receive) -> Synced | None:
    """None if another sync has moved the stream on meanwhile. Nothing is stored then."""
    store.check_writable()
    try:
        contents = _CONTENTS.decode(request.parcel.contents)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise malformed(str(error)) from None
    nodes = [line.node for line in contents.lines if isinstance(line, Arrival)]
    bodies = {line.id: checked_arrival(line) for line in sharing_gil(nodes)}
    last = {line.id: line for line in nodes}
    if any(line != last[line.id] for line in nodes if line.content and last[line.id].content):
        raise malformed("two nodes have one id")
    incoming = IncomingVectors(store, _model(store, contents), contents.spaces, "sender", request.within)
    if not incoming.has_default:
        nodes = [msgspec.structs.replace(line, passages=[]) for line in nodes]
    carried = {line.id: found for line in nodes if (found := incoming.carried(line))}
    incoming.check_spaces()
    vectors = incoming.completed(_new_memories(store, request, nodes), carried)
    # An erasure reads the projections.
    store.view()

    def build(draft: Draft) -> tuple[Synced | None, dict[bytes, bytes | None]]:
        writer, parcel = Writer(store, draft, request.world), request.parcel
        world = store.worlds.find(draft, request.world, draft.node_count)
        if world is None and not any(isinstance(line, Arrival | Definition) for line in contents.lines):
            return Synced(), {}
        if world and position_of(draft, world, parcel.reached) not in (None, request.after, parcel.reached):
            return None, {}
        receiving = _Receiving(writer, arrivals := Arrivals(writer, bodies, vectors))
        for line in sharing_gil(contents.lines):
            receiving.apply(line)
        synced = receiving.finish()
        for number, node in arrivals.stored.items():
            if draft.node(number).body is not None:
                incoming.attach(draft, number, node, vectors.get(node.id))
        incoming.finish(draft)
        advance(draft, writer.world, parcel.reached, ends_stream=parcel.ends_stream)
        return synced, {} if draft.entries else draft.changed_settings

    synced, unwritten = store.commit(build)[0]
    if unwritten:
        # A draft with no entries is no commit.
        store.ledger.maintain(lambda draft: draft.changed_settings.update(unwritten))
    return synced


def _new_memories(store: Store, request: Receive, nodes: list[NodeLine]) -> Iterator[NodeLine]:
    """A look ahead of the commit. An erased entity may be needed again."""
    ledger = store.ledger
    world = store.worlds.find(ledger, request.world, ledger.durable.node_count)
    for line in (each for each in nodes if each.kind not in ("timeline", "alias")):
        number = world and find_node(ledger, store.worlds, world, line.copy_of or line.id)
        if not isinstance(number, int) or (line.kind == "entity" and ledger.node(number).body is None):
            yield line


def _model(store: Store, contents: Contents) -> Model:
    """A store with no model has no use for a model's vectors, and a parcel may have none of the default space."""
    is_useless = contents.embedder.name is not None and not store.embedding.has_model
    has_any = any(isinstance(line, Arrival) and line.node.passages for line in contents.lines)
    return contents.embedder if has_any and not is_useless else Model()


class _Receiving:
    def __init__(self, writer: Writer, arrivals: Arrivals) -> None:
        self._writer, self._draft, self._arrivals = writer, writer.draft, arrivals
        self._worlds = writer.store.worlds
        self._changed = self._erased = self._refused = 0
        # The names of entities and documents that are yet to be related, each with its kind and world.
        self._names: dict[tuple[Kind, int, str], None] = {}
        self._noted = 0
        self._doomed, self._ungrounded, self._emptied = BitMap(), BitMap(), BitMap()
        self._ties: list[Tie | OneTimeline] = []

    def apply(self, line: Line) -> None:
        draft = self._draft
        if isinstance(line, Arrival):
            if self._doomed:
                # In the sender the erasure came first, and may have freed a name or a value that this node uses.
                self._settle()
            self._arrivals.take(line)
        elif isinstance(line, Definition):
            self._define(line)
        elif isinstance(line, Linkage):
            self._link(line)
        elif isinstance(line, Tie | OneTimeline):
            self._ties.append(line)
        elif (number := self._arrivals.memory(line.node)) is None:
            return
        elif isinstance(line, Erasing):
            self._erase(number, line)
        elif isinstance(line, RetractLine):
            if not draft.is_retracted(number):
                draft.record(RetractEntry(number))
                withdraw_inferred(self._writer, [number])
                self._note_name(number)
                self._changed += 1
        else:
            self._retire(number, line)

    def finish(self) -> Synced:
        self._settle()
        stored = (self._draft.node(number) for number in self._arrivals.stored)
        added = sum(each.body is not None and each.entry.kind in MEMORIES - {Kind.ENTITY} for each in stored)
        return Synced(added, self._changed, self._erased, self._refused + self._arrivals.skipped)

    def _settle(self) -> None:
        """Relate the names and make the erasures and ties that have come so far."""
        # First, so that what is erased goes on ending the values of those that it was joined with.
        self._relate()
        self._doomed.update(filter(self._has_lost_its_grounds, self._ungrounded))
        if self._doomed:
            for number in self._doomed:
                self._note_name(number)
            erasure = _CarriedErasure(self._writer, Cause.ASKED)
            self._erased += erasure.run(self._doomed)
            for world in self._emptied:
                if not erasure.standing(Tag.MEMBER.of(world)):
                    erasure.run([*erasure.standing(Tag.STRUCTURE.of(world)), world])
            self._relate()
        for line in self._ties:
            take_tie(self._writer, line)
        self._doomed, self._ungrounded, self._emptied, self._ties = BitMap(), BitMap(), BitMap(), []

    def _retire(self, number: int, line: EndLine) -> None:
        at, stored = to_us(line.at), self._draft.node(number)
        try:
            Moment(at, line.offset_s).to_datetime()
        except (OverflowError, ValueError):
            raise malformed("a node is retired outside the years 1 to 9999") from None
        if line.by or line.withdrawn or (stored.entry.kind is Kind.FACT and at <= stored.start):
            raise malformed("a retirement does not fit its node")
        if all(at != each.us for each in self._draft.retirements(number)):
            self._draft.record(EndEntry(number, at, offset_s=line.offset_s))
            self._changed += 1

    def _erase(self, number: int, line: Erasing) -> None:
        if (stored := self._draft.node(number)).body is None:
            return
        self._doomed.add(number)
        if line.with_world:
            lineage = self._worlds.at(self._draft, stored.entry.home or 0).lineage
            inner = lineage[: lineage.index(self._writer.world.number)]
            self._emptied.update([each for each in inner if self._draft.node(each).entry.kind is Kind.WORLD][:1])

    def _define(self, line: Definition) -> None:
        draft, world, predicate = self._draft, self._arrivals.world(line.world), as_name(line.predicate, "A predicate")
        flips = partial(definition_flips, draft, self._worlds, world, predicate)
        # An inner world's own definition shields it from those around.
        is_first = bool(line.world) and own_definition(draft, world, predicate, draft.node_count) is None
        if is_first or line.flips > flips().count:
            store = self._writer.store
            DefinePredicate(store, Define(world.path, predicate, line.flips % 2 == 1)).apply(
                Writer(store, draft, world.path)
            )
            flips().settle(draft, line.flips)
            self._changed += 1

    def _link(self, line: Linkage) -> None:
        draft, writer, name = self._draft, self._writer, as_name(line.type, "An edge's type")
        source, target = (self._end(end, line) for end in (line.source, line.target))
        if source is None or target is None:
            return
        if line.is_registered:
            if draft.node(source).body is None:
                return
            # What its handler wrote arrives too, so no handler runs.
            program = Program(registered_code(writer, name, source))
        elif name in _LINKS:
            program = BUILT_IN[_LINKS[name]]
        else:
            raise malformed(f"the edge type {name!r:.80} is unknown")
        if (code := program.code) in _SYMMETRIC:
            self._relate(Kind.ENTITY)
            if writer.graph.state(target, Link.SAME_AS if code == Link.MERGED else code, source) is not None:
                source, target = target, source
        if line.flips > edge_flips(draft, source, code, target).count:
            try:
                self._flip(line, source, program, target)
            except Rejected as error:
                # Two stores may each have linked half of a cycle. Raising would stop the stream for good.
                _log.warning("A %r edge that arrived was left out: %r", name, str(error))
                self._refused += 1

    def _flip(self, line: Linkage, source: int, program: Program, target: int) -> None:
        draft, writer, code, linked = self._draft, self._writer, program.code, line.flips % 2 == 1
        ends = draft.nodes([source, target])
        if code in (Link.SAME_AS, Link.MERGED):
            if source == target or any(end.entry.kind is not Kind.ENTITY for end in ends):
                raise malformed("a merge is not of two entities")
            if code == Link.MERGED and linked and not writer.graph.state(source, Link.SAME_AS, target):
                raise Rejected("The merge was rejected here.")
            if any(end.body is None for end in ends):
                # The program would propose a merge with what is erased.
                program = program if not linked and writer.graph.state(source, code, target) else Program(code)
            elif line.proposal is not None:
                stage_proposal(writer, source, target, as_name(line.proposal[0], "A tier"), line.proposal[1])
        is_summary = ends[0].entry.kind is Kind.SUMMARY and ends[0].body is not None
        if code == Link.DERIVED_FROM and not linked and is_summary and ends[0].content().implied:
            raise Rejected("Consolidation wrote the summary from that source, and may quote it.")
        was_linked = writer.graph.state(source, code, target)
        # An unlink of what was never here is noted, to be passed on. A merge's goes with that of its `same_as`.
        if (linked or (was_linked is None and code != Link.MERGED)) and link(writer, source, program, target):
            if line.corrects and code == Link.SUPERSEDES and ends[1].entry.kind is not Kind.FACT:
                draft.record(EndEntry(target, BEGINNING, by=source))
            if code == Link.DERIVED_FROM and draft.was_erased_on_request(target):
                self._ungrounded.add(source)
        if not linked:
            unlink(writer, source, program, target)
            for entity in undo_joins_between(writer, source, target) if code == Link.SAME_AS else ():
                self._note_name(entity)
        edge_flips(draft, source, code, target).settle(draft, line.flips)
        self._changed += source not in self._arrivals.stored and linked != bool(was_linked)

    def _end(self, end: str | Inner, line: Linkage) -> int | None:
        if isinstance(end, str):
            return self._arrivals.memory(end)
        if line.type != "contains" or line.is_registered:
            raise malformed("only a contains edge can have a world as an end")
        return self._arrivals.world(end).number

    def _has_lost_its_grounds(self, number: int) -> bool:
        """As it would have, had it come before its source was erased here."""
        draft, graph, stored = self._draft, self._writer.graph, self._draft.node(number)
        if number not in self._arrivals.stored or stored.entry.kind not in (Kind.FACT, Kind.ENTITY, Kind.SUMMARY):
            return False
        grounds = [*graph.targets(number, Link.DERIVED_FROM), *graph.sources(number, Link.IMPLIES)]
        return stored.entry.kind is Kind.SUMMARY or all(each.body is None for each in draft.nodes(grounds))

    def _note_name(self, number: int) -> None:
        stored = self._draft.node(number)
        if stored.entry.kind is Kind.ALIAS:
            stored = self._draft.node(stored.entry.about or 0)
        if stored.body is not None and stored.entry.kind in (Kind.ENTITY, Kind.DOCUMENT):
            content = stored.content()
            self._names[stored.entry.kind, stored.entry.home or 0, content.subject or content.text] = None

    def _relate(self, only: Kind | None = None) -> None:
        """A document waits for the end, since the edge to the version that it replaces comes after it."""
        stored = self._arrivals.stored
        new, self._noted = list(islice(reversed(stored.items()), len(stored) - self._noted)), len(stored)
        for number, line in reversed(new):
            if line.kind in ("entity", "alias", "document"):
                self._note_name(number)
        for kind, home, name in [each for each in self._names if only in (None, each[0])]:
            del self._names[kind, home, name]
            relate = join_entities if kind is Kind.ENTITY else oppose_documents
            relate(self._writer, self._worlds.at(self._draft, home), name)


class _CarriedErasure(Erasure):
    """What another store put under the same name is no earlier version of a document."""

    def _showing(self, number: int, stored: Stored) -> BitMap:
        if stored.entry.kind is not Kind.DOCUMENT:
            return super()._showing(number, stored)
        line = BitMap(closure([number], lambda each: self._graph.targets(each, Link.SUPERSEDES, past=True)))
        return BitMap() if number in self._versioned else line & super()._showing(number, stored)
