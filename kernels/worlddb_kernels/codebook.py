"""Encodes rows as one bit a dimension, in the manner of RaBitQ (Gao and Long, 2024).

A row is split into its length along the sample's mean direction, kept exactly, and the rest, which is rotated and
reduced to its signs. A record is those sign bits, padded to whole 64-bit words, then two float32: the length along the
mean, and the scale that makes a dot product with the signs an unbiased estimate of one with the rest.

Rows are first placed so that their lengths are about 1. Under "l2" they are also centred and no direction is split off.
The first float is then minus half the squared length, since `x . q - |x|**2 / 2` orders rows as their distance does.
"""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from worlddb_kernels.arrays import Bytes, Floats, Rows
from worlddb_kernels.metrics import METRICS, Metric, unit_rows
from worlddb_kernels.tuning import FLOOR_SLACK

DIMENSIONS_MAX = 16384
# A rotation mixes within groups of this many dimensions, then across the groups.
GROUP = 32
# One round leaves sparse rows with structured errors, which the search's error bound does not cover.
ROUNDS = 2
FACTOR_BYTES = 8

_HEADER = struct.Struct("<IIf")
# Sizes within these keep the square of any placed length inside float32.
_SIZES = (1e-6, 1e12)
_CHUNK_ROWS = 2048


@dataclass(frozen=True, slots=True, eq=False)
class Codebook:
    """The mean direction (unit, or zero), and the rotation's sign flips, one row of 1 and -1 for each round."""

    direction: Floats
    flips: Floats
    metric: Metric
    centre: Floats
    size: float

    @classmethod
    def train(cls, sample_rows: Rows, metric: Metric = "cosine") -> Self:
        """Fit to one or more rows. A sample unlike later rows makes their search slower, not less accurate."""
        if sample_rows.ndim != 2 or not len(sample_rows) or not 1 <= sample_rows.shape[1] <= DIMENSIONS_MAX:
            raise ValueError(f"A sample needs rows of 1 to {DIMENSIONS_MAX} dimensions, not shape {sample_rows.shape}.")
        rows = unit_rows(sample_rows) if metric == "cosine" else sample_rows.astype(np.float32)
        mean = rows.mean(axis=0, dtype=np.float64)
        direction = (mean / (np.linalg.norm(mean) or 1.0) * (metric != "l2")).astype(np.float32)
        centre = (mean * (metric == "l2")).astype(np.float32)
        size = 1.0 if metric == "cosine" else np.linalg.norm(rows - centre, axis=1).mean() or 1.0
        flips = np.random.default_rng(0).choice([1.0, -1.0], (ROUNDS, _padded(len(mean))))
        return cls(direction, flips.astype(np.float32), metric, centre, float(np.float32(np.clip(size, *_SIZES))))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Reverse `to_bytes`. Bytes of the wrong length raise `ValueError`."""
        dimensions, metric, size = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
        flips_at = _HEADER.size + 8 * dimensions
        if not dimensions or len(data) != flips_at + ROUNDS * _padded(dimensions):
            raise ValueError(f"These {len(data)} bytes are not a codebook.")
        direction, centre = np.frombuffer(data, "<f4", 2 * dimensions, _HEADER.size).astype(np.float32).reshape(2, -1)
        flips = np.frombuffer(data, np.int8, offset=flips_at).astype(np.float32)
        return cls(direction, flips.reshape(ROUNDS, -1), METRICS[metric], centre, size)

    def to_bytes(self) -> bytes:
        """Return the header, the direction and the centre (float32) and the flips (int8), little-endian."""
        # The flips are stored, not seeded, because NumPy may change its random streams.
        floats, flips = np.append(self.direction, self.centre).astype("<f4"), self.flips.astype(np.int8)
        header = _HEADER.pack(self.dimensions, METRICS.index(self.metric), self.size)
        return header + floats.tobytes() + flips.tobytes()

    @property
    def lift(self) -> float:
        """Added to a query's length along the mean, which multiplies each record's first float."""
        return float(self.metric == "l2")

    @property
    def dimensions(self) -> int:
        return len(self.direction)

    @property
    def bits(self) -> int:
        return int(self.flips.shape[1])

    @property
    def code_bytes(self) -> int:
        return self.bits // 8 + FACTOR_BYTES

    def encode(self, rows: Rows) -> Bytes:
        """Return one record of `code_bytes` for each row."""
        if rows.ndim != 2 or rows.shape[1] != self.dimensions:
            raise ValueError(f"Rows must have {self.dimensions} dimensions, not shape {rows.shape}.")
        codes = np.empty((len(rows), self.code_bytes), np.uint8)
        for start in range(0, len(rows), _CHUNK_ROWS):
            along, rest = self.split(self.place(rows[start : start + _CHUNK_ROWS]))
            records = codes[start : start + _CHUNK_ROWS]
            records[:, :-FACTOR_BYTES] = np.packbits(rest > 0, axis=1, bitorder="little")
            factors = records[:, -FACTOR_BYTES:].view("<f4")
            factors[:, 0] = -np.vecdot(rest, rest) / 2 if self.metric == "l2" else along
            factors[:, 1] = np.vecdot(rest, rest) / np.maximum(np.einsum("ij->i", np.abs(rest)), 1e-30)
        return codes

    def place(self, rows: Rows) -> Floats:
        return unit_rows(rows) if self.metric == "cosine" else (rows.astype(np.float32) - self.centre) / self.size

    def place_query(self, query: Floats) -> Floats:
        return query if self.metric == "cosine" else self.place(query) if self.metric == "l2" else unit_rows(query)

    def to_estimate(self, score: float, query: Floats) -> float:
        """Return what a row of that score would give with the placed query, if its record were exact."""
        if self.metric == "l2":
            placed = self.place(query)
            return (float(placed @ placed) - (score / self.size) ** 2 * (1 + FLOOR_SLACK)) / 2
        return score / max(self.size * float(np.linalg.norm(query)), 1e-30) if self.metric == "dot" else score

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each row's length along the mean direction, and the rest of it, padded and rotated."""
        along = np.vecdot(rows, self.direction)
        rest = np.zeros((len(rows), self.bits), np.float32)
        np.subtract(rows, np.einsum("i,j->ij", along, self.direction), out=rest[:, : self.dimensions])
        groups = self.bits // GROUP
        # A stack of tiny products is one call without the GIL, and too small for BLAS to start threads that spin.
        grouped = rest.reshape(-1, groups, GROUP)
        for flips in self.flips:
            grouped = mixer(groups) @ ((grouped * flips.reshape(groups, GROUP)) @ _hadamard())
        return along, grouped.reshape(rest.shape)


@cache
def mixer(size: int) -> Floats:
    """Return the Hartley transform's matrix: orthogonal and nearly flat like Hadamard's, but of any size."""
    angles = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size))
    matrix: Floats = ((np.cos(angles) + np.sin(angles)) / np.sqrt(size)).astype(np.float32)
    matrix.flags.writeable = False
    return matrix


@cache
def _hadamard() -> Floats:
    lanes = np.arange(GROUP)
    matrix: Floats = ((-1.0) ** np.bitwise_count(lanes[:, None] & lanes) / np.sqrt(GROUP)).astype(np.float32)
    return matrix


def _padded(dimensions: int) -> int:
    return -(-dimensions // 64) * 64
