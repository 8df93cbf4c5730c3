"""Assigns rows to their nearest centres, by matrix product."""

import numpy as np

from worlddb_kernels.arrays import Floats, Ordinals, Rows
from worlddb_kernels.cuda.launching import Gpu, address_of
from worlddb_kernels.cuda.residence import half_bytes, send_rows
from worlddb_kernels.cuda.searching import GROUP

_KEYS_A_ROW = 4
_ROWS_MAX = 1 << 16


def nearest_centres(gpu: Gpu, rows: Rows, centres: Floats, room_bytes: int) -> Ordinals | None:
    """Return None if the centres and one row do not fit in `room_bytes`."""
    dimensions = centres.shape[1]
    row_bytes = half_bytes(dimensions)
    fitting = (room_bytes - len(centres) * row_bytes) // (4 * dimensions + row_bytes + 8 * _KEYS_A_ROW)
    if fitting < 1:
        return None
    step, nearest = max(1, min(fitting, len(rows), _ROWS_MAX)), np.empty(len(rows), np.uint32)
    staging, keys = gpu.empty((step, dimensions), np.float32), gpu.empty((step, _KEYS_A_ROW), np.uint64)
    own, halves = gpu.empty((len(centres), row_bytes), np.uint8), gpu.empty((step, row_bytes), np.uint8)
    try:
        # One scale for all the centres keeps their order, and their scores within a key's range.
        send_rows(gpu, centres, staging, address_of(own), float(np.linalg.norm(centres, axis=1).max()))
        for first in range(0, len(rows), step):
            count = len(part := rows[first : first + step])
            send_rows(gpu, part, staging, address_of(halves))
            arguments = own, len(centres), row_bytes // 16, halves, count, keys
            gpu.launch("multiplying:best_of_centres", (-(-count // GROUP),), 256, *arguments)
            nearest[first : first + count] = ~keys[:count].get().max(axis=1).astype(np.uint32)
    finally:
        gpu.finish()
    if (nearest >= len(centres)).any():
        raise RuntimeError("it named a centre that does not exist")
    return nearest
