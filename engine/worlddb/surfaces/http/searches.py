"""Answers the searches that wait together, of any tenants, as one batch."""

from typing import Any

from worlddb import requests
from worlddb.api.world import World
from worlddb.inputs.values import as_path
from worlddb.remote.access import Access, allowed
from worlddb.remote.gateway import Gateway, is_small
from worlddb.surfaces.http.routes import Answer, failure
from worlddb.surfaces.http.verbs import Route

PATH = "/v1/search"


def _keep(request: requests.Request) -> list[requests.Request]:
    """In place of an executor, so that `World.search` returns the request that it has built."""
    return [request]


def answer_together(gateway: Gateway, route: Route, calls: list[tuple[bytes, Access]]) -> list[Answer | None]:
    """None is for a search that must run alone: a large one, or each of a batch that has failed."""
    answers: list[Answer | None] = [None] * len(calls)
    searches: dict[int, Any] = {}
    for place, (body, access) in enumerate(calls):
        try:
            arguments = route.read(body, access.world)
            search: Any = World(_keep, as_path(arguments.pop("world"))).search(**arguments)
            if is_small(search):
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
