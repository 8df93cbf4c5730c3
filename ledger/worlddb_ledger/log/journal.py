"""The latest changes to the settings, which the log does not have, kept in memory for standbys."""

import os
from collections import deque
from itertools import islice
from typing import NamedTuple

Settings = dict[bytes, bytes | None]

# A standby that is further behind than this is sent the settings whole.
_BYTES_MAX, _BYTES_PER_ROW = 32 << 20, 256


class Bookmark(NamedTuple):
    journal: bytes = b""
    batches: int = 0


class Journal:
    """Only for the thread that holds the writers' lock."""

    def __init__(self) -> None:
        self.end = Bookmark(os.urandom(8), 0)
        self._batches: deque[tuple[int, Settings]] = deque()
        self._bytes = 0

    def note(self, tx: int, changes: Settings) -> None:
        self._batches.append((tx, changes))
        self.end = Bookmark(self.end.journal, self.end.batches + 1)
        self._bytes += _size(changes)
        while self._bytes > _BYTES_MAX:
            self._bytes -= _size(self._batches.popleft()[1])

    def since(self, start: Bookmark) -> list[tuple[int, Settings]] | None:
        """Each batch with the last commit by then, or None if some are no longer known."""
        count = self.end.batches - start.batches
        if start.journal != self.end.journal or not 0 <= count <= len(self._batches):
            return None
        return list(islice(reversed(self._batches), count))[::-1]


def _size(changes: Settings) -> int:
    return sum(_BYTES_PER_ROW + len(value or b"") for value in changes.values())
