"""A node's vectors, kept beside it and outside its id, and the record of the model that made them."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from worlddb_ledger.draft import Draft
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import decode, encode

_SETTING = "embedder"


class Attachment(NamedTuple):
    """One row for each passage: its span in characters, and its vector."""

    passages: NDArray[np.uint32]
    vectors: NDArray[np.float32]


def pack_attachment(passages: list[tuple[int, int]], vectors: NDArray[np.float32]) -> bytes:
    spans = [start.to_bytes(4, "little") + end.to_bytes(4, "little") for start, end in passages]
    return b"".join([span + row.tobytes() for span, row in zip(spans, vectors.astype("<f4", copy=False), strict=True)])


def row_bytes(dimensions: int) -> int:
    return 8 + 4 * dimensions


def unpack_attachments(data: bytes, dimensions: int) -> Attachment:
    """Read one attachment, or several joined end to end."""
    rows = np.frombuffer(data, "<u4").reshape(-1, 2 + dimensions)
    return Attachment(rows[:, :2], rows[:, 2:].view("<f4"))


class EmbedderRecord(msgspec.Struct, frozen=True):
    """`name` is None when callers bring all the vectors. `generation` prefixes the keys of this model's vectors."""

    name: str | None = None
    source: str | None = None
    digest: str | None = None
    dimensions: int | None = None
    generation: int = 0


_RECORD = msgspec.msgpack.Decoder(EmbedderRecord)


def read_embedder(reader: Reader) -> EmbedderRecord | None:
    data = reader.setting(_SETTING)
    return None if data is None else decode(data, _RECORD)


def write_embedder(draft: Draft, record: EmbedderRecord) -> None:
    draft.set_setting(_SETTING, encode(record))
