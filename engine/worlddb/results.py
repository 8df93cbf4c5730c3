"""What calls return. All of it is frozen."""

from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct


class Status(StrEnum):
    SUPPORTED = "SUPPORTED"
    INSUFFICIENT_EVIDENCE = "INSUFFICIENT_EVIDENCE"


class Reason(StrEnum):
    NO_EVIDENCE = "NO_EVIDENCE"
    UNRESOLVED_CONFLICT = "UNRESOLVED_CONFLICT"
    AMBIGUOUS_ENTITY = "AMBIGUOUS_ENTITY"
    INCOMPLETE_PROVENANCE = "INCOMPLETE_PROVENANCE"
    OVER_BUDGET = "OVER_BUDGET"


class Node(Struct, frozen=True):
    """One memory. `at` is when it happened, and `recorded_at` when the store learnt it."""

    id: str
    type: str
    text: str
    world: str | tuple[str, ...]
    session: str | None
    speaker: str | None
    role: str | None
    at: datetime | None
    recorded_at: datetime
    key: str | None
    metadata: dict[str, Any]


class Hit(Node, frozen=True):
    """A node that a search found. Scores order one result list, and mean nothing across two."""

    score: float


class Evidence(Hit, frozen=True):
    """A node in a pack: `quote` is the part of its text shown there, under the number `citation`."""

    citation: int
    quote: str


class Receipt(Struct, frozen=True):
    """What a write did. `ids` has one id for each item stored or matched; `duplicates` counts the matched ones."""

    ids: list[str]
    tx: int
    recorded_at: datetime | None
    duplicates: int = 0
    skipped: int = 0


class Page(NamedTuple):
    """Part of a listing. Pass `cursor` back for the next part; it is None on the last."""

    nodes: list[Node]
    cursor: str | None


class Recall(Struct, frozen=True):
    """A cited pack of evidence in `text`, or a refusal. `omitted` counts what the budget left out."""

    status: Status
    reason: Reason | None
    evidence: list[Evidence]
    conflicts: list[Any]
    omitted: int
    text: str
    tokens: int
    trace: dict[str, Any]


class Head(Struct, frozen=True):
    """The state of the log: how many commits it has, and the Merkle root over them."""

    tx: int
    root: str


class Stats(Struct, frozen=True):
    tx: int
    recorded_at: datetime | None
    nodes: int
    worlds: int
    sessions: int
    vectors: int
    embedder: str | None
    dimensions: int | None
    ledger_bytes: int
    index_bytes: int
    format_version: int
    # How often the clock was found to have gone back, and the furthest that it was behind the ledger.
    clock_jumps: int
    clock_behind_s: float
    # Why the projections could not be saved, while that lasts. Nothing is lost: they stay in memory.
    index_error: str | None
