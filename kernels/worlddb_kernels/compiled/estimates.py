"""Turns a 1-bit code into a ceiling on its row's score, by popcounts against the query's bit planes."""

from typing import NamedTuple

import numpy as np

from worlddb_kernels.arrays import Bytes, Floats, Integers
from worlddb_kernels.codebook import FACTOR_BYTES
from worlddb_kernels.compiled.coding import split
from worlddb_kernels.compiled.intrinsics import DOT, L2, dot, float_at, plane_distance
from worlddb_kernels.compiled.jit import part, step
from worlddb_kernels.tuning import FLOOR_SLACK, LEVEL_STEP, PLANES, ROUNDING_SLACK, SIGN_LOSS

_TOP_LEVEL = 2**PLANES - 1


class Rounded(NamedTuple):
    """A query as codes meet it. A row's signs give at most about `offset - gain * distance` with its planes."""

    along: np.float32
    gain: np.float32
    offset: np.float32
    # The standard error of that product.
    deviation: float
    # These two relate scores to estimates, as in `Codebook.to_estimate`.
    size: float
    squared_length: float


class Placing(NamedTuple):
    """A `Codebook`, as kernels take it."""

    direction: Floats
    flips: Floats
    across: Floats
    centre: Floats
    size: float


@part
def round_query(placing: Placing, metric: int, query: Floats, errors: float, room: Floats, planes: Integers) -> Rounded:
    """Fill `planes`. Ceilings will lie `errors` standard errors above the estimates."""
    bits, rest = room.shape[1], room[0]
    size = placing.size * (max(np.sqrt(dot(query, 0, query, len(query))), 1e-30) if metric == DOT else 1.0)
    factor = np.float32(placing.size / size if metric == DOT else 1 / size)
    for index in range(len(query)):
        rest[index] = (query[index] - placing.centre[index]) * factor
    squared_length = np.float64(dot(room, 0, rest, len(query)))
    along = split(placing.direction, placing.flips, placing.across, room) + np.float32(metric == L2)
    energy = np.float64(dot(room, 0, rest, bits)) + 1e-30
    per_level = np.float32(1 / (LEVEL_STEP * np.sqrt(energy / bits)))
    levels = room[1]
    for index in range(bits):
        level = min(
            max(rest[index] * per_level + np.float32((_TOP_LEVEL + 1) / 2), np.float32(0)), np.float32(_TOP_LEVEL)
        )
        levels[index] = np.floor(level) - np.float32(_TOP_LEVEL / 2)
    for word in range(bits // 64):
        for plane in range(PLANES):
            signs = np.int64(0)
            for bit in range(64):
                signs |= (
                    np.int64(np.int32(levels[np.uint64(64 * word + bit)] + np.float32(_TOP_LEVEL / 2))) >> plane & 1
                ) << bit
            planes[plane * (bits // 64) + word] = signs
    # This gain leaves the rounding error at right angles to the query, so it adds variance and no bias.
    gain = energy / (np.float64(dot(room, 0, levels, bits)) + 1e-20)
    rounding_loss = max(gain * gain * np.float64(dot(room, 1, levels, bits)) - energy, 0.0)
    deviation = np.sqrt(SIGN_LOSS * energy + rounding_loss)
    offset = gain * bits * _TOP_LEVEL / 2 + errors * deviation
    return Rounded(np.float32(along), np.float32(gain), np.float32(offset), deviation, size, squared_length)


@step
def ceiling_of(codes: Bytes, row: int, words: int, planes: Integers, query: Rounded) -> np.float32:
    record = row * (8 * words + FACTOR_BYTES)
    distance = np.float32(plane_distance(codes, record, planes, words))
    product = scale_of(codes, row, words) * (query.offset - query.gain * distance)
    return np.float32(float_at(codes, record + 8 * words) * query.along + product + np.float32(ROUNDING_SLACK))


@step
def scale_of(codes: Bytes, row: int, words: int) -> np.float32:
    return np.float32(float_at(codes, row * (8 * words + FACTOR_BYTES) + 8 * words + 4))


@step
def to_estimate(score: float, metric: int, query: Rounded) -> float:
    placed = score / query.size
    return (query.squared_length - placed * placed * (1 + FLOOR_SLACK)) / 2 if metric == L2 else placed
