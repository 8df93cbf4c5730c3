"""Rotates rows and reduces them to 1-bit codes, as `Codebook.encode` does."""

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Ordinals
from worlddb_kernels.codebook import GROUP
from worlddb_kernels.compiled.intrinsics import (
    COSINE,
    L2,
    LINE_BYTES,
    block_reaching,
    dot,
    hadamard,
    mix_groups,
    prefetch,
    widen,
)
from worlddb_kernels.compiled.jit import kernel, reads, step, writes

_LEAST = np.finfo(np.float32).tiny

ROTATION = (reads("float32"), reads("float32", 2), reads("float32", 2))


@kernel(
    *ROTATION,
    *(reads("float32"), types.float32, types.int64, reads("uint8", 2)),
    *(writes("float32", 2), writes("uint32", 2), writes("float32", 2)),
)
def encode(
    direction: Floats,
    flips: Floats,
    across: Floats,
    centre: Floats,
    size: np.float32,
    metric: int,
    rows: Bytes,
    room: Floats,
    signs: Ordinals,
    factors: Floats,
) -> None:
    """`signs` and `factors` are the same records, as words and as floats."""
    dimensions, bits, row_bytes = len(direction), room.shape[1], rows.shape[1]
    rest, other = room[0], room[1]
    for row in range(len(rows)):
        for offset in range(0, row_bytes, LINE_BYTES):
            prefetch(rows, (row + 2) * row_bytes + offset)
        widen(rows, row, row_bytes, dimensions, rest)
        length = np.sqrt(dot(room, 0, rest, dimensions)) if metric == COSINE else size
        factor = np.float32(1) / length if length else np.float32(0)
        for index in range(dimensions):
            rest[index] = (rest[index] - centre[index]) * factor
        along = split(direction, flips, across, room)
        for group in range(bits // GROUP):
            signs[row, group] = block_reaching(rest, group * GROUP, _LEAST)
        for index in range(bits):
            other[index] = np.copysign(np.float32(1), rest[index])
        energy = dot(room, 0, rest, bits)
        factors[row, bits // GROUP] = -energy / 2 if metric == L2 else along
        factors[row, bits // GROUP + 1] = energy / max(dot(room, 0, other, bits), np.float32(1e-30))


@step
def split(direction: Floats, flips: Floats, across: Floats, room: Floats) -> np.float32:
    """Do as `Codebook.split` to the row in `room[0]`, and leave the rest there."""
    rest, other, groups = room[0], room[1], len(across)
    along = np.float32(dot(room, 0, direction, len(direction)))
    for index in range(len(direction)):
        rest[index] -= along * direction[index]
    for index in range(len(direction), len(rest)):
        rest[index] = 0
    for turn in range(len(flips)):
        for group in range(groups):
            hadamard(rest, flips[turn], group, other)
        for group in range(0, groups, 2):
            mix_groups(other, across, groups, group, rest)
    return along
