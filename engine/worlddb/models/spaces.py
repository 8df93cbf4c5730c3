"""The rules of vector spaces: how one is defined, and which vectors fit it."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from worlddb import limits
from worlddb.inputs.values import check_directions
from worlddb_ledger import (
    DEFAULT_SPACE,
    Draft,
    InvalidInput,
    Reader,
    SpaceRecord,
    pack_attachment,
    read_spaces,
    unpack_attachments,
    unused_space,
    write_space,
)

# Above this, distances and their estimates could overflow.
_LONGEST = 1e12
# float16 starts to lose digits below 6e-5.
_LEAST_SQUARE_IN_HALVES = 1e-6


def check_vectors_fit(space: SpaceRecord, vectors: NDArray[np.float32], what: str) -> None:
    """For queries, and for vectors to store. They are finite."""
    if space.dimensions not in (None, vectors.shape[1]):
        raise InvalidInput(
            f"The vector has {vectors.shape[1]} dimensions, and those of the space {space.name!r} have "
            f"{space.dimensions}. Use the same model for all of them, or name another space."
        )
    if space.metric == "cosine":
        check_directions(vectors, what)
    else:
        is_long = np.vecdot(vectors, vectors) > _LONGEST**2
        _refuse(is_long, what, 0, f"is longer than {_LONGEST:.0e}. Scale the vectors down.")


def as_stored(space: SpaceRecord, vectors: NDArray[np.float32], what: str, first: int = 0) -> NDArray[np.floating]:
    """Return vectors that fit the space in its own type. An error counts the rows from `first`."""
    if space.dtype == "float32":
        return vectors
    remedy = f"for the float16 of the space {space.name!r}. Scale the vectors, or use a float32 space."
    with np.errstate(over="ignore"):
        halves = vectors.astype(np.float16)
    # An infinity has all the bits of its exponent set. NumPy is slow at asking float16 itself.
    _refuse((halves.view(np.uint16) & 0x7FFF).max(axis=1) >= 0x7C00, what, first, f"has a value too large {remedy}")
    if space.metric == "cosine":
        _refuse(np.vecdot(vectors, vectors) < _LEAST_SQUARE_IN_HALVES, what, first, f"is too small {remedy}")
    return halves


def in_type_of(space: SpaceRecord, attachment: bytes) -> bytes:
    """Return an attachment of float32 as the space stores it."""
    if space.dtype == "float32":
        return attachment
    passages, vectors = unpack_attachments(attachment, space.dimensions or 0)
    return pack_attachment(passages.tolist(), vectors.astype(space.dtype))


def keep_as_original(draft: Draft, default: SpaceRecord) -> None:
    """Give a name to the caller's vectors, which an embedder is about to replace as the default space."""
    taken = read_spaces(draft)
    names = ("original", *(f"original-{count}" for count in range(2, len(taken) + 2)))
    write_space(draft, default.named(next(name for name in names if name not in taken)))


def kept_name(reader: Reader, number: int) -> str | None:
    return next((each.name for each in read_spaces(reader).values() if each.number == number), None)


def enter_space(draft: Draft, wanted: SpaceRecord) -> SpaceRecord:
    """Record a named space, or complete or change one that has no length yet. `wanted.number` is not used."""
    spaces = read_spaces(draft)
    if (found := spaces.get(wanted.name)) is None:
        limits.check_limit(len(spaces) + 1, limits.SPACES, "Named vector spaces", "Use one of those that exist.")
    record = redefined(found or unused_space(draft, wanted.name), wanted)
    if record != found:
        write_space(draft, record)
    return record


def redefined(found: SpaceRecord, wanted: SpaceRecord) -> SpaceRecord:
    record = replace(wanted, number=found.number, dimensions=wanted.dimensions or found.dimensions)
    if found.dimensions is not None and record != found:
        remedy = "Use a named space." if found.name == DEFAULT_SPACE else "Choose another name."
        raise InvalidInput(
            f"The space {found.name!r} is settled, with {found.dimensions} dimensions of {found.dtype} compared by "
            f"{found.metric}, and cannot be changed. {remedy}"
        )
    return record


def _refuse(is_bad: NDArray[np.bool_], what: str, first: int, cause: str) -> None:
    if is_bad.any():
        raise InvalidInput(f"Row {first + int(is_bad.argmax())} of {what} {cause}")
