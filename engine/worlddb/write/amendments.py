"""`amend`: stores a corrected node in another's place. It keeps all that the caller does not give, but the key."""

import secrets
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from worlddb.core.store import Store
from worlddb.requests import Amend, Claim, Vectors
from worlddb.text.passages import split_passages
from worlddb.write.facts import fact_item, store_fact
from worlddb.write.graph.programs import link, withdraw_inferred
from worlddb.write.items import Item, embed
from worlddb.write.vectors import GivenVectors
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import (
    BEGINNING,
    DEFAULT_SPACE,
    EndEntry,
    FactEntry,
    InvalidInput,
    Kind,
    Link,
    NodeEntry,
    Progress,
    Reader,
    Rejected,
    RetractEntry,
    Stored,
    Task,
    TaskEntry,
    read_attachments,
    retired_at,
    served_spaces,
)

# A model gives one text nearly the same vector each time: rounding depends on what else is in the batch.
_SAME_COSINE = 0.9


class AmendNode(Write):
    def __init__(self, store: Store, request: Amend) -> None:
        super().__init__(store, request.world)
        self._request = request
        self._item: Item | None = None
        # An id for the successor even before the node that it amends can be read, as in a transaction that adds it.
        self._promised = secrets.token_bytes(32)
        if any(len(rows) != 1 for rows in (request.vector or {}).values()):
            raise InvalidInput("vector has several rows. Give one for each space.")
        # Made here only to check them, since `prepare` must not raise.
        GivenVectors(store, request.vector or {}, request.within)

    def prepare(self) -> None:
        ledger = self.store.ledger
        number = ledger.number_of(bytes.fromhex(self._request.id))
        if number is not None and (stored := ledger.node(number)).body is not None and self._item is None:
            # `apply` raises it again, once it knows that this world may see the node.
            with suppress(InvalidInput):
                self._item = self._successor(ledger, number, stored)
                self._promised = self._item.body.id

    def expect(self, expected: Expected) -> list[str]:
        return [self._promised.hex()]

    def apply(self, writer: Writer) -> Outcome:
        old, stored = writer.locate_own(self._request.id)
        self._check(writer, old, stored)
        draft, entry, graph = writer.draft, stored.entry, writer.graph
        item = self._item or self._successor(draft, old, stored)
        says_the_same = item.content.text == stored.content().text
        sources = list(graph.targets(old, Link.DERIVED_FROM))
        if isinstance(entry, FactEntry):
            at_home = Writer(self.store, draft, self.store.worlds.at(draft, entry.home or 0).path, writer.notes)
            at_home.is_outdated = writer.is_outdated
            value_key = self._request.value.key() if self._request.value else stored.value_key or b""
            new = store_fact(at_home, item, entry.timeline, stored.start, value_key, sources, None)
            draft.record(RetractEntry(old))
            withdraw_inferred(writer, [old])
            if (end := retired_at(draft, entry.timeline, old, stored.start)) is not None:
                draft.record(EndEntry(new, end))
        else:
            new = item.store(writer, NodeEntry(item.body.id, entry.kind, entry.home, entry.at))
            for source in sources:
                link(writer, new, Link.DERIVED_FROM, source)
            if (retired := next(draft.retirements(old), None)) is not None:
                draft.record(EndEntry(new, retired.us, offset_s=retired.offset_s))
            is_unread = not says_the_same or draft.progress_of(Task.EXTRACT, old) is not Progress.DONE
            if self.store.extractor is not None and entry.kind is Kind.EVENT and is_unread:
                draft.record(TaskEntry(Task.EXTRACT, new, Progress.PENDING))
        link(writer, new, Link.SUPERSEDES, old)
        if not isinstance(entry, FactEntry):
            # A correction stands in at every valid time, even for a node with no date or a future one.
            draft.record(EndEntry(old, BEGINNING, by=new))
        _carry_edges(writer, old, new, says_the_same)
        writer.notes.aliases[self._promised] = item.body.id
        return [item.body.id]

    def _check(self, writer: Writer, old: int, stored: Stored) -> None:
        kind, node_id = stored.entry.kind, self._request.id
        if kind in (Kind.ENTITY, Kind.DOCUMENT):
            remedy = "Give it an alias with world.entity." if kind is Kind.ENTITY else "Put a new version."
            raise InvalidInput(f"The {kind.name.lower()} {node_id} cannot be amended. {remedy}")
        if kind is Kind.SUMMARY and stored.content().implied:
            raise InvalidInput(f"Consolidation wrote the summary {node_id}. Amend its sources instead.")
        if next(writer.graph.sources(old, Link.SUPERSEDES), None) is not None:
            raise Rejected(f"The node {node_id} is already superseded. Amend the one that replaced it.")
        if writer.draft.is_retracted(old):
            raise Rejected(f"The node {node_id} is retracted. Store the right one anew.")

    def _successor(self, reader: Reader, number: int, old: Stored) -> Item:
        was, value, metadata = old.content(), self._request.value, self._request.metadata
        kept = replace(was, key=None, part=None, implied=False, metadata=was.metadata if metadata is None else metadata)
        if value is None:
            item = Item(kept)
        elif was.subject is not None and was.predicate is not None:
            item = fact_item(Claim(was.subject, was.predicate, value, was.at, was.valid_to, metadata=kept.metadata))
        elif value.form != "plain" or not isinstance(value.data, str):
            raise InvalidInput("Only a fact can be amended with a number, a boolean or a time. Give this node text.")
        else:
            item = Item(replace(kept, text=value.data))
        given = self._callers_vectors(reader, number, was.text) | (self._request.vector or {})
        item.given = GivenVectors(self.store, given, self._request.within)
        embed(self.store, [item])
        return item

    def _callers_vectors(self, reader: Reader, number: int, text: str) -> dict[str, Vectors]:
        found = {space.name: read_attachments(reader, space, [number])[0] for space in served_spaces(reader)}
        own = {name: each.vectors.astype(np.float32) for name, each in found.items() if each and len(each.vectors) == 1}
        if DEFAULT_SPACE in own and (
            DEFAULT_SPACE in (self._request.vector or ()) or self._is_embedded(own[DEFAULT_SPACE][0], text)
        ):
            del own[DEFAULT_SPACE]
        return own

    def _is_embedded(self, vector: Vectors, text: str) -> bool:
        """Nothing records who made a vector, so the model is asked whether it would have."""
        embedding = self.store.embedding
        if not embedding.has_model or not text or len(split_passages(text)) > 1:
            return False
        (made,) = embedding.passages([text.strip()])
        return bool(vector @ made >= _SAME_COSINE * np.linalg.norm(vector) * np.linalg.norm(made))


def _carry_edges(writer: Writer, old: int, new: int, says_the_same: bool) -> None:
    """What was drawn from the old wording rests on the new node only if that says the same."""
    graph = writer.graph
    for container in list(graph.sources(old, Link.CONTAINS)):
        link(writer, container, Link.CONTAINS, new)
    if says_the_same:
        for drawn in list(graph.sources(old, Link.DERIVED_FROM)):
            stored = writer.draft.node(drawn)
            if stored.body is not None and stored.entry.kind is not Kind.SUMMARY:
                link(writer, drawn, Link.DERIVED_FROM, new)
        for implied in list(graph.targets(old, Link.IMPLIES)):
            link(writer, new, Link.IMPLIES, implied)
