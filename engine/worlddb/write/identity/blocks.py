"""Files entities under keys that alike names share, and reads back a bounded number of candidates."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from worlddb_ledger import Place, Reader

Vector = NDArray[np.float32]

# Only a block's newest members are read, so the cost does not grow with the world.
BLOCK_READ_MAX = 8
CANDIDATES_MAX = 32
BANDS = 24
BAND_BITS = 14


def key_marks(world: Place, keys: Iterable[str]) -> list[bytes]:
    return [world.marks.name_block(key) for key in dict.fromkeys(keys)]


def band_marks(world: Place, vector: Vector | None) -> list[bytes]:
    return [] if vector is None else [world.marks.vector_block(band) for band in bands(vector)]


def bands(vector: Vector) -> list[bytes]:
    """Which side of some fixed planes the vector lies on. Close vectors are likely to agree on a whole band."""
    sides = (_planes(len(vector)) @ vector > 0).reshape(BANDS, BAND_BITS)
    return [bytes([band]) + row.tobytes() for band, row in enumerate(np.packbits(sides, axis=1))]


def members(reader: Reader, marks: Iterable[bytes], node_count: int) -> list[int]:
    """Those that are in the most blocks come first."""
    found: list[int] = []
    for mark in marks:
        found += islice(reader.group(mark, newest_first=True), BLOCK_READ_MAX)
    return [number for number, _ in Counter(found).most_common(CANDIDATES_MAX) if number < node_count]


@lru_cache(maxsize=4)
def _planes(dimensions: int) -> NDArray[np.float32]:
    # From a hash, because stored marks outlive any version of NumPy's generators.
    noise = np.frombuffer(blake3(b"worlddb name bands").digest(BANDS * BAND_BITS * dimensions), np.uint8)
    return (noise.astype(np.float32) - np.float32(127.5)).reshape(-1, dimensions)
