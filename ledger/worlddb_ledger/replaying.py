"""Takes a commit out of one ledger, and makes the very same commit in another."""

from functools import partial

from msgspec import Struct

from worlddb_ledger.errors import Rejected
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.entries import EraseEntry, NodeEntry
from worlddb_ledger.log.merkle import TREE, peaks_of
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Commit, Stored


class Shipped(Struct, frozen=True, array_like=True):
    """Its nodes are as they now are, so one that a later commit erases is a stub already."""

    commit: Commit
    clock_us: int
    nodes: list[Stored]
    # By space, with an item for each node.
    vectors: dict[int, list[bytes | None]]

    @property
    def size(self) -> int:
        held = [*(each.body for each in self.nodes), *(each for own in self.vectors.values() for each in own)]
        return 128 * len(self.commit.entries) + sum(map(len, filter(None, held)))


def ship(reader: Reader, tx: int, spaces: list[int]) -> Shipped:
    commit = reader.commit(tx)
    numbers = reader.numbers_in(commit)
    # Before the nodes, so that no node that seems whole has vectors which a purge has wiped.
    vectors = {space: reader.vectors(space, numbers) for space in spaces}
    nodes = reader.nodes(numbers)
    for place in (place for place, each in enumerate(nodes) if each.body is None):
        for own in vectors.values():
            own[place] = None
    return Shipped(commit, reader.head(tx).clock or commit.recorded_at, nodes, vectors)


def check_continues(reader: Reader, commits: list[Shipped], root: bytes) -> None:
    """Raises unless they are the next commits, and lead to that root."""
    tx = reader.last_tip().tx
    peaks = peaks_of(reader.subtree, 0, tx)
    for size, each in enumerate(commits, tx):
        peaks, _ = TREE.append(peaks, size, each.commit.leaf())
        arrivals = [entry for entry in each.commit.decode_entries() if isinstance(entry, NodeEntry)]
        if arrivals != [(stored.checked() if stored.body else stored).entry for stored in each.nodes]:
            raise Rejected(f"The primary's nodes are not those of its commit {size + 1}. Run verify on it.")
    if TREE.fold(peaks) != root:
        raise Rejected(f"The primary's head does not follow from this store's, at commit {tx}. Run verify on both.")


def replay(ledger: Ledger, shipped: Shipped) -> None:
    """It is durable, and is shown, after the ledger's next `transact`."""
    ledger.append(partial(_build, shipped))


def _build(shipped: Shipped, draft: Draft) -> None:
    draft.recorded_at, draft.clock_us = shipped.commit.recorded_at, shipped.clock_us
    nodes, first = iter(shipped.nodes), draft.node_count
    for entry in shipped.commit.decode_entries():
        if isinstance(entry, NodeEntry):
            stored = next(nodes)
            draft.add_stored(stored, stored.content() if stored.body else None)
        elif isinstance(entry, EraseEntry):
            draft.erase(entry.node, entry.cause)
        else:
            draft.record(entry)
    for space, attachments in shipped.vectors.items():
        for number, attachment in enumerate(attachments, first):
            if attachment:
                draft.attach_vectors(space, number, attachment)
    # The first release spelt some entries otherwise, and their bytes are what is hashed.
    draft.entries = shipped.commit.entries
