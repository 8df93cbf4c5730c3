"""Checks the log against its heads, and each stored node against the log."""

from collections.abc import Callable, Iterator

import msgspec
from pyroaring import BitMap

from worlddb_ledger.errors import StoreCorrupt
from worlddb_ledger.log.entries import PLACES, EdgeEntry, EndEntry, Entry, EraseEntry, FactEntry, NodeEntry
from worlddb_ledger.log.merkle import TREE
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Commit, Content, Stored, Tip
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state.tables import unpack

# The step under way, how much of it is done, and its whole.
OnProgress = Callable[[str, int, int], object]
# Given a node whose body matches its id, says what else is wrong with it.
NodeCheck = Callable[[Stored, Content], Iterator[str]]

_PROGRESS_ENTRIES = 4096


class LogAudit:
    """One pass over a ledger that does not change. Afterwards it knows which nodes the log has erased."""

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

    def run(self, progress: OnProgress) -> Iterator[str]:
        last = max(self._last_key(Family.LOG), self._last_key(Family.HEADS), 0)
        unreported = 0
        progress("log", 0, last)
        for self.tx in range(1, last + 1):
            head = None
            try:
                head = self._reader.tip(self.tx)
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
        progress("log", last, last)
        if (extra := self._last_key(Family.NODES)) >= self.node_count:
            yield f"Node {extra} is stored, but the log has only {self.node_count} nodes."
        for number in self._bodiless - self.erased:
            yield f"{self._name(number)} has lost its body, and no commit erased it."
        for number in self.erased - self._bodiless - self._unreadable:
            yield f"{self._name(number)} was erased, but its body is still stored."

    def _check_commit(self, commit: Commit, entries: list[Entry], head: Tip | None) -> Iterator[str]:
        tx = self.tx
        if commit.tx != tx:
            yield f"Commit {tx} calls itself commit {commit.tx}."
        if self._recorded_at is not None and commit.recorded_at <= self._recorded_at:
            yield f"Commit {tx} was not recorded after the one before it."
        self._recorded_at = commit.recorded_at
        for entry in entries:
            if not all(0 <= number < self.node_count for number in _nodes_named(entry)):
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
        drift = (
            head.node_count - self.node_count,
            head.erased - len(self.erased),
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
    """No head holds the empty hash, which stands for numbers that do not fit a leaf."""
    return commit.leaf() if 0 <= commit.tx < 2**64 and abs(commit.recorded_at) < 2**63 else b""


def _nodes_named(entry: Entry) -> list[int]:
    named: list[int | None]
    if isinstance(entry, NodeEntry):
        named = [entry.home, entry.about, entry.timeline if isinstance(entry, FactEntry) else None]
    elif isinstance(entry, EdgeEntry):
        named = [entry.source, entry.target]
    else:
        named = [entry.node, entry.by if isinstance(entry, EndEntry) else None]
    return [number for number in named if number is not None]
