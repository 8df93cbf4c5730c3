"""A node's vectors, kept beside it and outside its id, and the record of the model that made them."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from worlddb_ledger.draft import Draft
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import decode, encode

# Where a passage starts and ends.
SPAN_BYTES = 8
_SETTING = "embedder"
_SPARE_SETTING = "spare embedder"


class Attachment(NamedTuple):
    """One row for each passage: its span in characters, and its vector."""

    passages: NDArray[np.uint32]
    vectors: NDArray[np.float32]


def pack_attachment(passages: list[tuple[int, int]], vectors: NDArray[np.float32]) -> bytes:
    spans = [start.to_bytes(4, "little") + end.to_bytes(4, "little") for start, end in passages]
    return b"".join([span + row.tobytes() for span, row in zip(spans, vectors.astype("<f4", copy=False), strict=True)])


def pack_each(lengths: list[int], vectors: NDArray[np.float32]) -> list[bytes]:
    """One attachment for each row, which spans a whole text of that length."""
    rows = np.zeros((len(lengths), 2 + vectors.shape[1]), "<u4")
    rows[:, 1], rows[:, 2:] = lengths, vectors.astype("<f4", copy=False).view("<u4")
    data, size = rows.tobytes(), row_bytes(vectors.shape[1])
    return [data[start : start + size] for start in range(0, len(data), size)]


def row_bytes(dimensions: int) -> int:
    return SPAN_BYTES + 4 * dimensions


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
    # For a model on the hub: its commit, and the files that were read, the weights first.
    revision: str | None = None
    files: tuple[str, ...] = ()


class Spare(msgspec.Struct, frozen=True):
    """The next generation while it is filled, or the last while it is deleted. It has the nodes below `cursor`."""

    embedder: EmbedderRecord
    cursor: int


_RECORD = msgspec.msgpack.Decoder(EmbedderRecord)
_SPARE = msgspec.msgpack.Decoder(Spare)


def read_embedder(reader: Reader) -> EmbedderRecord | None:
    data = reader.setting(_SETTING)
    return None if data is None else decode(data, _RECORD)


def write_embedder(draft: Draft, record: EmbedderRecord) -> None:
    draft.set_setting(_SETTING, encode(record))


def read_generation(reader: Reader) -> int:
    record = read_embedder(reader)
    return 0 if record is None else record.generation


def read_spare(reader: Reader) -> Spare | None:
    data = reader.setting(_SPARE_SETTING)
    return decode(data, _SPARE) if data else None


def write_spare(draft: Draft, spare: Spare | None) -> None:
    draft.set_setting(_SPARE_SETTING, b"" if spare is None else encode(spare))


def dimensions_of(reader: Reader, generation: int) -> int | None:
    """Return None if that generation has no vectors."""
    # Twice, because a switch swaps the two records, and may do so between our reads.
    for _ in range(2):
        if (record := read_embedder(reader)) is not None and record.generation == generation:
            return record.dimensions
        if (spare := read_spare(reader)) is not None and spare.embedder.generation == generation:
            return spare.embedder.dimensions
    return None


def vector_bytes(reader: Reader, space: int) -> int | None:
    """The size of each of its vectors."""
    dimensions = dimensions_of(reader, space)
    return dimensions and 4 * dimensions


def spaces_of(reader: Reader) -> list[int]:
    """The number of each space that may hold vectors."""
    spare = read_spare(reader)
    return sorted({read_generation(reader), *([spare.embedder.generation] if spare else [])})
