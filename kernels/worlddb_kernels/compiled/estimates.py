"""Turns 1-bit codes into a ceiling on each node's score, by popcounts against the query's bit planes."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import types

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.codebook import FACTOR_BYTES
from worlddb_kernels.compiled.coding import ROTATION, split
from worlddb_kernels.compiled.intrinsics import float_at, plane_distance, prefetch, word_at
from worlddb_kernels.compiled.jit import kernel, reads, step, writes
from worlddb_kernels.tuning import LEVEL_STEP, PLANES, ROUNDING_SLACK, SIGN_LOSS

_TOP_LEVEL = 2**PLANES - 1
_NODES_AHEAD = 16
_BLOCK = 32
# A span read as one little-endian word has its row count in the upper half.
_ONE_ROW = 1 << 32


@cache
def ceilings_kernel(words: int) -> Callable[..., bool]:
    """Return the kernel for codes of that many words. With the count a constant, the popcounts are unrolled."""
    record_bytes = 8 * words + FACTOR_BYTES

    @kernel(
        *ROTATION,
        *(reads("uint8", 2), reads("uint32", 2), reads("uint32"), reads("float32")),
        *(types.float32, types.float64),
        *(writes("float32", 2), writes("int64"), writes("float32")),
    )
    def fill_ceilings(
        direction: Floats,
        flips: Floats,
        across: Floats,
        codes: Bytes,
        spans: Ordinals,
        nodes: Ordinals,
        query: Floats,
        lift: np.float32,
        errors: float,
        room: Floats,
        planes: Integers,
        ceilings: Floats,
    ) -> bool:
        """Fill `ceilings`, `errors` standard errors above the estimates. `planes` starts as zeros.

        Return False if a node or a row is out of bounds.
        """
        for index in range(len(query)):
            room[0, index] = query[index]
        along = split(direction, flips, across, room) + lift
        gain, offset = _round_to_planes(room, planes, errors)
        for start in range(0, len(nodes), _BLOCK):
            row = _run_start(spans, nodes, start)
            if 0 <= row <= len(codes) - _BLOCK:
                for index in range(_BLOCK):
                    prefetch(codes, (row + index + _BLOCK) * record_bytes)
                    ceilings[np.uint64(start + index)] = _ceiling(
                        codes, row + index, planes, words, along, gain, offset
                    )
                continue
            for position in range(start, min(start + _BLOCK, len(nodes))):
                if position + 2 * _NODES_AHEAD < len(nodes):
                    prefetch(spans, 8 * nodes[np.uint64(position + 2 * _NODES_AHEAD)])
                    coming = nodes[np.uint64(position + _NODES_AHEAD)]
                    if coming < len(spans):
                        prefetch(codes, spans[coming, 0] * record_bytes)
                        prefetch(codes, (spans[coming, 0] + 1) * record_bytes - 1)
                node = nodes[np.uint64(position)]
                if node >= len(spans):
                    return False
                best = np.float32(-np.inf)
                for row in range(np.int64(spans[node, 0]), np.int64(spans[node, 0]) + spans[node, 1]):
                    if row >= len(codes):
                        return False
                    best = max(best, _ceiling(codes, row, planes, words, along, gain, offset))
                ceilings[np.uint64(position)] = best
        return True

    return fill_ceilings


@step
def _run_start(spans: Ordinals, nodes: Ordinals, start: int) -> int:
    """Return the block's first row if it is consecutive nodes with one consecutive row each, else -1."""
    node = np.int64(nodes[start])
    if start + _BLOCK > len(nodes) or node + _BLOCK > len(spans) or nodes[start + _BLOCK - 1] != node + _BLOCK - 1:
        return -1
    row, differences = np.int64(spans[node, 0]), 0
    for index in range(_BLOCK):
        differences |= word_at(spans, 8 * (node + index)) ^ (_ONE_ROW + row + index)
    return -1 if differences else int(row)


@step
def _ceiling(
    codes: Bytes, row: int, planes: Integers, words: int, along: np.float32, gain: np.float32, offset: np.float32
) -> np.float32:
    record = row * (8 * words + FACTOR_BYTES)
    distance = np.float32(plane_distance(codes, record, planes, words))
    row_along, scale = float_at(codes, record + 8 * words), float_at(codes, record + 8 * words + 4)
    return np.float32(row_along * along + scale * (offset - gain * distance) + np.float32(ROUNDING_SLACK))


@step
def _round_to_planes(room: Floats, planes: Integers, errors: float) -> tuple[np.float32, np.float32]:
    """Round `room[0]` into bit planes. A row's signs then give at most about `offset - gain * distance` with it."""
    bits = room.shape[1]
    energy = 1e-30
    for index in range(bits):
        energy += room[0, index] * room[0, index]
    per_level = 1 / (LEVEL_STEP * np.sqrt(energy / bits))
    overlap, rounded_energy = 1e-20, 0.0
    for index in range(bits):
        level = int(min(max(room[0, index] * per_level + (_TOP_LEVEL + 1) / 2, 0.0), _TOP_LEVEL))
        for plane in range(PLANES):
            planes[(plane * bits + index) >> 6] |= (level >> plane & 1) << (index & 63)
        rounded = level - _TOP_LEVEL / 2
        overlap += rounded * room[0, index]
        rounded_energy += rounded * rounded
    # This gain leaves the rounding error at right angles to the query, so it adds variance and no bias.
    gain = energy / overlap
    rounding_loss = max(gain * gain * rounded_energy - energy, 0.0)
    margin = errors * np.sqrt(SIGN_LOSS * energy + rounding_loss)
    return np.float32(gain), np.float32(gain * bits * _TOP_LEVEL / 2 + margin)
