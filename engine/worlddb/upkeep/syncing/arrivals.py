"""Finds or stores the node that each arrival stands for. Nothing outside the receiving world is found."""

import secrets

from msgspec.structs import replace

from worlddb.inputs.values import as_metadata, as_name, as_path
from worlddb.upkeep.exports.checks import checked_body, checked_kind
from worlddb.upkeep.exports.lines import NodeLine, to_us
from worlddb.upkeep.exports.marks import groups_of
from worlddb.upkeep.exports.nodes import IN_SESSIONS, add_stub, with_value
from worlddb.upkeep.syncing.messages import Arrival, Inner, malformed
from worlddb.upkeep.syncing.ties import tie_arrival, tie_timelines
from worlddb.write.items import PackedVectors
from worlddb.write.stand_ins import find_node, note_stand_in
from worlddb.write.writer import Writer
from worlddb_ledger import (
    MEMORIES,
    Body,
    Cause,
    Content,
    FactEntry,
    Kind,
    NodeEntry,
    Place,
    Value,
    entity_key,
    unpack_attachments,
)

_TRAVELLING = {*MEMORIES, Kind.TIMELINE, Kind.ALIAS}


class _Gone(Exception):
    """The node needs an entity that a caller erased here."""


def checked_arrival(line: NodeLine) -> Body | None:
    """Holds the content to the limits that the call which first wrote it had."""
    if (kind := checked_kind(line)) not in _TRAVELLING:
        raise malformed(f"a {line.kind} does not travel as a node")
    if (content := line.content) is None:
        return None
    names = (content.type, content.speaker, content.role, content.session, content.key, content.subject, content.kind)
    for name in (*names, content.predicate, None if kind in MEMORIES - {Kind.ENTITY} else content.text):
        if name is not None:
            as_name(name, "A name in what arrived")
    as_metadata(content.metadata)
    is_event = kind is Kind.EVENT and content.type not in ("world", "session", "entity", "summary")
    if not (is_event or content.type == line.kind) or (kind is Kind.SUMMARY and content.implied):
        raise malformed(f"the type {content.type!r:.40} does not fit the kind {line.kind}")
    return checked_body(line, kind, content)


