"""Decides which stubs can go: those that retention made, once nothing that stays depends on them."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush

from pyroaring import BitMap

from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.entries import Cause, EraseEntry, FactEntry, Kind, Link, NodeEntry
from worlddb_ledger.log.moments import FOREVER
from worlddb_ledger.log.records import Stored, Tip
from worlddb_ledger.proofs.world_hashes import forget_merges
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state import tables
from worlddb_ledger.state.graph import Graph
from worlddb_ledger.state.proposals import proposal_mark
from worlddb_ledger.state.stubs import is_spent
from worlddb_ledger.state.tables import PRUNING_NOTES, THREE_NUMBERS, pack, unpack
from worlddb_ledger.state.worlds import Worlds
from worlddb_ledger.system.gil import yield_gil

# The key of a note has a node, one of these three letters, and a number.
# A commit that names the node, and that no lookup row of the node tells of.
NAMED_IN = b"c"
# A stub whose entry names the node.
_PINNED_BY = b"p"
# A stub to try again when the node goes or, if that is a timeline, loses a fact. The value is its erasure's commit.
_AWAITED_BY = b"w"
# The root is never erased. To wait for it is to be tried at each step, and a pin by it is for good.
_ROOT = 0
_FOR_GOOD = -1

# Without the stub, the other end would hold again, be out of sight, or show other support.
_NEEDED_BY_TARGET = frozenset({Link.SUPERSEDES, Link.CONTAINS, Link.IMPLIES})
_NEEDED_BY_SOURCE = frozenset({Link.DERIVED_FROM, Link.TWIN})
_IDENTIFYING = frozenset({Link.SAME_AS, Link.MERGED})


def keep_stubs_named(draft: Draft, entry: NodeEntry) -> None:
    """For a node that arrives erased. Their turn may come before the horizon reaches it."""
    for named in _named_by(entry):
        if draft.node(named).body is None:
            draft.overlay.put_listed(PRUNING_NOTES + pack(named), _PINNED_BY + pack(_ROOT), b"")


def _named_by(entry: NodeEntry) -> Iterator[int]:
    return filter(None, (entry.home, entry.about, entry.timeline if isinstance(entry, FactEntry) else None))


class Forgetting:
    """Drafts the deletion of stubs' own rows, and finds the commits whose entries name them."""

    def __init__(self, draft: Draft, horizon: Tip) -> None:
        self._draft, self._horizon, self._overlay = draft, horizon, draft.overlay
        self._worlds, self.gone = Worlds(), BitMap()
        self.commits: set[int] = set()
        # Newest first, since what depends on a node is nearly always newer than it.
        self._due: list[tuple[int, int]] = []
        self._woken: set[int] = set()

    def note_named(self, node: int, tx: int) -> None:
        self._note(node, NAMED_IN, tx, b"")

    def note_erasure(self, erasure: EraseEntry, tx: int, *, is_tidied: bool) -> None:
        if is_tidied:
            heappush(self._due, (-erasure.node, tx))
            return
        entry = self._draft.node(erasure.node).entry
        self._pin(entry, _ROOT, b"")
        self._wake_timeline(entry)
        if erasure.cause is Cause.WHOLE_WORLD and entry.key is not None:
            # Its key is free, and must not fall back to it when a later node with that key is forgotten.
            self._delete_if_of(erasure.node, [tables.MARK + entry.key])

    def run(self) -> None:
        self._wake(_ROOT)
        while self._due:
            yield_gil()
            negated, tx = heappop(self._due)
            self._try(-negated, tx)

    def _try(self, node: int, erased_in: int) -> None:
        stored, notes = self._draft.node(node), self._notes(node)
        entry, edges = stored.entry, list(self._edges(node))
        self._wake_timeline(entry)
        # An import brings a stub erased already, and any of its later commits may name it.
        obstacle = _FOR_GOOD if stored.tx == erased_in else self._obstacle(node, entry, edges, notes[_PINNED_BY])
        if obstacle is None:
            self.commits.update((stored.tx, erased_in), notes[NAMED_IN], (edge[3] for edge in edges))
            self._forget(node, stored, notes)
            return
        self._pin(entry, node, b"")
        if obstacle != _FOR_GOOD:
            self._note(obstacle, _AWAITED_BY, node, pack(erased_in))

    def _obstacle(
        self, node: int, entry: NodeEntry, edges: list[tuple[bool, int, int, int]], pins: dict[int, bytes]
    ) -> int | None:
        """The node that it must wait for, if any."""
        # A store that has not heard of a retraction yet would believe the memory for ever.
        if _ROOT in pins or entry.kind is Kind.WORLD or self._draft.is_retracted(node):
            return _FOR_GOOD
        for is_source, link, other, tx in edges:
            if link in _IDENTIFYING and other not in self.gone and self._is_identified(node, other):
                return _FOR_GOOD
            if tx > self._horizon.tx:
                return _ROOT
            is_needed = link in (_NEEDED_BY_TARGET if is_source else _NEEDED_BY_SOURCE)
            if is_needed and other != node and other not in self.gone and not self._is_past_version(link, other):
                return other
        if isinstance(entry, FactEntry) and not is_spent(self._draft, node, self._horizon):
            return entry.timeline
        return next(iter(pins), None)

    def _is_identified(self, entity: int, other: int) -> bool:
        """Whether their proposal stands, or may have, or a merge leads to an entity that does."""
        draft = self._draft
        mark = proposal_mark(draft, self._worlds, entity, other)
        if mark is None or draft.find(mark) is not None:
            return True
        merged = Graph(draft, FOREVER).identity(entity, past=True)
        return any(each.body is not None for each in draft.nodes([each for each in merged if each not in self.gone]))

    def _is_past_version(self, link: int, other: int) -> bool:
        """Or one stub that stays would keep those of all the later versions of its name."""
        if link != Link.SUPERSEDES:
            return False
        return (stored := self._draft.node(other)).entry.kind is Kind.DOCUMENT and stored.body is None

    def _forget(self, node: int, stored: Stored, notes: dict[bytes, dict[int, bytes]]) -> None:
        self.gone.add(node)
        self._overlay.changes[Family.NODES][pack(node)] = None
        self._delete_if_of(node, list(tables.node_rows(node, stored)))
        for prefix, suffix, _ in tables.listed_node_rows(node, stored):
            self._overlay.put_listed(prefix, suffix, None)
        self._pin(stored.entry, node, None)
        if stored.entry.kind is Kind.ENTITY:
            forget_merges(self._overlay, node)
        for tx in notes[NAMED_IN]:
            self._note(node, NAMED_IN, tx, None)
        self._release(node, notes[_AWAITED_BY])

    def _edges(self, node: int) -> Iterator[tuple[bool, int, int, int]]:
        """Whether the node is the source, the type, the other end and the commit, for each entry of an edge."""
        for table in (tables.OUTGOING, tables.INCOMING):
            for suffix, _ in self._overlay.scan(Family.TABLES, table + pack(node)):
                link, other, tx = THREE_NUMBERS.unpack(suffix)
                yield table == tables.OUTGOING, link, other, tx

    def _wake_timeline(self, entry: NodeEntry) -> None:
        if isinstance(entry, FactEntry) and entry.timeline not in self._woken:
            self._woken.add(entry.timeline)
            self._wake(entry.timeline)

    def _wake(self, node: int) -> None:
        rows = self._overlay.scan(Family.TABLES, PRUNING_NOTES + pack(node), _AWAITED_BY)
        self._release(node, {unpack(suffix[1:]): value for suffix, value in rows})

    def _release(self, node: int, waiting: dict[int, bytes]) -> None:
        for other, erased_in in waiting.items():
            self._note(node, _AWAITED_BY, other, None)
            heappush(self._due, (-other, unpack(erased_in)))

    def _pin(self, entry: NodeEntry, by: int, value: bytes | None) -> None:
        for named in _named_by(entry):
            self._note(named, _PINNED_BY, by, value)

    def _notes(self, node: int) -> dict[bytes, dict[int, bytes]]:
        notes: dict[bytes, dict[int, bytes]] = defaultdict(dict)
        for suffix, value in self._overlay.scan(Family.TABLES, PRUNING_NOTES + pack(node)):
            notes[suffix[:1]][unpack(suffix[1:])] = value
        return notes

    def _note(self, node: int, sort: bytes, number: int, value: bytes | None) -> None:
        prefix, suffix = PRUNING_NOTES + pack(node), sort + pack(number)
        if value is not None or self._overlay.get(Family.TABLES, prefix + suffix) is not None:
            self._overlay.put_listed(prefix, suffix, value)

    def _delete_if_of(self, node: int, keys: list[bytes]) -> None:
        """A later node may have taken over a key."""
        found = zip(keys, self._overlay.get_many(Family.TABLES, keys), strict=True)
        self._overlay.put_rows({key: None for key, value in found if value == pack(node)})
