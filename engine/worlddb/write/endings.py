"""Three ways to take something back: `amend`, `retire` and `retract`."""

import secrets
from contextlib import suppress

from msgspec.structs import replace

from worlddb.requests import Amend, Claim, Retire, Retract
from worlddb.store import Store
from worlddb.write.facts import fact_item, store_fact
from worlddb.write.items import Item, embed
from worlddb.write.programs import link, unlink, withdraw_inferred
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger.entries import EndEntry, FactEntry, Kind, Link, NodeEntry, Progress, RetractEntry, Task, TaskEntry
from worlddb_ledger.errors import InvalidInput, Rejected
from worlddb_ledger.moments import BEGINNING, Moment
from worlddb_ledger.records import Stored
from worlddb_ledger.timelines import retired_at


class RetireNode(Write):
    def __init__(self, store: Store, request: Retire) -> None:
        super().__init__(store, request.world)
        self._request = request

    def expect(self, expected: Expected) -> list[str]:
        return [self._request.id]

    def apply(self, writer: Writer) -> Outcome:
        number, stored = writer.locate(self._request.id)
        at = self._request.at or Moment(writer.draft.recorded_at)
        writer.draft.record(EndEntry(number, at.us, offset_s=at.offset_s))
        return [stored.entry.id]


class RetractNode(Write):
    def __init__(self, store: Store, request: Retract) -> None:
        super().__init__(store, request.world)
        self._id = request.id

    def expect(self, expected: Expected) -> list[str]:
        return [self._id]

    def apply(self, writer: Writer) -> Outcome:
        number, stored = writer.locate(self._id)
        writer.draft.record(RetractEntry(number))
        withdraw_inferred(writer, [number])
        # What never was replaced nothing. Its own successors take over, or two versions would hold at once.
        successors = [] if stored.entry.kind is Kind.FACT else list(writer.graph.sources(number, Link.SUPERSEDES))
        for replaced in list(writer.graph.targets(number, Link.SUPERSEDES)):
            unlink(writer, number, Link.SUPERSEDES, replaced)
            for successor in (each for each in successors if not writer.draft.is_retracted(each)):
                link(writer, successor, Link.SUPERSEDES, replaced)
        return [stored.entry.id]


class AmendNode(Write):
    """The new node keeps all of the old but its text and key. On a fact, it is the value that is corrected."""

    def __init__(self, store: Store, request: Amend) -> None:
        super().__init__(store, request.world)
        self._request = request
        self._item: Item | None = None
        # An id for the successor even before the node that it amends can be read, as in a transaction that adds it.
        self._promised = secrets.token_bytes(32)

    def prepare(self) -> None:
        ledger = self.store.ledger
        number = ledger.number_of(bytes.fromhex(self._request.id))
        if number is not None and (stored := ledger.node(number)).body is not None and self._item is None:
            # `apply` raises it again, once it knows that this world may see the node.
            with suppress(InvalidInput):
                self._item = self._successor(stored)
                self._promised = self._item.body.id

    def expect(self, expected: Expected) -> list[str]:
        return [self._promised.hex()]

    def apply(self, writer: Writer) -> Outcome:
        old, stored = writer.locate(self._request.id)
        entry, graph = stored.entry, writer.graph
        if entry.kind in (Kind.ENTITY, Kind.DOCUMENT):
            remedy = "Give it an alias with world.entity." if entry.kind is Kind.ENTITY else "Put a new version."
            raise InvalidInput(f"The {entry.kind.name.lower()} {self._request.id} cannot be amended. {remedy}")
        if entry.kind is Kind.SUMMARY and stored.content().implied:
            raise InvalidInput(f"Consolidation wrote the summary {self._request.id}. Amend its sources instead.")
        if next(graph.sources(old, Link.SUPERSEDES), None) is not None:
            raise Rejected(f"The node {self._request.id} is already superseded. Amend the one that replaced it.")
        if writer.draft.is_retracted(old):
            raise Rejected(f"The node {self._request.id} is retracted. Store the right one anew.")
        item = self._item or self._successor(stored)
        if isinstance(entry, FactEntry):
            at_home = Writer(self.store, writer.draft, self.store.worlds.at(writer.draft, entry.home or 0).path, {})
            sources = list(graph.targets(old, Link.DERIVED_FROM))
            new = store_fact(at_home, item, entry.timeline, stored.start, self._value_key(stored), sources, None)
            writer.draft.record(RetractEntry(old))
            withdraw_inferred(writer, [old])
            if (end := retired_at(writer.draft, entry.timeline, old, stored.start)) is not None:
                writer.draft.record(EndEntry(new, end))
        else:
            new = item.store(writer, NodeEntry(item.body.id, entry.kind, entry.home, entry.at))
            for source in list(graph.targets(old, Link.DERIVED_FROM)):
                link(writer, new, Link.DERIVED_FROM, source)
            if (retired := next(writer.draft.retirements(old), None)) is not None:
                writer.draft.record(EndEntry(new, retired.us, offset_s=retired.offset_s))
            if self.store.extractor is not None and entry.kind is Kind.EVENT:
                writer.draft.record(TaskEntry(Task.EXTRACT, new, Progress.PENDING))
        link(writer, new, Link.SUPERSEDES, old)
        if not isinstance(entry, FactEntry):
            # A correction stands in at every valid time, even for a node with no date or a future one.
            writer.draft.record(EndEntry(old, BEGINNING, by=new))
        for container in list(graph.sources(old, Link.CONTAINS)):
            link(writer, container, Link.CONTAINS, new)
        writer.aliases[self._promised] = item.body.id
        return [item.body.id]

    def _value_key(self, old: Stored) -> bytes:
        return self._request.value.key() if self._request.value else old.value_key or b""

    def _successor(self, old: Stored) -> Item:
        was, value, metadata = old.content(), self._request.value, self._request.metadata
        kept = replace(was, key=None, part=None, metadata=was.metadata if metadata is None else metadata)
        if value is None:
            item = Item(replace(kept, implied=False))
        elif was.subject is not None and was.predicate is not None:
            item = fact_item(Claim(was.subject, was.predicate, value, was.at, was.valid_to, metadata=kept.metadata))
        elif value.form != "plain" or not isinstance(value.data, str):
            raise InvalidInput("Only a fact can be amended with a number, a boolean or a time. Give this node text.")
        else:
            item = Item(replace(kept, text=value.data))
        embed(self.store, [item])
        return item
