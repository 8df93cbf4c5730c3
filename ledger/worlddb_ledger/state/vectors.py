"""A node's vectors, kept beside it and outside its id, and the records of their spaces and of the embedder."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from pyroaring import BitMap

from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import decode, encode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.segments.layers import Layers
from worlddb_ledger.segments.vectors import SealedVectors
from worlddb_ledger.state.tables import unpack

Metric = Literal["cosine", "dot", "l2"]
Dtype = Literal["float32", "float16"]

# The embedder's space.
DEFAULT_SPACE = "default"
# Where a passage starts and ends.
SPAN_BYTES = 8
# Named spaces are numbered down from here, and the default one's generations up from 0.
_LAST_NUMBER = 0xFFFF


class SpaceRecord(msgspec.Struct, frozen=True):
    """`number` prefixes the keys of its vectors. Nothing but the name changes once `dimensions` is set."""

    name: str
    number: int
    dimensions: int | None = None
    metric: Metric = "cosine"
    dtype: Dtype = "float32"

    @property
    def vector_bytes(self) -> int:
        return (self.dimensions or 0) * (2 if self.dtype == "float16" else 4)

    def named(self, name: str) -> "SpaceRecord":
        return replace(self, name=name)


class EmbedderRecord(msgspec.Struct, frozen=True):
    """`name` is None when callers bring all the vectors. `generation` is the number of this model's space."""

    name: str | None = None
    source: str | None = None
    digest: str | None = None
    dimensions: int | None = None
    generation: int = 0
    # For a model on the hub: its commit, and the files that were read, the weights first.
    revision: str | None = None
    files: tuple[str, ...] = ()
    metric: Metric = "cosine"
    # With None the first vector decides, and it is float32 if there are vectors already.
    dtype: Dtype | None = None

    @property
    def space(self) -> SpaceRecord:
        return SpaceRecord(DEFAULT_SPACE, self.generation, self.dimensions, self.metric, self.dtype or "float32")


class Spare(msgspec.Struct, frozen=True):
    """The next generation while it is filled, or the last while it is deleted. It has the nodes below `cursor`."""

    embedder: EmbedderRecord
    cursor: int


class Attachment(NamedTuple):
    """One row for each passage: its span in characters, and its vector."""

    passages: NDArray[np.uint32]
    vectors: NDArray[np.floating]


class Rows(NamedTuple):
    """The node of each row. The first rows are the `held_rows` of `sealed`, which is None if it adds no rows.

    `sealed_rows` are those and the gaps around them.
    """

    nodes: NDArray[np.uint32]
    sealed: SealedVectors | None
    sealed_rows: range
    held_rows: NDArray[np.int64]
    unsealed: NDArray[np.floating]


_RECORD = msgspec.msgpack.Decoder(EmbedderRecord)
_SPARE = msgspec.msgpack.Decoder(Spare)
_SPACES = msgspec.msgpack.Decoder(list[SpaceRecord])


def pack_attachment(passages: Sequence[Sequence[int]], vectors: NDArray[np.floating]) -> bytes:
    """The vectors keep their type."""
    spans = [start.to_bytes(4, "little") + end.to_bytes(4, "little") for start, end in passages]
    return b"".join([span + row.tobytes() for span, row in zip(spans, vectors, strict=True)])


def pack_each(lengths: Sequence[int], vectors: NDArray[np.floating]) -> list[bytes]:
    """One attachment for each row, which spans a whole text of that length."""
    if len(lengths) == 1:
        return [pack_attachment([(0, lengths[0])], vectors)]
    rows = np.zeros(len(lengths), _row_type(vectors.dtype, vectors.shape[1]))
    rows["span"][:, 1], rows["vector"] = lengths, vectors
    attachments: list[bytes] = rows.view(f"V{rows.itemsize}").tolist()
    return attachments


def unpack_attachments(data: bytes, dimensions: int, dtype: Dtype = "float32") -> Attachment:
    """Read one attachment, or several joined end to end."""
    rows = np.frombuffer(data, _row_type(dtype, dimensions))
    return Attachment(rows["span"], rows["vector"])


@lru_cache(maxsize=64)
def _row_type(dtype: Dtype | np.dtype[np.floating], dimensions: int) -> np.dtype[np.void]:
    return np.dtype([("span", "<u4", (2,)), ("vector", dtype, (dimensions,))])


