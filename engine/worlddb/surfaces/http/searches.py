"""Answers the searches that wait together, of any tenants, as one batch."""

from typing import Any, NoReturn

from worlddb import requests
from worlddb.remote.access import Access, allowed
from worlddb.remote.gateway import Gateway, is_small
from worlddb.surfaces.http.routes import Answer, Caller, failure
from worlddb.surfaces.http.verbs import Route

PATH = "/v1/search"


class _Built(Exception):
    """Takes the request out of the method that has built it."""


def _take(request: requests.Request, access: Access, _: bytes) -> NoReturn:
    raise _Built(allowed(request, access))


def answer_together(gateway: Gateway, route: Route, calls: list[tuple[bytes, Access]]) -> list[Answer | None]:
    """None is for a search that must run alone: a large one, or each of a batch that has failed."""
    answers: list[Answer | None] = [None] * len(calls)
    searches: dict[int, Any] = {}
    for place, (body, access) in enumerate(calls):
        try:
            route.answer(Caller(_take, access, b""), body)
        except _Built as built:
            if is_small(built.args[0]):
                searches[place] = built.args[0]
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
