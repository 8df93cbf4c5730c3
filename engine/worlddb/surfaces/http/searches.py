"""Answers the searches that wait together, of any tenants, as one batch."""

from typing import Any

from msgspec.structs import replace

from worlddb import requests
from worlddb.api.searches import search_request
from worlddb.api.world import ONE_VECTOR
from worlddb.inputs.values import as_one_vector, as_path
from worlddb.remote.access import Access, allowed
from worlddb.remote.gateway import Gateway, is_small
from worlddb.surfaces.http.bodies import arguments_in, read_body, unpacked
from worlddb.surfaces.http.routes import Answer, failure
from worlddb.surfaces.http.verbs import Route

PATH = "/v1/search"


class _Reader:
    """A body that differs from the one before only in its world and its vector is not read in full again."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._rest: object = None
        self._search: Any = None

    def read(self, data: bytes, own: requests.Path) -> Any:
        body = read_body(PATH, data, self._route.body)
        world = own if body.world is None else as_path(body.world)
        # In a filter, 1 is not True.
        rest = replace(body, world=None, vector=None) if body.vector is not None and body.where is None else None
        if rest is not None and rest == self._rest:
            vectors = as_one_vector(unpacked(body.vector, "vector"), ONE_VECTOR)
            return replace(self._search, filter=replace(self._search.filter, world=world), vectors=vectors)
        arguments = arguments_in(body, own)
        del arguments["world"]
        self._search, self._rest = search_request(world, arguments), rest
        return self._search


def answer_together(gateway: Gateway, route: Route, calls: list[tuple[bytes, Access]]) -> list[Answer | None]:
    """None is for a search that must run alone: a large one, or each of a batch that has failed."""
    answers: list[Answer | None] = [None] * len(calls)
    searches, reader = dict[int, Any](), _Reader(route)
    for place, (body, access) in enumerate(calls):
        try:
            if is_small(search := reader.read(body, access.world)):
                searches[place] = allowed(search, access)
        except Exception as raised:
            answers[place] = failure(raised, PATH)
    try:
        found = gateway.search_all(list(searches.values())) if searches else []
    # One caller's bad search is not the others' error, nor its text for them to read.
    except Exception:
        return answers
    for place, hits in zip(searches, found, strict=True):
        answers[place] = route.encode(hits), PATH, None
    return answers
