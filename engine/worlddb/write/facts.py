"""Stores definitions and assertions. What holds when is worked out from them by each read."""

from datetime import date

from msgspec.structs import replace

from worlddb.core.store import Store
from worlddb.requests import AssertFacts, Claim, Define
from worlddb.results import Entity
from worlddb.text.names import fold_name
from worlddb.write.graph.programs import link
from worlddb.write.identity.entities import embed_unknown, entity_item, resolve
from worlddb.write.items import Item, embed_unmatched, expected_ids, key_reused
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import (
    Body,
    Content,
    FactEntry,
    Graph,
    InvalidInput,
    Kind,
    Link,
    Moment,
    NodeEntry,
    Place,
    Reader,
    Stored,
    Value,
    entity_key,
    is_single,
    own_definition,
    sharing_gil,
)


class DefinePredicate(Write):
    def __init__(self, store: Store, request: Define) -> None:
        super().__init__(store, request.world)
        self._content = Content("definition", request.predicate, value=("plain", request.single))
        self._body, self._outside = Body.of(self._content), request.outside

    def expect(self, expected: Expected) -> list[str]:
        ledger = self.store.ledger
        world = self.store.worlds.find(ledger, self.world, ledger.durable.node_count)
        same = world and self._same(ledger, world, ledger.durable.node_count)
        return [(same.entry.id if same else self._body.id).hex()]

    def apply(self, writer: Writer) -> Outcome:
        draft, world = writer.draft, writer.world
        if (same := self._same(draft, world, draft.node_count)) is not None:
            return [same]
        self._shield(writer)
        entry = NodeEntry(self._body.id, Kind.DEFINITION, world.number)
        draft.add_node(entry, self._body, groups=[world.marks.definition(self._content.text)])
        return [self._body.id]

    def _shield(self, writer: Writer) -> None:
        """Give each world that is left out, as its own, the definition that it has inherited so far."""
        draft, predicate = writer.draft, self._content.text
        was_single = is_single(draft, self.store.worlds, writer.world.number, predicate, draft.node_count)
        for name in self._outside if self._content.value != ("plain", was_single) else ():
            inner = Writer(self.store, draft, (*self.world, name), writer.notes)
            if own_definition(draft, inner.world, predicate, draft.node_count) is None:
                DefinePredicate(self.store, Define(inner.path, predicate, was_single)).apply(inner)

    def _same(self, reader: Reader, world: Place, node_count: int) -> Stored | None:
        latest = own_definition(reader, world, self._content.text, node_count)
        return latest if latest is not None and latest.content() == self._content else None


class AssertClaims(Write):
    def __init__(self, store: Store, request: AssertFacts) -> None:
        super().__init__(store, request.world)
        self._claims, self._skips_erased = request.claims, request.skips_erased
        self._items = [fact_item(claim) for claim in request.claims]
        names = {fold_name(c.subject): c.subject for c in reversed(request.claims) if isinstance(c.subject, str)}
        self._subjects = {folded: entity_item(name, implied=True) for folded, name in names.items()}

    def prepare(self) -> None:
        embed_unmatched(self.store, self.world, self._items)
        embed_unknown(self.store, self.world, list(self._subjects.values()))

    def expect(self, expected: Expected) -> list[str]:
        for folded, item in self._subjects.items():
            subject = Entity(item.body.id.hex(), item.content.text, None)
            expected.setdefault((self.world, Entity, folded), {subject.id: subject})
        return expected_ids(self.store, self.world, self._items, expected)

    def apply(self, writer: Writer) -> Outcome:
        subjects: dict[str | Entity, int] = {}
        outcome: Outcome = []
        for claim, item in sharing_gil(zip(self._claims, self._items, strict=True)):
            promised, mark = item.body.id, item.mark(writer.world)
            if (erased := _erased_match(writer, item, mark)) is not None:
                item.pass_over(writer, erased, self._skips_erased)
                writer.notes.aliases[promised] = erased.entry.id
                self.passed_over += 1
                outcome.append(erased.entry.id)
                continue
            value_key = _value_key(writer, claim.value, item)
            match = item.match(writer.draft, writer.world, mark)
            expired = [each for each in claim.sources if writer.resolve(each) in writer.notes.expired]
            sources = dict(writer.locate(each, "source") for each in claim.sources if each not in expired)
            if match is not None:
                gone = (writer.draft.number_of(writer.resolve(each)) for each in expired)
                if not _is_retry(writer, claim, match, set(sources), set(filter(None, gone))):
                    raise key_reused(claim.key)
            elif expired and not sources:
                writer.notes.expired.add(promised)
                self.passed_over += 1
                continue
            else:
                if claim.subject not in subjects:
                    subjects[claim.subject] = self._subject(writer, claim.subject)
                timeline = _timeline(writer, subjects[claim.subject], claim.predicate)
                start = _start(writer, claim, list(sources.values()))
                store_fact(writer, item, timeline, start, value_key, list(sources), mark)
            writer.notes.aliases[promised] = match.entry.id if match else item.body.id
            outcome.append(match or item.body.id)
        return outcome

    def _subject(self, writer: Writer, subject: str | Entity) -> int:
        if isinstance(subject, str):
            item = self._subjects[fold_name(subject)]
            number = resolve(writer, item)
            writer.notes.aliases[item.body.id] = writer.draft.node(number).entry.id
            return number
        return _locate_entity(writer, subject)[0]


