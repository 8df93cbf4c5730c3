"""`Reading`: what one read sees, and which of that passes its filter. Every lane then ranks inside that set."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.index.times import dated_within
from worlddb.index.withdrawals import Ending, Withdrawn, fold_endings
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.own_fields import check_meant_for_metadata
from worlddb.read.select.scope import Scope, inner_worlds
from worlddb.read.select.where import Indexed, parse_where
from worlddb.requests import Filter
from worlddb_ledger import Graph, InvalidInput, Kind, Moment, Place, Tip, containers

_NOTHING_WITHDRAWN, _NOTHING_ELIGIBLE = Withdrawn(), (BitMap(), BitMap(), None)

# A set is kept with the members that it was chosen from, and those that were taken out.
_ELIGIBLE, _WITHDRAWN = Slot[tuple[BitMap, BitMap, Eligible]](), Slot[Withdrawn]()


class Reading:
    """One read's fixed point of view: a world in a snapshot, and a moment on each time axis."""

    def __init__(
        self, snapshot: Snapshot, wanted: Filter, *, as_of: int | None = None, time: int | None = None
    ) -> None:
        """`as_of` is a `known_at` of the store's own. Before the horizon, it sees what is left of that time.

        `time` is the valid time of an earlier read that this one goes on with.
        """
        wanted = wanted if as_of is None else replace(wanted, known_at=as_of)
        self.snapshot, self.filter = snapshot, wanted
        self._condition = None if wanted.where is None else parse_where(wanted.where)
        self.view = snapshot.view
        self.known = _known_tip(snapshot, wanted.known_at) if as_of is None else snapshot.ledger.tip(as_of)
        self.world: Place | None = snapshot.worlds.find(snapshot.ledger, wanted.world, self.known.node_count)
        self.scope = Scope(snapshot, self.world and self.world.number, self.known.tx, self._outside())
        self.graph = Graph(snapshot.ledger, self.known.tx)
        self.identities: dict[int, tuple[int, ...]] = {}
        self.time = self._valid_time() if time is None else time
        self.withdrawn = self._withdrawn()

    def latest(self) -> "Reading":
        """The same world, with all that is known now."""
        wanted = Filter(self.filter.world, outside=self.filter.outside, is_shallow=self.filter.is_shallow)
        return self if self.filter.known_at is None else Reading(self.snapshot, wanted)

    def has_seen(self, number: int) -> bool:
        """Whether the node is in sight, or was until it was erased."""
        if number not in self.view.erased():
            return self.sees(number)
        ledger = self.snapshot.ledger
        around = containers(ledger, self.graph, self.snapshot.worlds, number, ledger.node(number))
        return self.world is not None and self.world.number in around

    def sees(self, number: int) -> bool:
        return number < self.known.node_count and number in self.scope.members

    def believes(self, number: int) -> bool:
        """Whether the node is in sight and not retracted. It may have ended."""
        return self.sees(number) and number not in self.withdrawn.retracted

    def mentioning(self, tags: Iterable[int], among: BitMap) -> BitMap:
        """Those of the nodes whose text mentions any of these names or dates."""
        return self.view.mentions.find(self.snapshot.ledger, tags, among)

    def named_by(self, keys: Iterable[str], among: BitMap) -> BitMap:
        """Those of the nodes that are said by someone of one of these names, or mention one."""
        tags = list(map(Tag.MENTION.named, keys))
        return self.mentioning(tags, among).union(*(self.view.tagged(tag) & among for tag in tags))

    def known_only(self, nodes: BitMap) -> BitMap:
        count = self.known.node_count
        return nodes if count == self.view.tip.node_count else nodes & BitMap(range(count))

    def eligible(self, *, entities: bool = True, summaries: bool = False) -> Eligible:
        """The nodes that pass the filter. Facts that have ended, and stale summaries, are left to the authority step.

        Asking for a `type` brings entities and consolidation's summaries, whatever the two flags say.
        """
        wanted, members = self.filter, self.scope.members
        cutoff = self.known.node_count if wanted.known_at is not None else None
        where = None if wanted.where is None else msgspec.json.encode(wanted.where)
        named = (wanted.type, wanted.sessions, wanted.speakers, wanted.roles)
        key = (self.scope.key, cutoff, where, wanted.valid_at, wanted.since, wanted.until, named, entities, summaries)
        hidden = self.withdrawn.hidden
        removed = hidden & members if hidden and not wanted.include_superseded else _NOTHING_WITHDRAWN.hidden
        earlier_members, earlier_removed, eligible = self.snapshot.caches.get(_ELIGIBLE, key) or _NOTHING_ELIGIBLE
        if eligible is not None and earlier_members is members and earlier_removed == removed:
            return eligible
        added = members - earlier_members
        if eligible and len(earlier_members) + len(added) == len(members) and earlier_removed == removed - added:
            eligible = eligible.with_added(self._narrowed(added - removed, entities, summaries))
        else:
            eligible = Eligible(self._narrowed(members - removed if removed else members, entities, summaries))
        weight = eligible.weight_bytes(self.snapshot.device.problem is not None) + len(where or b"")
        self.snapshot.caches.put(_ELIGIBLE, key, (members, removed, eligible), weight)
        return eligible

    def passing(
        self, nodes: BitMap, where: dict[str, Any] | None, since: Moment | None, until: Moment | None
    ) -> BitMap:
        """Those of the nodes whose metadata passes `where`, and whose `at` is in `[since, until)`."""
        if since is not None or until is not None:
            nodes = dated_within(self.view, nodes, since and since.us, until and until.us)
        if where is not None:
            condition = self._condition if where is self.filter.where else None
            nodes = (condition or parse_where(where))(Indexed(self.snapshot.ledger, self.view), nodes)
            check_meant_for_metadata(self, where)
        return nodes

    def _narrowed(self, nodes: BitMap, entities: bool, summaries: bool) -> BitMap:
        wanted, view, nodes = self.filter, self.view, self.known_only(nodes)
        if wanted.type is not None:
            nodes = nodes & view.tagged(Tag.TYPE.named(wanted.type))
        else:
            nodes = nodes if entities else nodes - view.tagged(Tag.KIND.of(Kind.ENTITY))
            nodes = nodes if summaries or not (made := view.tagged(Tag.SUMMARY.of(0))) else nodes - made
        for tag, names in ((Tag.SESSION, wanted.sessions), (Tag.SPEAKER, wanted.speakers), (Tag.ROLE, wanted.roles)):
            if names is not None:
                nodes = BitMap().union(*(nodes & view.tagged(tag.named(name)) for name in names))
        nodes = self.passing(nodes, wanted.where, wanted.since, wanted.until)
        if wanted.valid_at is not None:
            numbers = to_ordinals(nodes)
            nodes = to_bitmap(numbers[view.columns["times"].take(numbers) <= wanted.valid_at.us])
        return nodes

    def _outside(self) -> tuple[int, ...]:
        snapshot, names = self.snapshot, self.filter.outside
        if self.world is not None and self.filter.is_shallow:
            return tuple(inner_worlds(self.view, self.world.number))
        paths = ((*self.filter.world, name) for name in names)
        found = (snapshot.worlds.find(snapshot.ledger, path, self.view.tip.node_count) for path in paths)
        return tuple(world.number for world in found if world is not None)

    def _valid_time(self) -> int:
        valid_at, known_at = self.filter.valid_at, self.filter.known_at
        if valid_at is not None:
            return valid_at.us
        if isinstance(known_at, Moment):
            return known_at.us
        recorded_at = self.known.recorded_at or 0
        return recorded_at if known_at is not None else max(recorded_at, self.snapshot.ledger.clock_us())

    def _withdrawn(self) -> Withdrawn:
        rows = self.view.rows_until("endings", self.known.tx)
        if not rows:
            return _NOTHING_WITHDRAWN
        key, column = (self.filter.known_at, self.filter.valid_at), self.view.columns["endings"]
        nothing = Withdrawn(min(column.sealed.first_in_use, rows))
        earlier = self.snapshot.caches.get(_WITHDRAWN, key) or nothing
        if earlier.rows > rows or not earlier.since <= self.time < earlier.until:
            earlier = nothing
        if earlier.rows == rows:
            return earlier
        if (column.take(np.arange(earlier.rows, rows))["kind"] == Ending.END_WITHDRAWN).any():
            earlier = nothing
        withdrawn = fold_endings(earlier, column.take(np.arange(earlier.rows, rows)), self.time)
        self.snapshot.caches.put(_WITHDRAWN, key, withdrawn, 2 * len(withdrawn.hidden))
        return withdrawn


def _known_tip(snapshot: Snapshot, known_at: int | Moment | None) -> Tip:
    latest = snapshot.view.tip
    if known_at is None:
        return latest
    if isinstance(known_at, Moment):
        if known_at.us < (snapshot.ledger.horizon().recorded_at or known_at.us):
            raise snapshot.ledger.checkpoint().refusal(f"known_at, {known_at.to_datetime().isoformat()},")
        return snapshot.ledger.tip_at(known_at.us, latest.tx)
    if known_at < min(snapshot.ledger.horizon().tx, latest.tx):
        raise snapshot.ledger.checkpoint().refusal(f"known_at, tx {known_at},")
    if known_at > latest.tx:
        raise InvalidInput(f"known_at is tx {known_at}, and the last commit is {latest.tx}. Use a past tx, or a time.")
    return snapshot.ledger.tip(known_at)
