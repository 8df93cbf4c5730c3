"""Encodes rows as one bit a dimension, in the manner of RaBitQ (Gao and Long, 2024).

A row is split into its length along the sample's mean direction, kept exactly, and the rest, which is rotated and
reduced to its signs. A record is those sign bits, padded to whole 64-bit words, then two float32: the length along the
mean, and the scale that makes a dot product with the signs an unbiased estimate of one with the rest.
"""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from worlddb_kernels.arrays import Bytes, Floats

DIMENSIONS_MAX = 16384
# A rotation mixes within groups of this many dimensions, then across the groups.
GROUP = 32
# One round leaves sparse rows with structured errors, which the search's error bound does not cover.
ROUNDS = 2
FACTOR_BYTES = 8

_HEADER = struct.Struct("<I")
_CHUNK_ROWS = 2048


@dataclass(frozen=True, slots=True, eq=False)
class Codebook:
    """The mean direction (unit, or zero), and the rotation's sign flips, one row of 1 and -1 for each round."""

    direction: Floats
    flips: Floats

    @classmethod
    def train(cls, sample_rows: Floats) -> Self:
        """Fit to one or more rows. A sample unlike later rows makes their search slower, not less accurate."""
        if sample_rows.ndim != 2 or not len(sample_rows) or not 1 <= sample_rows.shape[1] <= DIMENSIONS_MAX:
            raise ValueError(f"A sample needs rows of 1 to {DIMENSIONS_MAX} dimensions, not shape {sample_rows.shape}.")
        mean = sample_rows.mean(axis=0, dtype=np.float64)
        direction = mean / (np.linalg.norm(mean) or 1.0)
        flips = np.random.default_rng(0).choice([1.0, -1.0], (ROUNDS, _padded(len(mean))))
        return cls(direction.astype(np.float32), flips.astype(np.float32))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Reverse `to_bytes`. Bytes of the wrong length raise `ValueError`."""
        dimensions = int.from_bytes(data[: _HEADER.size], "little")
        flips_at = _HEADER.size + 4 * dimensions
        if not dimensions or len(data) != flips_at + ROUNDS * _padded(dimensions):
            raise ValueError(f"These {len(data)} bytes are not a codebook.")
        direction = np.frombuffer(data, "<f4", dimensions, _HEADER.size).astype(np.float32)
        flips = np.frombuffer(data, np.int8, offset=flips_at).astype(np.float32)
        return cls(direction, flips.reshape(ROUNDS, -1))

    def to_bytes(self) -> bytes:
        """Return the dimension count (uint32), the direction (float32) and the flips (int8), little-endian."""
        # The flips are stored, not seeded, because NumPy may change its random streams.
        direction, flips = self.direction.astype("<f4"), self.flips.astype(np.int8)
        return _HEADER.pack(self.dimensions) + direction.tobytes() + flips.tobytes()

    @property
    def dimensions(self) -> int:
        return len(self.direction)

    @property
    def bits(self) -> int:
        return int(self.flips.shape[1])

    @property
    def code_bytes(self) -> int:
        return self.bits // 8 + FACTOR_BYTES

    def encode(self, rows: Floats) -> Bytes:
        """Return one record of `code_bytes` for each row."""
        if rows.ndim != 2 or rows.shape[1] != self.dimensions:
            raise ValueError(f"Rows must have {self.dimensions} dimensions, not shape {rows.shape}.")
        codes = np.empty((len(rows), self.code_bytes), np.uint8)
        for start in range(0, len(rows), _CHUNK_ROWS):
            along, rest = self.split(rows[start : start + _CHUNK_ROWS])
            records = codes[start : start + _CHUNK_ROWS]
            records[:, :-FACTOR_BYTES] = np.packbits(rest > 0, axis=1, bitorder="little")
            factors = records[:, -FACTOR_BYTES:].view("<f4")
            factors[:, 0] = along
            factors[:, 1] = np.vecdot(rest, rest) / np.maximum(np.einsum("ij->i", np.abs(rest)), 1e-30)
        return codes

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each row's length along the mean direction, and the rest of it, padded and rotated."""
        along = np.vecdot(rows, self.direction)
        rest = np.zeros((len(rows), self.bits), np.float32)
        np.subtract(rows, np.einsum("i,j->ij", along, self.direction), out=rest[:, : self.dimensions])
        groups = self.bits // GROUP
        # A stack of tiny products is one call without the GIL, and too small for BLAS to start threads that spin.
        grouped = rest.reshape(-1, groups, GROUP)
        for flips in self.flips:
            grouped = mixer(groups) @ ((grouped * flips.reshape(groups, GROUP)) @ mixer(GROUP))
        return along, grouped.reshape(rest.shape)


@cache
def mixer(size: int) -> Floats:
    """Return the Hartley transform's matrix: orthogonal and nearly flat like Hadamard's, but of any size."""
    angles = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size))
    matrix: Floats = ((np.cos(angles) + np.sin(angles)) / np.sqrt(size)).astype(np.float32)
    matrix.flags.writeable = False
    return matrix


def _padded(dimensions: int) -> int:
    return -(-dimensions // 64) * 64