def fact_item(claim: Claim) -> Item:
    subject = claim.subject if isinstance(claim.subject, str) else claim.subject.name
    value = Value("entity", claim.value.id) if isinstance(claim.value, Entity) else claim.value
    shown = claim.value.name if isinstance(claim.value, Entity) else claim.value.literal()
    if isinstance(shown, bool | date):
        shown = str(shown).lower() if isinstance(shown, bool) else shown.isoformat()
    content = Content(
        "fact",
        f"{subject} {claim.predicate.replace('_', ' ')}: {shown}",
        at=claim.valid_from,
        key=claim.key,
        metadata=claim.metadata,
        subject=subject,
        predicate=claim.predicate,
        value=(value.form, value.data),
        valid_to=claim.valid_to,
        implied=claim.is_extracted,
    )
    return Item(content)


def store_fact(
    writer: Writer, item: Item, timeline: int, start: int, value_key: bytes, sources: list[int], key: bytes | None
) -> int:
    draft, end = writer.draft, item.content.valid_to
    if end is not None and end.us <= start:
        raise InvalidInput(
            f"The fact {item.content.text[:80]!r} ends at {end.to_datetime().isoformat()}, which is not after its "
            f"start, {Moment(start).to_datetime().isoformat()}. Give a valid_from that is before valid_to."
        )
    same_value = writer.world.marks.value(timeline, value_key)
    twin = next((draft.node(number).entry for number in draft.group(same_value)), None)
    value = twin.value if isinstance(twin, FactEntry) else draft.node_count
    entry = FactEntry(item.body.id, Kind.FACT, writer.world.number, start, key, None, timeline, value, end and end.us)
    number = item.store(writer, entry, groups=[same_value], value_key=value_key)
    for source in sources:
        link(writer, number, Link.DERIVED_FROM, source)
    return number


def _erased_match(writer: Writer, item: Item, mark: bytes | None) -> Stored | None:
    """Looked for first, since the fact's entities may be erased too."""
    number = None if mark is None else writer.draft.find(mark)
    is_erased = number is not None and writer.draft.node(number).body is None
    return item.match(writer.draft, writer.world, mark) if is_erased else None


def _value_key(writer: Writer, value: Value | Entity, item: Item) -> bytes:
    if isinstance(value, Value):
        return value.key()
    number, stored = _locate_entity(writer, value)
    if stored.entry.id.hex() != value.id:
        # A transaction promised this id, and then the entity turned out to exist.
        item.content = replace(item.content, value=("entity", stored.entry.id.hex()))
        item.body = Body.of(item.content)
    return entity_key(number)


def _locate_entity(writer: Writer, entity: Entity) -> tuple[int, Stored]:
    number, stored = writer.locate(entity.id, "entity")
    if stored.entry.kind is not Kind.ENTITY:
        raise InvalidInput(f"The node {entity.id} is not an entity. Get one from world.entity.")
    return number, stored


def _timeline(writer: Writer, subject: int, predicate: str) -> int:
    mark = writer.world.marks.timeline(subject, predicate)
    if (number := writer.draft.find(mark)) is not None:
        return number
    body = Body.of(Content("timeline", predicate))
    return writer.draft.add_node(NodeEntry(body.id, Kind.TIMELINE, writer.world.number, about=subject), body, [mark])


def _start(writer: Writer, claim: Claim, sources: list[Stored]) -> int:
    if claim.valid_from is not None:
        return claim.valid_from.us
    return min((source.start for source in sources), default=writer.draft.recorded_at)


def _is_retry(writer: Writer, claim: Claim, fact: Stored, sources: set[int], expired: set[int]) -> bool:
    """Compares what a fingerprint leaves out: the sources, and which of several namesakes the subject is."""
    draft, entry = writer.draft, fact.entry
    if isinstance(claim.subject, Entity) and isinstance(entry, FactEntry):
        subject = _locate_entity(writer, claim.subject)[0]
        if draft.node(entry.timeline).entry.about not in writer.graph.identity(subject):
            return False
    return sources == set(Graph(draft, fact.tx).targets(draft.number_of(entry.id) or 0, Link.DERIVED_FROM)) - expired