class Arrivals:
    def __init__(self, writer: Writer, bodies: dict[str, Body | None], vectors: dict[str, PackedVectors]) -> None:
        """Both are by the id in the node's line."""
        self._writer, self._draft, self._worlds = writer, writer.draft, writer.store.worlds
        self._bodies, self._vectors = bodies, vectors
        # The entities and timelines of this parcel, by their first ids and by the sender's.
        self._offered: dict[str, Arrival] = {}
        # The nodes that were stored with their content.
        self.stored: dict[int, NodeLine] = {}
        self.skipped = 0

    def world(self, inner: Inner) -> Place:
        return self._worlds.ensure(self._draft, as_path((*self._writer.path, *inner)))

    def find(self, first: str) -> int | None:
        return find_node(self._draft, self._worlds, self._writer.world, first)

    def memory(self, first: str) -> int | None:
        number = self.find(first)
        return number if number is not None and self._draft.node(number).entry.kind in MEMORIES else None

    def take(self, arrival: Arrival) -> None:
        line = arrival.node
        first = line.copy_of or line.id
        if line.kind in ("entity", "timeline"):
            self._offered[first] = self._offered[line.id] = arrival
        if arrival.needed or self.find(first) is not None:
            return
        if not self._was_erased(self._draft.number_of(bytes.fromhex(first))):
            try:
                self._store(arrival)
            except _Gone:
                self.skipped += 1
                self._store(_as_erased(arrival))

    def _was_erased(self, number: int | None) -> bool:
        """Whether a caller erased it, in a world that is this one or is gone."""
        if number is None or (stored := self._draft.node(number)).body is not None:
            return False
        return self._draft.cause_of(number) is not Cause.TIDIED and self._is_in_erased_world(stored.entry)

    def _is_in_erased_world(self, entry: NodeEntry) -> bool:
        around = self._draft.nodes(self._worlds.at(self._draft, entry.home or 0).lineage)
        return any(each.body is None and each.entry.kind is Kind.WORLD for each in around)

    def _needed(self, first: str | None, kind: Kind, *, live: bool) -> int:
        """An entity or a timeline that went here for being unused, or with its world, is stored again."""
        draft, arrival = self._draft, self._offered.get(first or "")
        if arrival is None or arrival.node.kind != kind.name.lower():
            raise malformed(f"it lacks the {kind.name.lower()} {first}")
        if (number := self.find(arrival.node.copy_of or arrival.node.id)) is not None:
            if (stored := draft.node(number)).entry.kind is not kind:
                raise malformed(f"the node {first} is no {kind.name.lower()}")
            needs = [stored, *draft.nodes([stored.entry.about] if stored.entry.about else [])]
            if not live or all(each.body is not None for each in needs):
                return number
            is_asked = kind is Kind.ENTITY and draft.cause_of(number) is Cause.ASKED
            if is_asked and not self._is_in_erased_world(stored.entry):
                raise _Gone
        if live and arrival.node.content is None:
            # It was erased while the parcel was being read, and the fact with it.
            raise _Gone
        try:
            again = self._store(arrival)
        except _Gone:
            if live:
                raise
            return self._store(_as_erased(arrival))
        if number is not None and kind is Kind.TIMELINE:
            tie_timelines(self._writer, number, again)
        return again

    def _store(self, arrival: Arrival) -> int:
        draft, line, world = self._draft, arrival.node, self.world(arrival.world)
        first, content = line.copy_of or line.id, line.content
        entry = self._entry(line, world)
        if content is None:
            is_free = draft.number_of(bytes.fromhex(first)) is None
            entry = replace(entry, id=bytes.fromhex(first) if is_free else secrets.token_bytes(32))
            number = add_stub(draft, entry, line.asked)
        elif (same := self._same(entry, content, world)) is not None:
            note_stand_in(draft, self._writer.world, first, draft.node(same).entry.id, is_new=False)
            return same
        else:
            number = self._store_live(line, entry, content, world)
        if (node_id := draft.node(number).entry.id).hex() != first:
            note_stand_in(draft, self._writer.world, first, node_id, is_new=True)
        if line.same_value_as and (twin := self.find(line.same_value_as)) and twin != number:
            tie_arrival(self._writer, number, twin)
        return number

    def _entry(self, line: NodeLine, world: Place) -> NodeEntry:
        """It has no key: a key belongs to the store where it was given."""
        draft, kind, live = self._draft, checked_kind(line), line.content is not None
        at, valid_to = (None if time is None else to_us(time) for time in (line.at, line.valid_to))
        if kind is not Kind.FACT:
            about = self._needed(line.about, Kind.ENTITY, live=live) if line.about else None
            session = line.content and kind in IN_SESSIONS and line.content.session
            home = self._worlds.ensure_session(draft, world, session) if session else world.number
            # An alias lives with its entity.
            home = draft.node(about).entry.home or 0 if about and kind is Kind.ALIAS else home
            return NodeEntry(b"", kind, home, at, None, about)
        if line.content is not None and line.content.value and line.content.value[0] == "entity":
            self._needed(line.content.value[1], Kind.ENTITY, live=True)
        timeline = self._needed(line.timeline, Kind.TIMELINE, live=live)
        twin = draft.node(number) if line.same_value_as and (number := self.find(line.same_value_as)) else None
        # Between two facts that can be read, their values decide.
        trusted = twin.entry if twin is not None and not (live and twin.body is not None) else None
        value = trusted.value if isinstance(trusted, FactEntry) and trusted.timeline == timeline else draft.node_count
        return FactEntry(b"", kind, draft.node(timeline).entry.home, at, None, None, timeline, value, valid_to)

    def _same(self, entry: NodeEntry, content: Content, world: Place) -> int | None:
        """The timeline that this store began for itself."""
        is_timeline = entry.kind is Kind.TIMELINE
        return self._draft.find(world.marks.timeline(entry.about or 0, content.text)) if is_timeline else None

    def _store_live(self, line: NodeLine, entry: NodeEntry, content: Content, world: Place) -> int:
        draft, value_key, body = self._draft, None, self._bodies[line.id]
        if entry.kind not in IN_SESSIONS:
            world = self._worlds.at(draft, entry.home or 0)
        if isinstance(entry, FactEntry):
            if draft.node(entry.timeline).content().text != content.predicate:
                raise malformed("a fact is on the timeline of another predicate")
            if (value := Value(*content.value or ("plain", ""))).form == "entity":
                entity = self._needed(value.data, Kind.ENTITY, live=True)
                content = replace(content, value=("entity", draft.node(entity).entry.id.hex()))
            value_key = entity_key(entity) if value.form == "entity" else value.key()
            entry = with_value(draft, entry, value_key, world)
        if body is None or content != body.content or draft.number_of(body.id) is not None:
            body = Body.of(content)
        entry, vectors = replace(entry, id=body.id), self._vectors.get(line.id)
        vector = unpack_attachments(*vectors).vectors[0] if vectors and entry.kind is Kind.ENTITY else None
        marks = [world.marks.timeline(entry.about or 0, content.text)] if entry.kind is Kind.TIMELINE else []
        groups = groups_of(self._writer.store, world, entry, content, value_key, vector)
        number = draft.add_node(entry, body, marks, groups, value_key)
        self.stored[number] = line
        return number


def _as_erased(arrival: Arrival) -> Arrival:
    return replace(arrival, node=replace(arrival.node, content=None, nonce=None, asked=True))
