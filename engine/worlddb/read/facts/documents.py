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
from worlddb.results import Document
from worlddb_ledger import NotFound


def get_document(snapshot: Snapshot, request: GetDocument) -> Document:
    reading = Reading(snapshot, request.filter)
    latest = next((each for each in _versions(reading, request.name) if each not in reading.withdrawn.hidden), None)
    if latest is None:
        raise NotFound(f"This very world has no active version of {request.name!r}. Put one, or look in versions.")
    return _load(Authority(reading), latest)


def get_versions(snapshot: Snapshot, request: GetVersions) -> list[Document]:
    authority = Authority(Reading(snapshot, request.filter))
    numbers = _versions(authority.reading, request.name)
    return [_load(authority, number) for number in islice(numbers, request.limit)]


def _versions(reading: Reading, name: str) -> Iterator[int]:
    """Newest first."""
    if reading.world is not None:
        numbers = reading.snapshot.ledger.group(reading.world.marks.document(name), newest_first=True)
        yield from filter(reading.believes, numbers)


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
