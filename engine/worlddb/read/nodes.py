"""Reads nodes back from the ledger for a caller: by number, by id, or page by page."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from worlddb.inputs.values import show_path
from worlddb.read.selection import Reading
from worlddb.requests import Count, Filter, Get, List
from worlddb.results import Node, Page
from worlddb.store import Store
from worlddb_ledger.errors import InvalidInput, NotFound
from worlddb_ledger.moments import Moment
from worlddb_ledger.records import Stored


def node_fields(store: Store, stored: Stored) -> tuple[Any, ...]:
    """The fields of `Node`, in order."""
    content = stored.content()
    return (
        stored.entry.id.hex(),
        content.type,
        content.text,
        show_path(store.worlds.at(store.ledger, stored.entry.home or 0).path),
        content.session,
        content.speaker,
        content.role,
        content.at and content.at.to_datetime(),
        Moment(stored.recorded_at).to_datetime(),
        content.key,
        content.metadata,
    )


def load_nodes(store: Store, numbers: Sequence[int]) -> list[Node]:
    return [Node(*node_fields(store, stored)) for stored in store.ledger.nodes(numbers)]


def get(store: Store, request: Get) -> Node:
    reading = Reading(store, Filter(request.world))
    number = store.ledger.number_of(bytes.fromhex(request.id))
    if number is None or not reading.sees(number):
        raise NotFound(f"There is no node {request.id} in this world. Check the id and the world's path.")
    return load_nodes(store, [number])[0]


def count(store: Store, request: Count) -> int:
    return len(Reading(store, request.filter).eligible().bitmap)


def list_page(store: Store, request: List) -> Page:
    """The cursor is the id of the last node shown, so writes between pages skip nothing and repeat nothing."""
    reading = Reading(store, request.filter)
    nodes = reading.eligible().bitmap
    if request.cursor is None:
        start = len(nodes) - 1 if request.newest_first else 0
    elif (last := store.ledger.number_of(bytes.fromhex(request.cursor))) is None:
        raise InvalidInput("The cursor is not one that this store gave. Start again without it.")
    else:
        start = nodes.rank(last) - (last in nodes) - 1 if request.newest_first else nodes.rank(last)
    places = range(start, -1, -1) if request.newest_first else range(start, len(nodes))
    page = load_nodes(store, [nodes[place] for place in islice(places, request.limit)])
    return Page(page, page[-1].id if len(places) > request.limit else None)
