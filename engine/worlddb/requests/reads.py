"""The requests that read a world."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from worlddb.requests.base import Direction, Filter, Request, Vectors
from worlddb.results import Entity, MergeStatus
from worlddb_ledger import DEFAULT_SPACE, Moment


class Order(Struct, frozen=True):
    """How candidates are ranked."""

    exact: bool = False
    fusion: str = "context"
    half_life_us: int | None = None
    rerank: bool = True
    plan: str = "auto"


class Search(Request, frozen=True):
    filter: Filter
    queries: list[str] | None
    vectors: Vectors | None
    k: int = 10
    asked_at: Moment | None = None
    lanes: tuple[str, ...] | None = None
    order: Order = Order()
    space: str = DEFAULT_SPACE


class SearchWorlds(Request, frozen=True):
    """No temperature means mean pooling."""

    filter: Filter
    query: str | None
    vector: Vectors | None
    k: int = 10
    temperature: float | None = None
    space: str = DEFAULT_SPACE


class SearchAcross(Request, frozen=True):
    """Searches in any worlds, answered as of one commit."""

    searches: list[Search]


class Ask(Request, frozen=True):
    filter: Filter
    question: str
    max_tokens: int = 2000
    asked_at: Moment | None = None
    proofs: bool = False
    order: Order = Order()
    strictness: float = 0.5
    count_tokens: Callable[[str], int] | None = None
    vector: Vectors | None = None
    space: str = DEFAULT_SPACE


class Get(Request, frozen=True):
    filter: Filter
    id: str
    with_vectors: bool = False


class GetByPrefix(Request, frozen=True):
    filter: Filter
    prefix: str
    with_vectors: bool = False


class GetByKey(Request, frozen=True):
    filter: Filter
    key: str
    with_vectors: bool = False


class HasKey(Request, frozen=True):
    """Whether this very world has the key, or had it until its memory was erased."""

    filter: Filter
    key: str


class ListWorlds(Request, frozen=True):
    """Those directly inside a world that were made after the one with that `name`."""

    filter: Filter
    limit: int = 1000
    name: str | None = None


class GetDocument(Request, frozen=True):
    filter: Filter
    name: str


class GetVersions(Request, frozen=True):
    filter: Filter
    name: str
    limit: int | None = None


class GetState(Request, frozen=True):
    filter: Filter
    subject: str | Entity
    predicate: str


class GetHistory(Request, frozen=True):
    filter: Filter
    subject: str | Entity
    predicate: str


class ListFacts(Request, frozen=True):
    filter: Filter
    subject: str | Entity | None = None
    limit: int = 100
    cursor: str | None = None


class GetProfile(Request, frozen=True):
    filter: Filter
    subject: str | Entity | None = None
    max_tokens: int = 1000
    count_tokens: Callable[[str], int] | None = None


class GetChangesSince(Request, frozen=True):
    """The period is not the filter's, since what held before it is shown too."""

    filter: Filter
    since: Moment
    until: Moment | None = None
    subject: str | Entity | None = None
    max_tokens: int = 1000
    count_tokens: Callable[[str], int] | None = None


class GetIdentity(Request, frozen=True):
    filter: Filter
    subject: str | Entity
    limit: int = 100
    cursor: str | None = None


class ListMerges(Request, frozen=True):
    filter: Filter
    status: MergeStatus | None = MergeStatus.PENDING
    limit: int | None = None
    cursor: str | None = None


class List(Request, frozen=True):
    filter: Filter
    limit: int = 100
    cursor: str | None = None
    newest_first: bool = False
    order_by: Literal["stored", "at"] = "stored"


class ListRows(Request, frozen=True):
    """A page of `List`, as columns. Later pages give the `tx` and the valid time that the first was read at."""

    filter: Filter
    limit: int
    cursor: str | None = None
    with_vectors: bool = False
    tx: int | None = None
    time_us: int | None = None


class Count(Request, frozen=True):
    filter: Filter


class GetEdges(Request, frozen=True):
    filter: Filter
    id: str
    type: str | None = None
    direction: Direction = "out"
