"""What calls return. All of it is frozen."""

from datetime import date, datetime
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from worlddb_ledger import Head as Head
from worlddb_ledger import Proof


class Status(StrEnum):
    SUPPORTED = "SUPPORTED"
    INSUFFICIENT_EVIDENCE = "INSUFFICIENT_EVIDENCE"


class Reason(StrEnum):
    NO_EVIDENCE = "NO_EVIDENCE"
    UNRESOLVED_CONFLICT = "UNRESOLVED_CONFLICT"
    AMBIGUOUS_ENTITY = "AMBIGUOUS_ENTITY"
    INCOMPLETE_PROVENANCE = "INCOMPLETE_PROVENANCE"
    OVER_BUDGET = "OVER_BUDGET"


class MergeStatus(StrEnum):
    PENDING = "PENDING"
    ACCEPTED = "ACCEPTED"
    REJECTED = "REJECTED"
    UNDONE = "UNDONE"


class NodeStatus(StrEnum):
    """Whether a node holds at a read's two times and, if not, why."""

    HOLDS = "HOLDS"
    AMENDED = "AMENDED"
    SUPERSEDED = "SUPERSEDED"
    RETIRED = "RETIRED"
    RETRACTED = "RETRACTED"
    # A fact past its `valid_to`, or a summary of something that no longer holds.
    ENDED = "ENDED"
    # A fact before its `valid_from`.
    FUTURE = "FUTURE"


class Entity(Struct, frozen=True):
    id: str
    name: str
    kind: str | None


FactValue = Entity | str | int | float | bool | datetime | date


class Fact(Struct, frozen=True):
    """An assertion as it was made. A later one may have ended it: `history` says when it held."""

    subject: str
    predicate: str
    value: FactValue
    valid_from: datetime
    valid_to: datetime | None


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
    fact: Fact | None
    status: NodeStatus


class Document(Node, frozen=True):
    """One version of a named value."""

    name: str
    value: Any


class NodeWithVectors(Node, frozen=True):
    """A node and its vector in each space that has one. A text of several passages has a row for each."""

    vectors: dict[str, NDArray[np.float32]]


# Thousands are made at once, and would set off full collections of garbage.
class Hit(Node, frozen=True, gc=False):
    """A node that a search found. Scores order one result list, and mean nothing across two."""

    score: float


class WorldHit(Struct, frozen=True):
    """A world, or one session of it. `score` is the cosine of its composed embedding with the query."""

    world: str | tuple[str, ...]
    session: str | None
    score: float


class Evidence(Hit, frozen=True):
    """A node in a pack: `quote` is the part of its text shown there, under the number `citation`."""

    citation: int
    quote: str
    # Whether it, or a fact drawn from it, has ceased to hold.
    outdated: bool = False
    # The citation of a later statement that may have taken its place. Nothing in the ledger says so.
    followed_by: int | None = None
    # How many memories with the very same words its line stands for.
    repeats: int = 1


class Receipt(Struct, frozen=True):
    """What a write did. `ids` has one id for each item stored or matched; `duplicates` counts the matched ones."""

    ids: list[str]
    tx: int
    recorded_at: datetime | None
    duplicates: int = 0
    skipped: int = 0
    # How many memories were erased, with those that were made from them.
    erased: int = 0


class Imported(Struct, frozen=True):
    """What an import did. `added` and `duplicates` count all but entities."""

    added: int
    duplicates: int = 0
    skipped: int = 0
    # The skipped, counted by reason.
    reasons: dict[str, int] = {}
    # The place and the fault of the first 1,000 bad records.
    bad: list[str] = []
    # How many were new.
    entities: int = 0
    # Whether a recording lacked its end, as after a power loss.
    cut_off: bool = False
    # Memories of an earlier import that the file has changed or dropped, and that no longer hold.
    superseded: int = 0
    # The fields that were neither used nor kept, with how often each held something.
    unread: dict[str, int] = {}


class Synced(Struct, frozen=True):
    """What a sync did to the receiving world. `added` counts new memories, but for entities."""

    added: int = 0
    # Retractions, retirements, definitions, and edges of memories that were there already.
    changed: int = 0
    erased: int = 0
    # What the receiver could not take: facts about an entity that it has erased, and edges against its own.
    skipped: int = 0


