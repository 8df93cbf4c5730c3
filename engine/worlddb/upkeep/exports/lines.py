"""The lines of an export. docs/format.md describes the same."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from worlddb_ledger import BEGINNING, FOREVER, Content, Dtype, Metric, Moment

VERSION = 1

# A node's id, or a hash.
Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
# A nonce, or a key's mark.
Token = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
Count = Annotated[int, Meta(ge=0, lt=2**32)]
Instant = Annotated[datetime, Meta(tz=True)]
# Microseconds, where no calendar reaches.
Time = Instant | Annotated[int, Meta(ge=BEGINNING, le=FOREVER)]


def to_time(time_us: int) -> Time:
    try:
        return Moment(time_us).to_datetime()
    except (OverflowError, ValueError):
        return time_us


def to_us(time: Time) -> int:
    return time if isinstance(time, int) else Moment.of(time).us


class Model(Struct, frozen=True):
    name: str | None = None
    digest: str | None = None
    dimensions: Count | None = None
    metric: Metric = "cosine"
    dtype: Dtype = "float32"


class SpaceLine(Struct, frozen=True):
    dimensions: Count
    metric: Metric
    dtype: Dtype


class Header(Struct, frozen=True):
    worlddb_export: int
    world: list[str]
    tx: int
    embedder: Model
    spaces: dict[str, SpaceLine] = {}


class _Line(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="line"):
    pass


class CommitLine(_Line, frozen=True, tag="commit"):
    """The lines up to the next of these were written together. `hash` is the commit's leaf in its own store."""

    tx: Annotated[int, Meta(ge=1)]
    recorded_at: Instant
    hash: Id


class Passage(Struct, frozen=True, forbid_unknown_fields=True):
    start: Count
    end: Count
    vector: bytes


class NodeLine(_Line, frozen=True, tag="node"):
    """With no content, it is the stub of an erased node. Only the exported world has no home."""

    id: Id
    kind: str
    home: Id | None = None
    at: Time | None = None
    about: Id | None = None
    timeline: Id | None = None
    same_value_as: Id | None = None
    valid_to: Time | None = None
    nonce: Token | None = None
    content: Content | None = None
    # Which of several equal dated events it is.
    occurrence: Count | None = None
    erased_key: Token | None = None
    # Whether its key belongs to the store that it was synced from, and so finds nothing here.
    foreign_key: bool = False
    # Whether a caller asked for its erasure.
    asked: bool = False
    # The rule of an outer world that it is a copy of or, in a sync, the node that it stands in for.
    copy_of: Id | None = None
    # Its vectors in the default space, and in each named one.
    passages: list[Passage] = []
    vectors: dict[str, bytes] = {}


class EdgeLine(_Line, frozen=True, tag="edge"):
    """`type` is a built-in type's name, or the id of the node that names a registered one."""

    source: Id
    type: str
    target: Id
    linked: bool = True


class EndLine(_Line, frozen=True, tag="end"):
    node: Id
    at: Time
    by: Id | None = None
    withdrawn: bool = False
    offset_s: Annotated[int, Meta(gt=-86_400, lt=86_400)] = 0


class RetractLine(_Line, frozen=True, tag="retract"):
    node: Id


class ExtractionLine(_Line, frozen=True, tag="extraction"):
    node: Id
    progress: Annotated[str, Meta(pattern=r"^(pending|failed|done)\Z")]
    dropped: Count = 0


class Footer(_Line, frozen=True, tag="footer"):
    """`lines` counts those between the header and this."""

    lines: int
    memories: int
    edges_left_out: int


EntryLine = NodeLine | EdgeLine | EndLine | RetractLine | ExtractionLine
Line = CommitLine | EntryLine | Footer
