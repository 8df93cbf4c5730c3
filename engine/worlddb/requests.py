"""Every call, as a plain value. The public methods build these, and an executor runs them."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from worlddb_ledger.moments import Moment

Path = tuple[str, ...]
Vectors = NDArray[np.float32]


class Event(Struct, frozen=True):
    """One thing said or done, ready to store."""

    text: str
    type: str = "event"
    speaker: str | None = None
    role: str | None = None
    at: Moment | None = None
    session: str | None = None
    key: str | None = None
    metadata: dict[str, Any] = {}
    # Which of how many events share `key`: it may name a whole call, or a message that became several events.
    part: tuple[int, int] = (0, 1)
    # How many equal events came earlier in the same file. None counts within the call.
    occurrence: int | None = None


class Request(Struct, frozen=True, tag=True):
    pass


class Add(Request, frozen=True):
    world: Path
    events: list[Event]
    vectors: Vectors | None = None
    skipped: int = 0


class CheckAdd(Request, frozen=True):
    """Raises what `Add` would raise for a reused key, and neither embeds nor writes."""

    world: Path
    events: list[Event]


class Filter(Struct, frozen=True):
    """Which nodes a read may return."""

    world: Path
    where: dict[str, Any] | None = None
    valid_at: Moment | None = None
    known_at: int | Moment | None = None
    type: str | None = None
    session: str | None = None
    include_superseded: bool = False


class Search(Request, frozen=True):
    filter: Filter
    queries: list[str] | None
    vectors: Vectors | None
    k: int = 10
    asked_at: Moment | None = None
    lanes: tuple[str, ...] | None = None
    exact: bool = False


class Ask(Request, frozen=True):
    filter: Filter
    question: str
    max_tokens: int = 2000
    asked_at: Moment | None = None


class Get(Request, frozen=True):
    world: Path
    id: str


class List(Request, frozen=True):
    filter: Filter
    limit: int = 100
    cursor: str | None = None
    newest_first: bool = False


class Count(Request, frozen=True):
    filter: Filter


class GetHead(Request, frozen=True):
    pass


class GetStats(Request, frozen=True):
    pass


class Rebuild(Request, frozen=True):
    pass


class Optimize(Request, frozen=True):
    pass