class Page(NamedTuple):
    """Part of a listing. Pass `cursor` back for the next part; it is None on the last."""

    nodes: list[Node]
    cursor: str | None


class Recall(Struct, frozen=True):
    """A cited pack of evidence in `text`, or a refusal. `omitted` counts what the budget left out.

    `unmatched` has the question's key terms that no evidence mentions.
    """

    status: Status
    reason: Reason | None
    evidence: list[Evidence]
    conflicts: list[Evidence]
    omitted: int
    text: str
    tokens: int
    trace: dict[str, Any]
    # If asked for: a proof for each item of `evidence`.
    proofs: list[Proof] = []
    unmatched: list[str] = []


class State(Struct, frozen=True):
    """What holds. `evidence` has the facts and their sources; on a conflict, `conflicts` has every side instead."""

    status: Status
    reason: Reason | None
    values: list[FactValue]
    evidence: list[Evidence]
    conflicts: list[Evidence]


class Period(Struct, frozen=True):
    """A time in which a value held, from `valid_from` up to `valid_to`, and the ids of the facts that say so.

    `count` is how many facts do. Of more than 32, `ids` has only the first and the latest.
    """

    value: FactValue
    valid_from: datetime
    valid_to: datetime | None
    ids: list[str]
    count: int


class Merge(Struct, frozen=True):
    """A proposal that two entities are one. `tier` names the test that suggested it."""

    id: str
    source: Entity
    target: Entity
    tier: str
    score: float
    status: MergeStatus


class Identity(Struct, frozen=True):
    """Entities that merges make one, a page of the nodes that refer to them, and the sources of that page's facts."""

    entities: list[Entity]
    names: list[str]
    nodes: list[Node]
    sources: list[Node]
    cursor: str | None


class Edge(NamedTuple):
    """Its ends are ids. It is the triple that `link_many` takes."""

    source: str
    type: str
    target: str


class Subgraph(Struct, frozen=True):
    """What a query found, and the edges that it followed among them. `truncated` says that a bound left some out."""

    nodes: list[Node]
    edges: list[Edge]
    truncated: bool


class JobStatus(Struct, frozen=True):
    """One of the jobs that run behind the calls."""

    # What it is doing, or waiting for.
    state: str
    # When its work last ended, since the store was opened.
    last_ran: datetime | None
    # Why it last failed, until that is put right.
    error: str | None


class SpaceStats(Struct, frozen=True):
    """One vector space. `dimensions` is None until its first vector or its definition gives it."""

    vectors: int
    dimensions: int | None
    metric: str
    dtype: str


class StandbyStatus(Struct, frozen=True):
    # How many commits it lacked when it last heard from its primary.
    lag_commits: int
    # It has all that the primary had this long ago. None until it has caught up once.
    lag_s: float | None
    # Why it does not follow, while that lasts.
    error: str | None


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
    # Nodes of every kind that were erased, and those of them whose bytes are still in some file.
    erased: int
    erased_awaiting_optimize: int
    # The last commit that `retain_log` has pruned, or 0.
    horizon_tx: int
    # Why the projections could not be saved, while that lasts. Nothing is lost: they stay in memory.
    index_error: str | None
    # Events that the extractor has yet to read, those that it failed on, and its proposals that were unusable.
    extractions_pending: int
    extractions_failed: int
    proposals_dropped: int
    # The last commit that consolidation has read, and what last went wrong in it, until a later run puts that right.
    consolidated_tx: int
    consolidation_error: str | None
    # By name.
    jobs: dict[str, JobStatus]
    # Why retention and TTLs wait for `optimize`, if they do.
    expiry_held: str | None
    # By name. `vectors` counts those of all, and `dimensions` is the default one's.
    spaces: dict[str, SpaceStats]
    # It rises with each promotion of a standby.
    epoch: int
    standby: StandbyStatus | None


class Report(Struct, frozen=True):
    """What `verify` found. Each problem names what is damaged."""

    ok: bool
    problems: list[str]
    # What could not be checked, which is no failure.
    notes: list[str] = []


class Backup(Struct, frozen=True):
    """One of the backups in a place. A restore fetches `size_bytes`, of which it alone had to send `sent_bytes`."""

    name: str
    made_at: datetime
    head: Head
    size_bytes: int
    sent_bytes: int
