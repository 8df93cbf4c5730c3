"""Typed reads of the ledger. They see all that is written; callers cut off at the tip that they may show."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, takewhile

from msgspec.structs import replace
from pyroaring import BitMap

from worlddb_ledger.errors import StoreCorrupt
from worlddb_ledger.log import checkpoint
from worlddb_ledger.log.checkpoint import BeforeHorizon, Checkpoint
from worlddb_ledger.log.entries import Cause, Change, EndEntry, FactEntry, Progress, Task
from worlddb_ledger.log.merkle import TREE, peaks_of
from worlddb_ledger.log.moments import FOREVER, Moment
from worlddb_ledger.log.numbering import Numbering, Renumbered
from worlddb_ledger.log.records import BLANK, COMMIT, STORED, TIP, Commit, Stored, Tip, decode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.rocks.families import Family, Row, Source
from worlddb_ledger.state import tables
from worlddb_ledger.state.tables import pack, unpack


class Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._checkpoint: Checkpoint | None = None

    @property
    def places_era(self) -> int | None:
        """Rises when a world or a session is erased. None if what is read here must not be remembered."""
        return None

    def setting(self, key: bytes) -> bytes | None:
        return self.source.get(Family.SETTINGS, key)

    def settings_under(self, prefix: bytes, start: bytes = b"") -> Iterator[Row]:
        """Each with the rest of its key. A draft's own changes are not among them."""
        return self.source.scan(Family.SETTINGS, prefix, start)

    def purged(self) -> int:
        """How many of the erased nodes have left no bytes in any file."""
        return unpack(self.setting(Setting.PURGED) or b"")

    def node(self, number: int) -> Stored:
        value = self.source.get(Family.NODES, pack(number))
        return self._blank(number) if value is None else decode(value, STORED)

    def nodes(self, numbers: Sequence[int]) -> list[Stored]:
        return list(self.each_node(numbers))

    def each_node(self, numbers: Iterable[int]) -> Iterator[Stored]:
        """Decodes each as it is wanted. Thousands alive at once would set off full collections of garbage."""
        waiting = iter(numbers)
        while run := list(islice(waiting, 4096)):
            for number, value in zip(run, self.source.get_many(Family.NODES, list(map(pack, run))), strict=True):
                yield self._blank(number) if value is None else decode(value, STORED)

    def vectors(self, space: int, numbers: Sequence[int]) -> list[bytes | None]:
        """An erased node keeps its rows: as they were until the purge, and then as zeros."""
        return self.source.get_many(Family.VECTORS, [vector_key(space, number) for number in numbers])

    def number_of(self, node_id: bytes) -> int | None:
        value = self.source.get(Family.TABLES, tables.ID + node_id)
        return None if value is None else unpack(value[:8])

    def memories(self, node_ids: Sequence[bytes]) -> list[tuple[int, int] | None]:
        """The number and the home of each that is a memory and is not erased, without a visit to the nodes."""
        values = self.source.get_many(Family.TABLES, [tables.ID + node_id for node_id in node_ids])
        pair = tables.TWO_NUMBERS
        return [pair.unpack(value) if value and len(value) == pair.size else None for value in values]

    def numbers_by_prefix(self, digits: str) -> Iterator[int]:
        whole = bytes.fromhex(digits[: len(digits) // 2 * 2])
        rows = self.source.scan(Family.TABLES, tables.ID + whole)
        return (unpack(value[:8]) for rest, value in rows if (whole + rest).hex().startswith(digits))

    def find(self, mark: bytes) -> int | None:
        value = self.source.get(Family.TABLES, tables.MARK + mark)
        return None if value is None else unpack(value)

    def find_each(self, marks: Iterable[bytes]) -> dict[bytes, int]:
        """The node of each mark that has one."""
        wanted = list(marks)
        values = self.source.get_many(Family.TABLES, [tables.MARK + mark for mark in wanted])
        return {mark: unpack(value) for mark, value in zip(wanted, values, strict=True) if value is not None}

    def group(self, mark: bytes, *, newest_first: bool = False) -> Iterator[int]:
        """The nodes that share a mark."""
        rows = self.source.scan(Family.TABLES, tables.GROUP + mark, reverse=newest_first)
        return (unpack(suffix) for suffix, _ in rows)

    def is_retracted(self, number: int) -> bool:
        return self.source.get(Family.TABLES, tables.RETRACTED + pack(number)) is not None

    def cause_of(self, erased: int) -> Cause:
        return Cause(unpack(self.source.get(Family.TABLES, tables.CAUSE + pack(erased)) or b""))

    def was_erased_on_request(self, number: int) -> bool:
        return self.node(number).body is None and self.cause_of(number) is not Cause.TIDIED

    def retirements(self, number: int, tx: int = FOREVER) -> Iterator[Moment]:
        """The times that the node was retired at, up to that commit, earliest first."""
        rows = self.source.scan(Family.TABLES, tables.RETIRED + pack(number))
        return (
            Moment(unpack(at[:8]) - tables.TIME_BIAS, int.from_bytes(offset, signed=True))
            for at, offset in rows
            if unpack(at[8:]) <= tx
        )

    def unfinished(self, task: Task) -> Iterator[tuple[int, Progress]]:
        rows = self.source.scan(Family.TABLES, tables.TASKS + bytes([task]))
        return ((unpack(suffix), Progress(value[0])) for suffix, value in rows)

    def progress_of(self, task: Task, number: int) -> Progress:
        value = self.source.get(Family.TABLES, tables.TASKS + bytes([task]) + pack(number))
        return Progress.DONE if value is None else Progress(value[0])

    def dropped(self, task: Task) -> int:
        return sum(unpack(value) for _, value in self.source.scan(Family.TABLES, tables.DROPPED + bytes([task])))

    def timeline_ended_by(self, change: Change) -> int | None:
        ended = self.node(change.node).entry if isinstance(change, EndEntry) else None
        return ended.timeline if isinstance(ended, FactEntry) else None

    def checkpoint(self) -> Checkpoint:
        known = self._checkpoint
        if known is None or known.record != self.setting(Setting.HORIZON):
            known = self._checkpoint = Checkpoint.read(self.source)
        return known

    def horizon(self) -> Tip:
        """The last commit that has been pruned."""
        return checkpoint.horizon_in(self.setting(Setting.HORIZON))

    def forgotten(self) -> BitMap:
        """The nodes of which pruning has left nothing. Each reads as a blank stub. Never change the bitmap."""
        return self.checkpoint().forgotten

    def commit(self, tx: int) -> Commit:
        """One that pruning has dropped has no entries."""
        if (value := self.source.get(Family.LOG, pack(tx))) is not None:
            commit, later = decode(value, COMMIT), tuple(each for last, each in self._numberings if tx <= last)
            return Renumbered(commit.tx, commit.recorded_at, commit.entries, commit.cuts, later) if later else commit
        if not self.checkpoint().has_dropped(tx):
            raise _missing("Commit", tx)
        return Commit(tx, 0, [])

    def kept(self, after: int, until: int) -> Iterator[int]:
        """The commits in that span that still have entries."""
        rest = after
        if after < self.horizon().tx:
            rest = (pruned := self.checkpoint()).tip.tx
            yield from takewhile(until.__ge__, pruned.commits.iter_equal_or_larger(after + 1))
        yield from range(rest + 1, until + 1)

    def commits(self, after: int, until: int) -> Iterator[Commit]:
        """Up to the horizon, only what is left of them."""
        return (commit for commit in map(self.commit, self.kept(after, until)) if commit.entries)

    def numbers_in(self, commit: Commit) -> Sequence[int]:
        """The numbers of the nodes that arrive in its entries, in order."""
        if commit.cuts is not None:
            return commit.cuts.numbers
        end = self.head(commit.tx).node_count
        # An array's first element, which is the entry's tag, is its second byte.
        return range(end - sum(memoryview(raw)[1] <= 1 for raw in commit.entries), end)

    def head(self, tx: int) -> Tip:
        """As it was stored. Up to the horizon, only some are left."""
        if (value := self.source.get(Family.HEADS, pack(tx))) is not None:
            return decode(value, TIP)
        if not (pruned := self.checkpoint()).needs_head(tx):
            raise pruned.refusal(f"Commit {tx}")
        raise _missing("Head", tx)

    def tip(self, tx: int) -> Tip:
        """For a commit that pruning has dropped, the counts are those of the last before it that is kept."""
        while True:
            pruned = self.checkpoint()
            kept = pruned.last_kept(tx) if tx < pruned.tip.tx else tx
            with suppress(BeforeHorizon):
                found = self.head(kept) if kept else Tip()
                return found if kept == tx else replace(found, tx=tx, subtrees=[])
            if pruned is self.checkpoint():
                raise _missing("Head", kept)

    def last_tip(self) -> Tip:
        return next((decode(value, TIP) for _, value in self.source.scan(Family.HEADS, reverse=True)), Tip())

    def tip_at(self, time_us: int, until: int) -> Tip:
        """The last commit, up to `until`, that was recorded at or before the time."""
        return self.tip(bisect_right(range(1, until + 1), time_us, key=lambda tx: self.tip(tx).recorded_at or 0))

    def subtree(self, level: int, index: int) -> bytes:
        return self.head((index + 1) << level).subtrees[level]

    def root(self, tx: int) -> bytes:
        return TREE.fold(peaks_of(self.subtree, 0, tx))

    @cached_property
    def _numberings(self) -> list[tuple[int, Numbering]]:
        """They change only while the store is closed."""
        rows = self.settings_under(Setting.NUMBERING)
        return [(unpack(last_tx), Numbering(BitMap.deserialize(kept))) for last_tx, kept in rows]

    def _blank(self, number: int) -> Stored:
        if not self.checkpoint().has_forgotten(number):
            raise _missing("Node", number)
        return BLANK


def vector_key(space: int, number: int) -> bytes:
    return space.to_bytes(2) + pack(number)


def _missing(what: str, number: int) -> StoreCorrupt:
    return StoreCorrupt(f"{what} {number} is missing from the ledger. Restore the store from a backup.")
