"""Says which later reads may reuse what one read found to hold."""

from collections.abc import Iterable
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.read.select.selection import Reading
from worlddb_ledger import Kind


class ShelfLife(NamedTuple):
    """It lasts from the valid time `since` up to `until`, while commits only add, and add no fact about `subjects`."""

    known_at: int | None
    revised_tx: int
    node_count: int
    since: int
    until: int
    subjects: BitMap

    @classmethod
    def of(cls, reading: Reading, since: int, until: int, subjects: Iterable[int] = ()) -> "ShelfLife":
        return cls(*_state(reading), reading.known.node_count, since, until, BitMap(subjects))

    def within(self, others: list["ShelfLife"]) -> "ShelfLife":
        """The life of what rests on them all. They must cover the read that this one is of."""
        return self._replace(
            since=max(each.since for each in (self, *others)),
            until=min(each.until for each in (self, *others)),
            subjects=self.subjects.union(*(each.subjects for each in others)),
        )

    def covers(self, reading: Reading) -> bool:
        if (self.known_at, self.revised_tx) != _state(reading) or not self.since <= reading.time < self.until:
            return False
        view, between = reading.view, sorted((self.node_count, reading.known.node_count))
        if self.node_count > view.tip.node_count:
            # A read on an older view cannot see what came after it.
            return False
        if not self.subjects or not view.tagged(Tag.KIND.of(Kind.FACT)).range_cardinality(*between):
            return True
        return not any(view.tagged(Tag.ABOUT.of(subject)).range_cardinality(*between) for subject in self.subjects)


def _state(reading: Reading) -> tuple[int | None, int]:
    return None if reading.filter.known_at is None else reading.known.tx, reading.view.revised_tx
