"""The columns that `to_arrow` gives, and by which `add_table` knows such a table again."""

import pyarrow as pa
from msgspec import Struct

from worlddb.results import NodeStatus
from worlddb_ledger import DEFAULT_SPACE, SpaceRecord

TIME = pa.timestamp("us", "UTC")
COLUMNS = {
    **dict.fromkeys(["id", "world", "type", "content", "speaker", "role", "session"], pa.string()),
    "at": TIME,
    "at_offset_s": pa.int32(),
    **dict.fromkeys(["key", "metadata", "subject", "predicate", "value", "value_type"], pa.string()),
    **dict.fromkeys(["valid_from", "valid_to"], TIME),
    "sources": pa.list_(pa.string()),
    **dict.fromkeys(["recorded_at", "retracted_at"], TIME),
    **dict.fromkeys(["status", "details"], pa.string()),
}
# The key of the `VectorInfo` in a schema's metadata.
VECTOR_INFO = b"worlddb"


class VectorInfo(Struct, frozen=True):
    """What the vectors of a table mean."""

    embedder: str | None = None
    spaces: list[SpaceRecord] = []


class Details(Struct, omit_defaults=True):
    """What an import needs of a few rows, and no query does."""

    # The world, if a segment holds a slash.
    path: tuple[str, ...] | None = None
    part: tuple[int, int] | None = None
    kind: str | None = None
    subject_id: str | None = None
    value_id: str | None = None
    is_single: bool = False
    is_supported: bool = True
    end_offset_s: int = 0
    # Whether a document's text only stands for its value.
    is_apart: bool = False


def can_return(is_fact: bool, status: str, is_supported: bool) -> bool:
    """Whether an import may store such a row. A fact has its period, but anything else would hold again."""
    if is_fact:
        return is_supported and status not in (NodeStatus.RETRACTED, NodeStatus.AMENDED)
    return status == NodeStatus.HOLDS


def column_of(space: str) -> str:
    return "vector" if space == DEFAULT_SPACE else f"vector_{space}"


def space_of(field: str) -> str | None:
    return (
        DEFAULT_SPACE if field == "vector" else field.removeprefix("vector_") if field.startswith("vector_") else None
    )
