"""Pools many segments in one launch."""

import numpy as np

from worlddb_kernels.arrays import Floats, Integers, Ordinals
from worlddb_kernels.cuda.launching import Gpu, OnDevice

_PART_ROWS, _THREADS = 64, 128


class Segments:
    """The segments' parts, on the device. `vectors` may be there too; else it is sent `step_bytes` at a time."""

    def __init__(self, gpu: Gpu, vectors: Floats | OnDevice, rows: Ordinals, bounds: Integers, step_bytes: int) -> None:
        self._gpu, self._vectors, self._rows = gpu, vectors, rows
        self._step = max(1, step_bytes // (4 * _PART_ROWS * vectors.shape[1]))
        counts = -(-np.diff(bounds) // _PART_ROWS)
        segments, part_bounds = np.repeat(np.arange(len(counts)), counts), np.append(0, counts.cumsum())
        firsts = bounds[segments] + (np.arange(len(segments)) - part_bounds[segments]) * _PART_ROWS
        self._parts = np.stack([firsts, np.minimum(bounds[segments + 1] - firsts, _PART_ROWS), segments], axis=1)
        self._bounds = gpu.upload(part_bounds)
        self._resident = None if isinstance(vectors, np.ndarray) else (gpu.upload(rows), gpu.upload(self._parts))

    def pool(self, contents: OnDevice, temperature: float | None, has_all_contents: bool) -> OnDevice:
        if temperature is not None and not has_all_contents:
            contents = self._pool(contents, None, keeps_anchor=True)
        return self._pool(contents, temperature, keeps_anchor=False)

    def _pool(self, anchors: OnDevice, temperature: float | None, keeps_anchor: bool) -> OnDevice:
        gpu, count, dimensions = self._gpu, len(self._parts), anchors.shape[1]
        sharpness = 0.0 if temperature is None else float(min(1 / temperature, 1e38))
        # As many lanes to a child as have eight numbers each to multiply.
        lanes = 0 if temperature is None else min(32, 1 << (dimensions // 16).bit_length())
        partial = [gpu.empty(shape, np.float32) for shape in ((count, dimensions), count, count)]
        step = max(count, 1) if self._resident else self._step
        for first in range(0, count, step):
            vectors, rows, parts = self._sent(first, first + step)
            arguments = vectors, dimensions, rows, parts, anchors, lanes, sharpness
            gpu.launch("pooling:sum_parts", (len(parts),), _THREADS, *arguments, *(each[first:] for each in partial))
            del vectors, arguments
        pooled = gpu.empty(anchors.shape, np.float32)
        joining = self._bounds, dimensions, anchors, sharpness, temperature is not None, keeps_anchor, pooled
        gpu.launch("pooling:join_parts", (len(anchors),), _THREADS, *partial, *joining)
        return pooled

    def _sent(self, first: int, end: int) -> tuple[OnDevice, OnDevice, OnDevice]:
        if self._resident:
            return self._vectors, *self._resident
        parts = self._parts[first:end]
        rows = self._rows[parts[0, 0] : parts[-1, :2].sum()]
        arrays = self._vectors[rows], np.arange(len(rows), dtype=np.uint32), parts - [parts[0, 0], 0, 0]
        vectors, places, shifted = map(self._gpu.upload, arrays)
        return vectors, places, shifted
