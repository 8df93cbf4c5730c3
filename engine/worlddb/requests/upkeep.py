"""The requests about a store as a whole, its proofs and its files."""

from typing import Any

from msgspec import Struct

from worlddb.requests.base import Path, Request
from worlddb.results import Head
from worlddb_ledger import Dtype, Metric, OnProgress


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


class RetainLog(Request, frozen=True):
    max_age_us: int | None
