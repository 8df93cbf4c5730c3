"""Every call, as a plain value. The public methods build these, and an executor runs them."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from worlddb.results import Edge, Entity, Head, MergeStatus
from worlddb_ledger import DEFAULT, Dtype, Metric, Moment, Value

# Marked, so that a server finds every world that a request names.
Path = Annotated[tuple[str, ...], "a world's path"]
Vectors = NDArray[np.float32]
# An end of an edge: a node's id, or a world's path.
End = str | Path
# Given a new name and the entities that might be the same, returns the one to propose a merge with, if any.
Tiebreaker = Callable[[Entity, list[Entity]], Entity | None]
Direction = Literal["out", "in", "both"]


class EdgeHooks(Protocol):
    def on_insert(self, edge: Edge, context: Any) -> None: ...

    def on_delete(self, edge: Edge, context: Any) -> None: ...

    def on_query_rewrite(self, edge: Edge, reached: str, context: Any) -> Iterable[str] | None: ...


# Called now and then with the step under way, how much of it is done, and its whole.
OnProgress = Callable[[str, int, int], object]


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


class Request(Struct, frozen=True, tag=True, tag_field="request"):
    pass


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
    make_context: Callable[[Callable[[Request], Any], Path], Any]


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


class RetainLog(Request, frozen=True):
    max_age_us: int | None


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
    space: str = DEFAULT


class SearchWorlds(Request, frozen=True):
    """No temperature means mean pooling."""

    filter: Filter
    query: str | None
    vector: Vectors | None
    k: int = 10
    temperature: float | None = None
    space: str = DEFAULT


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
    space: str = DEFAULT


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
    space: str = DEFAULT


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


class GetHead(Request, frozen=True):
    pass


class GetStats(Request, frozen=True):
    pass


class GetModels(Request, frozen=True):
    pass


class Rebuild(Request, frozen=True):
    pass


class Optimize(Request, frozen=True):
    pass


class Cluster(Struct, frozen=True):
    address: str
    workers: int | None = None
    gpus: float = 0


class Consolidate(Request, frozen=True):
    """Each model that is given does again what another did."""

    dry_run: bool = False
    extractor: Any = None
    summarizer: Any = None
    embedder: object = None
    cluster: Cluster | None = None
    progress: OnProgress | None = None


class Verify(Request, frozen=True):
    since: Head | None = None
    progress: OnProgress | None = None


class GetWorldHash(Request, frozen=True):
    world: Path


class Prove(Request, frozen=True):
    id: str
    head: Head | None = None
    # The node must be in this world.
    within: Path = ()


class ProveConsistency(Request, frozen=True):
    earlier: Head
    head: Head | None = None


class Backup(Request, frozen=True):
    folder: str


class AddBackup(Request, frozen=True):
    # None for the one that the server was started with.
    place: str | None
    keep: int | None


class Export(Request, frozen=True):
    world: Path
    file: str
    progress: OnProgress | None = None


class Restore(Request, frozen=True):
    """Reads an export back."""

    world: Path
    file: str
    progress: OnProgress | None = None


class GetChanges(Request, frozen=True):
    """One bounded page of the commits after `since`."""

    since: int
    # Whether the reader began at 0, and so takes what pruning has left of the old commits.
    is_afresh: bool = False


class DefineSpace(Request, frozen=True):
    name: str
    metric: Metric = "cosine"
    dtype: Dtype = "float32"
    dimensions: int | None = None


class Reembed(Request, frozen=True):
    embedder: object
    progress: OnProgress | None = None
