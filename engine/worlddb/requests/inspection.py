"""The explorer's requests."""

from worlddb.requests.base import Filter, Request


class InspectNodes(Request, frozen=True):
    filter: Filter
    ids: list[str]


class InspectSubject(Request, frozen=True):
    """`id` is an entity's, or that of a fact about it. So it is in the next two."""

    filter: Filter
    id: str
    # If given, the answer is what holds of this predicate.
    predicate: str | None = None


class InspectBeliefs(Request, frozen=True):
    filter: Filter
    id: str
    predicate: str


class InspectNeighbours(Request, frozen=True):
    filter: Filter
    id: str
    limit: int = 16
    cursor: str | None = None


class InspectConflicts(Request, frozen=True):
    filter: Filter
    limit: int = 10
    cursor: str | None = None


class InspectCommits(Request, frozen=True):
    """The last commits up to `tx`, or the latest."""

    tx: int | None = None
