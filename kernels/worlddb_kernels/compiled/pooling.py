"""Mean and attention pooling of many segments, each gathering its rows by index."""

import math

import numpy as np
from numba import types
from numpy.typing import NDArray

from worlddb_kernels.arrays import Floats, Integers, Ordinals
from worlddb_kernels.compiled.intrinsics import dot
from worlddb_kernels.compiled.jit import kernel, reads, step, writes

Sums = NDArray[np.float64]

_SEGMENTS = (reads("float32", 2), reads("uint32"), reads("int64"), reads("float32", 2))


@kernel(*_SEGMENTS, types.float64, writes("float64"), writes("float32", 2))
def pool(
    vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float, sums: Sums, pooled: Floats
) -> bool:
    """Fill `pooled`, by the mean if the temperature is 0. Return False if a bound or a row is out of range."""
    for segment in range(len(pooled)):
        start, end, result = bounds[segment], bounds[segment + 1], pooled[segment]
        if not 0 <= start <= end <= len(rows):
            return False
        _scale(sums, 0.0)
        for place in range(start, end):
            if rows[place] >= len(vectors):
                return False
            _add(sums, vectors[rows[place]], 1.0)
        # The result's row holds the content until the end.
        has_content = False
        for column in range(len(result)):
            result[column] = contents[segment, column]
            has_content |= result[column] != 0
        if not has_content:
            _normalise(sums, result)
        if temperature > 0 and start < end:
            _attend(vectors, rows[start:end], result, temperature, sums)
        _add(sums, result, 1.0)
        _normalise(sums, result)
    return True


@step
def _attend(vectors: Floats, rows: Ordinals, content: Floats, temperature: float, sums: Sums) -> None:
    """A running softmax: weights are relative to the best cosine so far, so none overflows and none is stored."""
    top, total = np.float64(dot(vectors, np.int64(rows[0]), content, len(content))), 0.0
    _scale(sums, 0.0)
    for row in rows:
        cosine = np.float64(dot(vectors, np.int64(row), content, len(content)))
        if cosine > top:
            fading = math.exp((top - cosine) / temperature)
            _scale(sums, fading)
            top, total = cosine, total * fading
        weight = math.exp((cosine - top) / temperature)
        _add(sums, vectors[row], weight)
        total += weight
    _scale(sums, 1 / total)


@step
def _add(sums: Sums, vector: Floats, weight: float) -> None:
    for column in range(len(sums)):
        sums[column] += weight * vector[column]


@step
def _scale(sums: Sums, factor: float) -> None:
    for column in range(len(sums)):
        sums[column] = sums[column] * factor if factor else 0.0


@step
def _normalise(sums: Sums, unit: Floats) -> None:
    squares = 0.0
    for value in sums:
        squares += value * value
    factor = 1 / math.sqrt(squares) if squares > 0 else 0.0
    for column in range(len(sums)):
        unit[column] = sums[column] * factor
