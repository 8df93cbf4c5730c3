"""A graph query, and its steps."""

from typing import Any

from msgspec import Struct

from worlddb.requests.base import Direction, Filter, Path, Request, Vectors
from worlddb_ledger import DEFAULT_SPACE, Moment


class _Step(Struct, frozen=True, tag=True, tag_field="step"):
    pass


class Traverse(_Step, frozen=True):
    types: tuple[str, ...] | None = None
    direction: Direction = "out"
    depth: int = 1
    keep_start: bool = True
    leave_scope: bool = False


class Keep(_Step, frozen=True):
    type: str | None = None
    instance_of: str | None = None
    where: dict[str, Any] | None = None
    since: Moment | None = None
    until: Moment | None = None


class Connected(_Step, frozen=True):
    way: Traverse
    to: str | None = None


class EnterWorld(_Step, frozen=True):
    world: Path


class EnterNodes(_Step, frozen=True):
    pass


class PreferSummaries(_Step, frozen=True):
    pass


class Limit(_Step, frozen=True):
    count: int


Step = Traverse | Keep | Connected | EnterWorld | EnterNodes | PreferSummaries | Limit


class RunQuery(Request, frozen=True):
    """Starts from `ids`, or else from the `k` best matches of `text` and the one row of `vectors`, or else from all."""

    filter: Filter
    ids: list[str] | None = None
    text: str | None = None
    vectors: Vectors | None = None
    k: int = 10
    steps: tuple[Step, ...] = ()
    max_nodes: int = 1000
    # No step may leave this world.
    within: Path = ()
    space: str = DEFAULT_SPACE
