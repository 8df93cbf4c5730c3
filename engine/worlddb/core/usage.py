"""How often and how lately each memory was used. It only ranks, so it is kept outside the log."""

import struct
import threading
from collections.abc import Iterable, Sequence
from itertools import compress

from worlddb_ledger import BEGINNING, Draft, Family, Ledger, Setting, pack

_ROW = struct.Struct(">Qq")
_UNSAVED_MAX = 65_536


class Usage:
    def __init__(self, ledger: Ledger, is_counting: bool) -> None:
        self._ledger, self._is_counting = ledger, is_counting and not ledger.read_only
        self._unsaved: dict[int, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def note(self, nodes: Iterable[int]) -> None:
        """A read never writes. Past the limit, uses of further nodes go uncounted until the next save."""
        if self._is_counting:
            now = self._ledger.clock_us()
            with self._lock:
                for node in nodes:
                    if node in self._unsaved or len(self._unsaved) < _UNSAVED_MAX:
                        self._unsaved[node] = (self._unsaved.get(node, (0, 0))[0] + 1, now)

    def of(self, nodes: Sequence[int]) -> list[tuple[int, int]]:
        """Each node's count of uses, and the time of its last."""
        rows = self._ledger.source.get_many(Family.SETTINGS, [Setting.USE + pack(node) for node in nodes])
        return [_joined(row, self._unsaved.get(node)) for node, row in zip(nodes, rows, strict=True)]

    def forget(self, draft: Draft, nodes: Iterable[int]) -> None:
        keys = [Setting.USE + pack(node) for node in nodes]
        stored = compress(keys, draft.source.get_many(Family.SETTINGS, keys))
        draft.changed_settings.update(dict.fromkeys(stored))

    def save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, {}

        def store(draft: Draft) -> None:
            for node, more in unsaved.items():
                earlier = draft.setting(key := Setting.USE + pack(node))
                draft.changed_settings[key] = _ROW.pack(*_joined(earlier, more))

        if unsaved:
            self._ledger.maintain(store)


def _joined(row: bytes | None, more: tuple[int, int] | None) -> tuple[int, int]:
    count, last_us = (0, BEGINNING) if row is None else _ROW.unpack(row)
    return (count, last_us) if more is None else (count + more[0], max(last_us, more[1]))
