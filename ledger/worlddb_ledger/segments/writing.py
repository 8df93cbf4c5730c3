"""Writes segment files. Each call has synced its bytes when it returns, so a manifest may then name them."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from worlddb_ledger.system.files import sync_path

_PAGE_BYTES = 4096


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
    if not len(data):
        write_at(path, [])
        return 0
    used = np.maximum.reduceat(data, np.arange(0, len(data), _PAGE_BYTES)) > 0
    edges = (np.flatnonzero(np.diff(used, prepend=False, append=False)) * _PAGE_BYTES).tolist()
    write_at(path, ((start, data[start:end].data) for start, end in zip(edges[::2], edges[1::2], strict=True)))
    return min(edges[-1], len(data)) if edges else 0
