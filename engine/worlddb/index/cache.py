"""A thread-safe cache that drops what was used longest ago once its entries weigh too much."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

V = TypeVar("V")

# What an entry costs in Python objects, whatever it holds.
_ENTRY_BYTES = 1024


class Cache(Generic[V]):
    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = self._free_bytes = budget_bytes
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def keys(self) -> list[Hashable]:
        with self._lock:
            return list(self._entries)

    def put(self, key: Hashable, value: V, size_bytes: int) -> None:
        with self._lock:
            # No call comes between a change of the entries and its count, so no interrupt does.
            self._free_bytes += self._entries[key][1] if key in self._entries else 0
            self._entries[key] = (value, size_bytes + _ENTRY_BYTES)
            self._free_bytes -= size_bytes + _ENTRY_BYTES
            self._entries.move_to_end(key)
            while self._free_bytes < 0 and len(self._entries) > 1:
                oldest = next(iter(self._entries))
                self._free_bytes += self._entries[oldest][1]
                del self._entries[oldest]


class Slot(Generic[V]):
    """Names one sort of entry in `Caches`, and gives its type. Each module makes its own."""


class Caches:
    """Several caches that share one budget."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes, self._cache = budget_bytes, Cache[Any](budget_bytes)

    def get(self, slot: Slot[V], key: Hashable = None) -> V | None:
        return self._cache.get((slot, key))

    def put(self, slot: Slot[V], key: Hashable, value: V, size_bytes: int) -> None:
        self._cache.put((slot, key), value, size_bytes)

    def keys(self, slot: Slot[V]) -> list[Any]:
        return [key[1] for key in self._cache.keys() if isinstance(key, tuple) and key[0] is slot]  # noqa: SIM118
