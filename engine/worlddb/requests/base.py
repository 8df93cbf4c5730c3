"""What requests of every sort are made of."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from worlddb_ledger import Moment

# Marked, so that a server finds every world that a request names.
Path = Annotated[tuple[str, ...], "a world's path"]
Vectors = NDArray[np.float32]
Direction = Literal["out", "in", "both"]


class Request(Struct, frozen=True, tag=True, tag_field="request"):
    pass


# Sends a request to an executor, and returns the reply.
Run = Callable[[Request], Any]


class Filter(Struct, frozen=True):
    """Which nodes a read may return."""

    world: Path
    where: dict[str, Any] | None = None
    valid_at: Moment | None = None
    known_at: int | Moment | None = None
    type: str | None = None
    include_superseded: bool = False
    # `at` lies from `since` up to `until`.
    since: Moment | None = None
    until: Moment | None = None
    speakers: tuple[str, ...] | None = None
    roles: tuple[str, ...] | None = None
    sessions: tuple[str, ...] | None = None
    # Worlds directly inside `world` that the read leaves out, as if they were another tenant's.
    outside: tuple[str, ...] = ()
    # Whether it leaves out all of them.
    is_shallow: bool = False
