"""The requests that write to a world."""

# A Struct copies an empty default for each instance.
# ruff: noqa: RUF012

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from msgspec import Struct

from worlddb.requests.base import Path, Request, Run, Vectors
from worlddb.results import Edge, Entity, MergeStatus
from worlddb_ledger import Moment, Value

# An end of an edge: a node's id, or a world's path.
End = str | Path
# Given a new name and the entities that might be the same, returns the one to propose a merge with, if any.
Tiebreaker = Callable[[Entity, list[Entity]], Entity | None]


class EdgeHooks(Protocol):
    def on_insert(self, edge: Edge, context: Any) -> None: ...

    def on_delete(self, edge: Edge, context: Any) -> None: ...

    def on_query_rewrite(self, edge: Edge, reached: str, context: Any) -> Iterable[str] | None: ...


class Event(Struct, frozen=True, gc=False):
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
    # Set by an import, which matches by content: how many equal events came earlier in the same file.
    occurrence: int | None = None


class Claim(Struct, frozen=True):
    """One fact, ready to store."""

    subject: str | Entity
    predicate: str
    value: Value | Entity
    valid_from: Moment | None = None
    valid_to: Moment | None = None
    sources: list[str] = []
    key: str | None = None
    metadata: dict[str, Any] = {}
    # An extractor's fact gives way to those of the extractor that takes over.
    is_extracted: bool = False


class Add(Request, frozen=True):
    world: Path
    events: list[Event]
    # By space, with a row for each event.
    vectors: dict[str, Vectors] | None = None
    skipped: int = 0
    # An import passes over an erased key, where a caller is told of it.
    skips_erased: bool = False
    # A caller who is bound to a world may not define a space.
    within: Path = ()


class Group(Struct, frozen=True):
    world: Path
    events: list[Event]
    claims: list[Claim]
    vectors: dict[str, Vectors] | None = None


class AddGroups(Request, frozen=True):
    """Rows of a table, for `world` and those inside it, in one commit."""

    world: Path
    groups: list[Group]
    within: Path = ()


class CheckKeys(Request, frozen=True):
    """Raises what `Add` or `AssertFacts` would raise for a reused key, and neither embeds nor writes."""

    world: Path
    events: list[Event]
    claims: list[Claim]


class Define(Request, frozen=True):
    world: Path
    predicate: str
    single: bool
    # Worlds directly inside `world` that go on as they were.
    outside: tuple[str, ...] = ()


class AssertFacts(Request, frozen=True):
    world: Path
    claims: list[Claim]
    skips_erased: bool = False


class Amend(Request, frozen=True):
    world: Path
    id: str
    # None keeps what the node has.
    value: Value | None = None
    metadata: dict[str, Any] | None = None
    vector: dict[str, Vectors] | None = None
    within: Path = ()


class Retire(Request, frozen=True):
    world: Path
    id: str
    at: Moment | None = None


class Retract(Request, frozen=True):
    world: Path
    id: str


class ChangeLinks(Request, frozen=True):
    world: Path
    triples: list[tuple[End, str, End]]
    linked: bool = True
    # No edge may lead out of this world.
    within: Path = ()


class RegisterEdgeType(Request, frozen=True):
    """Holds code, so it runs only in this process. `make_context` wraps a way to run requests for the handler."""

    world: Path
    name: str
    handler: EdgeHooks
    make_context: Callable[[Run, Path], Any]


class EnsureEntity(Request, frozen=True):
    world: Path
    name: str
    kind: str | None = None
    aliases: list[str] = []
    tiebreaker: Tiebreaker | None = None


class DecideMerge(Request, frozen=True):
    world: Path
    id: str
    status: MergeStatus


class Put(Request, frozen=True):
    world: Path
    name: str
    value: Any
    key: str | None = None
    metadata: dict[str, Any] = {}
    # What is searched, if not the value itself.
    text: str | None = None


class Erase(Request, frozen=True):
    world: Path
    ids: list[str]


class EraseAll(Request, frozen=True):
    world: Path


class Retain(Request, frozen=True):
    world: Path
    max_age_us: int | None
    takes_events: bool = False
    max_bytes: int | None = None
