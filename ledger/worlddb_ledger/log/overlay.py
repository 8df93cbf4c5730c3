"""Changes that are not written yet, read as if they were."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Mapping

from worlddb_ledger.rocks.families import Family, Row, Source

_FAMILIES = tuple(Family)


class Overlay:
    def __init__(self, base: Source) -> None:
        self.base = base
        self.changes: dict[Family, dict[bytes, bytes | None]] = {family: {} for family in _FAMILIES}
        self._tables = self.changes[Family.TABLES]
        # The changed suffixes, in order, under each prefix that may be scanned.
        self._suffixes: dict[bytes, list[bytes]] = {}
        # The length of the prefix of each key that is not yet among those. Many commits never scan.
        self._unlisted: dict[bytes, int] = {}

    def put_rows(self, rows: Mapping[bytes, bytes | None]) -> None:
        """Change table rows that are only ever looked up whole."""
        self._tables.update(rows)

    def put_listed(self, prefix: bytes, suffix: bytes, value: bytes | None) -> None:
        """Change a table row that a scan of exactly `prefix` will see."""
        key = prefix + suffix
        if key not in self._tables:
            self._unlisted[key] = len(prefix)
        self._tables[key] = value

    def put_new_listed(self, prefix_length: int, keys: list[bytes], value: bytes) -> None:
        """`put_listed` for each of many keys that this has not changed yet."""
        self._unlisted.update(dict.fromkeys(keys, prefix_length))
        self._tables.update(dict.fromkeys(keys, value))

    def get(self, family: Family, key: bytes) -> bytes | None:
        changed = self.changes[family]
        return changed[key] if key in changed else self.base.get(family, key)

    def get_many(self, family: Family, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self.changes[family].get, keys, self.base.get_many(family, keys)))

    def scan(self, family: Family, prefix: bytes = b"", start: bytes = b"", reverse: bool = False) -> Iterator[Row]:
        written = self.base.scan(family, prefix, start, reverse)
        if family is not Family.TABLES:
            return written
        for key, length in self._unlisted.items():
            insort(self._suffixes.setdefault(key[:length], []), key[length:])
        self._unlisted.clear()
        if not (suffixes := self._suffixes.get(prefix)):
            return written
        changed = self.changes[family]
        if reverse:
            places = range((bisect_right(suffixes, start) if start else len(suffixes)) - 1, -1, -1)
        else:
            places = range(bisect_left(suffixes, start), len(suffixes))
        ours = ((suffixes[i], value) for i in places if (value := changed[prefix + suffixes[i]]) is not None)
        return heapq.merge((row for row in written if prefix + row[0] not in changed), ours, reverse=reverse)
