"""Writes segment files. Each call has synced its bytes when it returns, so a manifest may then name them."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from worlddb_ledger.system.files import sync_path

PAGE_BYTES = 4096
# Ends the name of a file that a purge is writing while commits go on, each of which may delete what no manifest names.
ASIDE = ".aside"


def new_name() -> str:
    """Never used before, so that a follower cannot take a rewritten segment for the one that it has mapped."""
    return secrets.token_hex(8)


def write_at(path: Path, pieces: Iterable[tuple[int, bytes | memoryview]]) -> None:
    """Write each piece at its offset. The file is made if need be."""
    is_new = not path.exists()
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        for offset, data in pieces:
            file.seek(offset)
            file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if is_new:
        sync_path(path.parent)


def write_sparse(path: Path, data: NDArray[np.uint8]) -> int:
    """Leave out the pages that are all zeros, which then take no room. Return the file's size."""
    used = stretches(np.maximum.reduceat(data, np.arange(0, len(data), PAGE_BYTES)) > 0) if len(data) else []
    write_at(path, ((start * PAGE_BYTES, data[start * PAGE_BYTES : end * PAGE_BYTES].data) for start, end in used))
    return min(used[-1][1] * PAGE_BYTES, len(data)) if used else 0


def stretches(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Where each run of set flags starts and ends."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
