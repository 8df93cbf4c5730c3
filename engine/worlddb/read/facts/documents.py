"""Reads the versions of a named value."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from worlddb.core.snapshot import Snapshot
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.node_status import status_of
from worlddb.read.nodes import node_fields
from worlddb.read.select.selection import Reading
from worlddb.requests import GetDocument, GetVersions
from worlddb.results import Document, Reason
from worlddb_ledger import InvalidInput, Link, NotFound


def get_document(snapshot: Snapshot, request: GetDocument) -> Document:
    reading = Reading(snapshot, request.filter)
    authority = Authority(reading)
    active = [_load(authority, number) for number in _active(reading, request.name)]
    if not active:
        raise NotFound(f"This very world has no active version of {request.name!r}. Put one, or look in versions.")
    # As JSON, in which 1 is not true.
    if len(active) > 1 and len({msgspec.json.encode((each.text, each.value)) for each in active}) > 1:
        raise InvalidInput(
            f"{Reason.UNRESOLVED_CONFLICT}: {request.name!r} has {len(active)} active versions, and they differ. "
            f"Read them with versions({request.name!r}), then put the value that should replace them."
        )
    return min(active, key=lambda each: each.id)


def get_versions(snapshot: Snapshot, request: GetVersions) -> list[Document]:
    authority = Authority(Reading(snapshot, request.filter))
    numbers = filter(authority.reading.believes, _stored(authority.reading, request.name))
    return [_load(authority, number) for number in islice(numbers, request.limit)]


def _active(reading: Reading, name: str) -> Iterator[int]:
    """Only the newest, unless it or a later one has ever been contradicted, as a sync does with rivals."""
    has_rivals = False
    for number in _stored(reading, name):
        has_rivals = has_rivals or any(reading.graph.neighbours(number, Link.CONTRADICTS, past=True))
        if reading.believes(number) and number not in reading.withdrawn.hidden:
            yield number
            if not has_rivals:
                return


def _stored(reading: Reading, name: str) -> Iterator[int]:
    """Newest first."""
    if reading.world is not None:
        numbers = reading.snapshot.ledger.group(reading.world.marks.document(name), newest_first=True)
        yield from filter(reading.sees, numbers)


def _load(authority: Authority, number: int) -> Document:
    snapshot = authority.reading.snapshot
    stored = snapshot.ledger.node(number)
    content = stored.content()
    form, apart = content.value or ("text", content.text)
    value = msgspec.json.decode(content.text) if form == "json" else apart
    fields: tuple[Any, ...] = (
        *node_fields(snapshot.worlds, snapshot.ledger, stored, status_of(authority, number, stored)),
        content.subject,
        value,
    )
    return Document(*fields)
