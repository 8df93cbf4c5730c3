"""Checks the log against its heads, and each stored node against the log."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from pyroaring import BitMap

from worlddb_ledger.errors import StoreCorrupt
from worlddb_ledger.log.entries import PLACES, Entry, EraseEntry, NodeEntry, nodes_named
from worlddb_ledger.log.merkle import TREE, blocks
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Commit, Content, Stored, Tip
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state.tables import unpack
from worlddb_ledger.system.progress import OnProgress

# Given a node whose body matches its id, says what else is wrong with it.
NodeCheck = Callable[[Stored, Content], Iterator[str]]

_PROGRESS_ENTRIES = 4096


class LogAudit:
    """One pass over a ledger that does not change. Afterwards it knows which nodes are erased or forgotten."""

    def __init__(self, reader: Reader, check_node: NodeCheck) -> None:
        self._reader, self._check_node = reader, check_node
        self.tx = self.node_count = 0
        self.erased = BitMap()
        self._bodiless, self._places, self._unreadable = BitMap(), BitMap(), BitMap()
        self._recorded_at: int | None = None
        self._peaks: list[bytes] = []
        # How far the last head's counts were from the log's, so that one fault is named once.
        self._drift = (0, 0, 0)
        self._erased_places = 0
        self._pruned = reader.checkpoint()
        # The nodes that have arrived in commits up to the horizon.
        self._kept = BitMap()

    def run(self, progress: OnProgress) -> Iterator[str]:
        last = max(self._last_key(Family.LOG), self._last_key(Family.HEADS), self._pruned.tip.tx)
        unreported = 0
        progress("log", 0, last)
        for tx in self._reader.kept(0, last):
            yield from self._cross_gap(tx - 1)
            self.tx, head = tx, None
            try:
                head = self._reader.head(self.tx)
            except StoreCorrupt as error:
                yield f"The head of commit {self.tx} cannot be read. {error}"
            try:
                commit = self._reader.commit(self.tx)
                entries = commit.decode_entries()
            except StoreCorrupt as error:
                yield f"Commit {self.tx} cannot be read. {error}"
                self._pass_over(head)
                continue
            yield from self._check_commit(commit, entries, head)
            if (unreported := unreported + len(entries)) >= _PROGRESS_ENTRIES:
                unreported = 0
                progress("log", self.tx, last)
        yield from self._cross_gap(last)
        progress("log", last, last)
        if (extra := self._last_key(Family.NODES)) >= self.node_count:
            yield f"Node {extra} is stored, but the log has only {self.node_count} nodes."
        for number in self._bodiless - self.erased:
            yield f"{self._name(number)} has lost its body, and no commit erased it."
        for number in self.erased - self._bodiless - self._unreadable:
            yield f"{self._name(number)} was erased, but its body is still stored."
        self.erased |= self._pruned.forgotten

    def _cross_gap(self, until: int) -> Iterator[str]:
        """Go over the commits that pruning has dropped, by the hashes that stand in for them."""
        for level, index in blocks(self.tx, until):
            self.tx += 1 << level
            try:
                stored = self._reader.head(self.tx).subtrees[level:]
            except StoreCorrupt as error:
                stored = []
                yield f"The head of commit {self.tx} cannot be read. {error}"
            self._peaks, subtrees = TREE.append(self._peaks, index, stored[0] if stored else b"")
            if stored and stored != subtrees:
                yield f"The head of commit {self.tx} does not match the commits before it: one was rewritten."
                self._peaks[-1] = stored[-1]
        if self.tx and self.tx == (horizon := self._pruned.tip).tx:
            yield from self._check_horizon(horizon)

    def _check_horizon(self, horizon: Tip) -> Iterator[str]:
        """What was forgotten was erased, so the counts can be taken up from here."""
        forgotten = self._pruned.forgotten
        self.node_count, self._erased_places = horizon.node_count, horizon.erased_places
        if (len(self._kept) + len(forgotten), len(self.erased) + len(forgotten)) != (self.node_count, horizon.erased):
            yield f"The checkpoint at commit {self.tx} counts other nodes or erasures than are left or forgotten."
        with suppress(StoreCorrupt):
            if self._reader.head(self.tx) != horizon:
                yield f"The checkpoint does not match the head of commit {self.tx}."

    def _check_commit(self, commit: Commit, entries: list[Entry], head: Tip | None) -> Iterator[str]:
        tx = self.tx
        if commit.tx != tx:
            yield f"Commit {tx} calls itself commit {commit.tx}."
        if self._recorded_at is not None and commit.recorded_at <= self._recorded_at:
            yield f"Commit {tx} was not recorded after the one before it."
        self._recorded_at = commit.recorded_at
        is_pruned = tx <= self._pruned.tip.tx
        if commit.cuts is not None and not is_pruned:
            yield f"Commit {tx} lacks entries, though it is after the horizon."
        numbers = iter(self._reader.numbers_in(commit) if is_pruned and head else ())
        for entry in entries:
            if is_pruned and isinstance(entry, NodeEntry):
                self.node_count = max(self.node_count, next(numbers, 0))
                self._kept.add(min(self.node_count, 2**32 - 1))
            if is_pruned and not all(number in self._kept for number in nodes_named(entry)):
                yield f"Commit {tx} has an entry that names a node which the checkpoint lacks."
            elif not all(0 <= number < self.node_count for number in nodes_named(entry)):
                yield f"Commit {tx} has an entry that names a node which does not exist yet."
            elif isinstance(entry, EraseEntry):
                self.erased.add(entry.node)
                self._erased_places += entry.node in self._places
            elif isinstance(entry, NodeEntry):
                yield from self._check_stored(self.node_count, entry, commit)
            self.node_count += isinstance(entry, NodeEntry)
        self._peaks, subtrees = TREE.append(self._peaks, tx - 1, _leaf(commit))
        if head is None:
            return
        if (head.tx, head.recorded_at, head.subtrees) != (tx, commit.recorded_at, subtrees):
            yield f"Commit {tx} does not match its head: one of them was rewritten."
            # Later heads were built on this one's hashes.
            self._peaks[-1:] = head.subtrees[-1:] or self._peaks[-1:]
        if is_pruned:
            return
        drift = (
            head.node_count - self.node_count,
            head.erased - len(self.erased) - len(self._pruned.forgotten),
            head.erased_places - self._erased_places,
        )
        if any(drift) and drift != self._drift:
            yield f"The head of commit {tx} counts other nodes or erasures than the log holds."
        self._drift = drift

    def _check_stored(self, number: int, entry: NodeEntry, commit: Commit) -> Iterator[str]:
        if entry.kind in PLACES:
            self._places.add(number)
        try:
            stored = self._reader.node(number)
            if (stored.tx, stored.recorded_at, stored.entry) != (self.tx, commit.recorded_at, entry):
                faults = [f"does not match its entry in commit {self.tx}."]
            elif stored.body is not None:
                faults = list(self._check_node(stored, stored.content()))
            elif stored.marks or stored.groups or stored.value_key is not None:
                faults = ["has no body, but keeps marks that were made from it."]
            else:
                faults = []
            if stored.body is None:
                self._bodiless.add(number)
        except (StoreCorrupt, msgspec.DecodeError) as error:
            self._unreadable.add(number)
            faults = [f"cannot be read. {error}"]
        return (f"Node {number} ({entry.id.hex()}) {fault}" for fault in faults)

    def _pass_over(self, head: Tip | None) -> None:
        """Take the head's word for a commit that is lost, so that the later ones can still be checked."""
        self._peaks, _ = TREE.append(self._peaks, self.tx - 1, b"")
        if head is not None and head.subtrees and 0 <= head.node_count < 2**31:
            self._peaks[-1], self.node_count = head.subtrees[-1], head.node_count

    def _last_key(self, family: Family) -> int:
        return next((unpack(key) for key, _ in self._reader.source.scan(family, reverse=True)), -1)

    def _name(self, number: int) -> str:
        return f"Node {number} ({self._reader.node(number).entry.id.hex()})"


def _leaf(commit: Commit) -> bytes:
    """No head holds the empty hash, which stands for numbers that do not fit a leaf, or cuts that make no tree."""
    with suppress(KeyError, TypeError):
        return commit.leaf() if 0 <= commit.tx < 2**64 and abs(commit.recorded_at) < 2**63 else b""
    return b""