def read_attachments(reader: Reader, space: SpaceRecord, numbers: Sequence[int]) -> list[Attachment | None]:
    if not space.dimensions:
        return [None] * len(numbers)
    found = reader.vectors(space.number, numbers)
    return [unpack_attachments(each, space.dimensions, space.dtype) if each else None for each in found]


def read_rows(reader: Reader, space: SpaceRecord, numbers: range) -> Rows:
    """The vectors of those nodes, with no copy of the sealed ones. `reader` is a ledger or a snapshot."""
    if not isinstance(layers := reader.source, Layers):
        raise TypeError("A draft has no segments.")
    # RocksDB first. What it still has may be in a manifest whose batch then fails, and whose files are cut back.
    waiting = layers.unsealed_vectors(space.number, numbers)
    counts = np.fromiter(map(len, waiting.values()), np.int64) // (SPAN_BYTES + space.vector_bytes)
    nodes = np.fromiter(waiting, np.uint32).repeat(counts)
    unsealed = unpack_attachments(b"".join(waiting.values()), space.dimensions or 0, space.dtype).vectors
    end = next(iter(waiting), numbers.stop)
    if end == numbers.start or (sealed := layers.current().spaces.get(space.number)) is None:
        return Rows(nodes, None, range(0), np.empty(0, np.int64), unsealed)
    rows = range(sealed.boundary(numbers.start).start, sealed.boundary(end).stop - 1)
    sealed.check_range(rows.start, rows.stop)
    held = sealed.held_rows(rows.start, rows.stop)
    return Rows(np.concatenate([sealed.passages["node"][held], nodes]), sealed if rows else None, rows, held, unsealed)


def unpurged_nodes(reader: Reader) -> BitMap:
    """The erased nodes whose vectors may still be in a segment."""
    return BitMap(unpack(number) for number, _ in reader.settings_under(Setting.UNPURGED))


def read_embedder(reader: Reader) -> EmbedderRecord | None:
    data = reader.setting(Setting.EMBEDDER)
    return None if data is None else decode(data, _RECORD)


def write_embedder(draft: Draft, record: EmbedderRecord) -> None:
    draft.set_setting(Setting.EMBEDDER, encode(record))


def read_generation(reader: Reader) -> int:
    record = read_embedder(reader)
    return 0 if record is None else record.generation


def read_spare(reader: Reader) -> Spare | None:
    data = reader.setting(Setting.SPARE_EMBEDDER)
    return decode(data, _SPARE) if data else None


def write_spare(draft: Draft, spare: Spare | None) -> None:
    draft.set_setting(Setting.SPARE_EMBEDDER, b"" if spare is None else encode(spare))


def read_spaces(reader: Reader) -> dict[str, SpaceRecord]:
    """All but the default one, which the embedder's record describes."""
    data = reader.setting(Setting.SPACES)
    return {each.name: each for each in decode(data, _SPACES)} if data else {}


def write_space(draft: Draft, record: SpaceRecord) -> None:
    draft.set_setting(Setting.SPACES, encode(list((read_spaces(draft) | {record.name: record}).values())))


def unused_space(reader: Reader, name: str) -> SpaceRecord:
    return SpaceRecord(name, _LAST_NUMBER - len(read_spaces(reader)))


def served_spaces(reader: Reader) -> list[SpaceRecord]:
    """The default space and the named ones."""
    return [(read_embedder(reader) or EmbedderRecord()).space, *read_spaces(reader).values()]


def space_numbered(reader: Reader, number: int) -> SpaceRecord | None:
    # Twice, because a switch of models moves the records, and may do so between our reads.
    return next((each for _ in range(2) for each in all_spaces(reader) if each.number == number), None)


def all_spaces(reader: Reader) -> list[SpaceRecord]:
    """Each space that may hold vectors."""
    spare = read_spare(reader)
    return [*served_spaces(reader), *([spare.embedder.space] if spare else [])]


def vector_bytes(reader: Reader, space: int) -> int | None:
    """The size of each of its vectors."""
    record = space_numbered(reader, space)
    return record.vector_bytes if record else None


def spaces_of(reader: Reader) -> list[int]:
    """The number of each space that may hold vectors."""
    return sorted({each.number for each in all_spaces(reader)})
