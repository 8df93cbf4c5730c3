"""Finds or stores the node that each line stands for, and remembers which nodes the file has brought."""

from collections import Counter
from collections.abc import Container

from blake3 import blake3
from msgspec.structs import replace
from pyroaring import BitMap

from worlddb import limits
from worlddb.requests import Path
from worlddb.text.names import fold_name
from worlddb.upkeep.exports.checks import checked_body, checked_kind, damaged
from worlddb.upkeep.exports.erased import ErasedIds
from worlddb.upkeep.exports.lines import NodeLine, to_us
from worlddb.upkeep.exports.marks import groups_of, structure_mark
from worlddb.write.items import Item, PackedVectors
from worlddb.write.writer import Writer
from worlddb_ledger import (
    NONCE_BYTES,
    PLACES,
    Body,
    Cause,
    Content,
    Draft,
    FactEntry,
    Kind,
    NodeEntry,
    Place,
    Rejected,
    Value,
    entity_key,
    keep_stubs_named,
    unpack_attachments,
)

IN_SESSIONS = (Kind.EVENT, Kind.SUMMARY)
_ELSEWHERE = "Restore into a path that does not exist yet, or into a new store."


class RestoredNodes:
    def __init__(self, salts: Container[bytes], erased: ErasedIds, within: Path) -> None:
        """`salts` are those of the store's worlds. Two worlds with one salt would find each other's keys and names."""
        self._salts, self._erased, self._within = salts, erased, within
        self._new_salts: set[bytes] = set()
        # All that the file has brought, and those of them that it has no content for.
        self._ours, self._stubs = BitMap(), BitMap()
        # The file's nodes that the store has under another id.
        self._matched: dict[str, int] = {}
        # The worlds that have another salt here than in the file.
        self._resalted = BitMap()
        self.added = Counter[Kind]()

    def number(self, draft: Draft, node_id: str | None, kinds: Container[Kind], *, live: bool = False) -> int:
        """A line can refer only to an earlier one, and so never to a node of another world."""
        number = self.find(draft, node_id or "")
        if number is None or number not in self._ours:
            raise damaged(f"It refers to the node {node_id}, which no earlier line holds")
        stored = draft.node(number)
        if stored.entry.kind not in kinds:
            raise damaged(f"The node {node_id} is of the wrong kind for this use")
        if live and stored.body is None:
            raise Rejected(f"It depends on the node {node_id}, which is erased. Restore into a new store.")
        return number

    def restore(self, writer: Writer, line: NodeLine, vectors: PackedVectors | None) -> None:
        kind = checked_kind(line)
        body = None if line.content is None else checked_body(line, kind, line.content)
        if line.home is not None:
            own, body = self._renewed(writer.draft, line, body)
            number = self._inner(writer, own, kind, body, vectors)
        elif self._ours or kind is not Kind.WORLD or body is None:
            raise damaged("Only the first node, which is the exported world, has no home")
        else:
            number = self._top(writer, line, body)
        if number is not None:
            self._ours.add(number)
            if line.content is None:
                self._stubs.add(number)
            stored = writer.draft.node(number)
            if stored.entry.id.hex() != line.id:
                self._matched[line.id] = number
            if kind is Kind.WORLD and body is not None and stored.nonce != body.nonce:
                self._resalted.add(number)

    def find(self, draft: Draft, node_id: str) -> int | None:
        return self._matched.get(node_id, draft.number_of(bytes.fromhex(node_id)))

    def _renewed(self, draft: Draft, line: NodeLine, body: Body | None) -> tuple[NodeLine, Body | None]:
        """An erased id cannot return, so what is needed again gets another: the same one at each import."""
        if body is None or (content := line.content) is None or line.id in self._erased.gone:
            return line, body
        if content.value and content.value[0] == "entity" and content.value[1] in self._matched:
            if draft.number_of(body.id) is None:
                content = replace(content, value=("entity", draft.node(self._matched[content.value[1]]).entry.id.hex()))
                body = Body.of(content, body.nonce)
        elif line.id in self._erased.needed:
            while (number := draft.number_of(body.id)) is not None and draft.node(number).body is None:
                body = Body.of(content, blake3(body.nonce).digest(NONCE_BYTES))
        return replace(line, id=body.id.hex(), content=content), body

    def _top(self, writer: Writer, line: NodeLine, body: Body) -> int:
        """It takes the name of the path that is restored into, and keeps its salt."""
        draft, path, worlds = writer.draft, writer.path, writer.store.worlds
        if (found := worlds.find(draft, path, draft.node_count)) is not None:
            return found.number
        self._claim_salt(body.nonce)
        content = Content("world", path[-1] if path else "")
        body = Body.of(content, body.nonce)
        if draft.number_of(body.id) is not None:
            raise Rejected("This world was erased in this store, and its ids cannot return. Restore into a new store.")
        if not path:
            return draft.add_node(NodeEntry(body.id, Kind.WORLD, None), body)
        parent = worlds.ensure(draft, path[:-1])
        entry = NodeEntry(body.id, Kind.WORLD, parent.number)
        return draft.add_node(entry, body, [structure_mark(parent, entry, content) or b""])

    def _inner(
        self, writer: Writer, line: NodeLine, kind: Kind, body: Body | None, vectors: PackedVectors | None
    ) -> int | None:
        draft, worlds = writer.draft, writer.store.worlds
        homes = PLACES if kind in IN_SESSIONS else (Kind.WORLD,)
        home = self.number(draft, line.home, homes)
        if (number := draft.number_of(bytes.fromhex(line.id))) is not None:
            was_in = draft.node(number).entry.home
            is_as_told = was_in == draft.number_of(bytes.fromhex(line.home or "")) and self._is_reached(writer, was_in)
            if was_in != home and not is_as_told:
                raise Rejected(
                    f"The node {line.id} is, or was, in another world of this store, and an id is in a store only "
                    "once. Restore into that world, or into a new store."
                )
            return number
        world = worlds.world_of(draft, home)
        original = draft.number_of(bytes.fromhex(line.copy_of)) if line.copy_of else None
        if original is not None and draft.node(original).entry.home in world.lineage:
            return None
        if line.content is not None and line.id in self._erased.gone:
            key = Item(line.content).mark(world) if world.salt and not line.foreign_key else None
            if key is not None and (number := draft.find(key)) is not None and draft.node(number).body is None:
                return number
            entry = self._entry(draft, replace(line, content=None), kind, home)
            is_named = kind not in (Kind.SESSION, Kind.TIMELINE, Kind.ENTITY)
            return add_stub(draft, replace(entry, key=key if key and draft.find(key) is None else None), is_named)
        entry = self._entry(draft, line, kind, home)
        if body is None or line.content is None:
            return add_stub(draft, replace(entry, key=self._erased_key(draft, line, world)), line.asked)
        self.number(draft, line.home, homes, live=True)
        return self._live(writer, line, line.content, entry, body, world, vectors)

    def _is_reached(self, writer: Writer, place: int | None) -> bool:
        """Whether it lies in the world that the caller is bound to."""
        if not self._within:
            return True
        draft = writer.draft
        bound = writer.store.worlds.find(draft, self._within, draft.node_count)
        while bound is not None and place is not None and place != bound.number:
            place = draft.node(place).entry.home
        return bound is not None and place is not None

    def _entry(self, draft: Draft, line: NodeLine, kind: Kind, home: int) -> NodeEntry:
        node_id, live = bytes.fromhex(line.id), line.content is not None
        at, valid_to = (None if time is None else to_us(time) for time in (line.at, line.valid_to))
        if kind is not Kind.FACT:
            needs_entity = live and kind is not Kind.PROPOSAL
            about = self.number(draft, line.about, [Kind.ENTITY], live=needs_entity) if line.about else None
            return NodeEntry(node_id, kind, home, at, None, about)
        timeline = self.number(draft, line.timeline, [Kind.TIMELINE], live=live)
        if draft.node(timeline).entry.home != home:
            raise damaged("Its timeline is in another world")
        twin = draft.node(self.number(draft, line.same_value_as, [Kind.FACT])) if line.same_value_as else None
        # Between two facts that can be read, their values decide.
        trusted = twin.entry if twin is not None and not (live and twin.body is not None) else None
        value = trusted.value if isinstance(trusted, FactEntry) else draft.node_count
        return FactEntry(node_id, kind, home, at, None, None, timeline, value, valid_to)

    def _erased_key(self, draft: Draft, line: NodeLine, world: Place) -> bytes | None:
        key = bytes.fromhex(line.erased_key) if line.erased_key else None
        if key is not None and world.number in self._resalted:
            raise Rejected(f"An erased key cannot be carried into a world that exists already. {_ELSEWHERE}")
        if key is not None and draft.find(key) is not None:
            raise Rejected(f"Its key is erased in the file, and in use in this store. {_ELSEWHERE}")
        return key

    def _live(
        self,
        writer: Writer,
        line: NodeLine,
        content: Content,
        entry: NodeEntry,
        body: Body,
        world: Place,
        vectors: PackedVectors | None,
    ) -> int:
        draft, mark = writer.draft, structure_mark(world, entry, content)
        if content.key is not None and not line.foreign_key:
            item = Item(content)
            entry = replace(entry, key=item.mark(world))
            match = item.match(draft, world, entry.key)
            # A list whose first item was erased before the export still has its others.
            if match is not None and (same := draft.number_of(match.entry.id) or 0) not in self._stubs:
                return same
        elif line.occurrence is not None and entry.kind in IN_SESSIONS:
            mark = world.marks.fingerprint(body.fingerprint, line.occurrence)
        if mark is not None and (number := draft.find(mark)) is not None:
            return number
        self._check_fits_in(draft, entry, content, body, world)
        value_key = None
        if isinstance(entry, FactEntry):
            value_key = self._value_key(draft, content)
            entry = with_value(draft, entry, value_key, world)
        vector = None if vectors is None else unpack_attachments(*vectors).vectors[0]
        groups = groups_of(writer.store, world, entry, content, value_key, vector)
        self.added[entry.kind] += 1
        return draft.add_node(entry, body, [] if mark is None else [mark], groups, value_key)

    def _value_key(self, draft: Draft, content: Content) -> bytes:
        value = Value(*content.value or ("plain", ""))
        is_entity = value.form == "entity"
        return entity_key(self.number(draft, value.data, [Kind.ENTITY], live=True)) if is_entity else value.key()

    def _check_fits_in(self, draft: Draft, entry: NodeEntry, content: Content, body: Body, world: Place) -> None:
        if entry.kind is Kind.WORLD:
            limits.check_limit(len(world.path) + 1, limits.PATH_SEGMENTS, "Segments in the path", "Nest less deeply.")
            self._claim_salt(body.nonce)
        elif entry.kind is Kind.PROPOSAL:
            for end in ("source", "target"):
                self.number(draft, content.metadata[end], [Kind.ENTITY])
        elif entry.kind in (Kind.ENTITY, Kind.DOCUMENT):
            is_entity, name = entry.kind is Kind.ENTITY, content.subject or content.text
            mark = world.marks.name(fold_name(name)) if is_entity else world.marks.document(name)
            # Two of one name, each with its own past, would make every later use of the name ambiguous.
            if (last := next(draft.group(mark, newest_first=True), None)) is not None and last not in self._ours:
                raise Rejected(f"The world already has another {entry.kind.name.lower()} {name!r:.80}. {_ELSEWHERE}")

    def _claim_salt(self, salt: bytes) -> None:
        if salt in self._salts or salt in self._new_salts:
            raise Rejected("This world is already in this store, under another path. Restore there, or in a new store.")
        self._new_salts.add(salt)


def with_value(draft: Draft, entry: FactEntry, value_key: bytes, world: Place) -> FactEntry:
    twin = next((draft.node(each).entry for each in draft.group(world.marks.value(entry.timeline, value_key))), None)
    return replace(entry, value=twin.value) if isinstance(twin, FactEntry) else entry


def add_stub(draft: Draft, entry: NodeEntry, was_asked: bool) -> int:
    keep_stubs_named(draft, entry)
    number = draft.add_node(entry, Body(entry.id, b"", b""))
    draft.erase(number, Cause.ASKED if was_asked else Cause.TIDIED)
    return number
