"""Ends one side of a conflict, but only if the conflict is still open when that is committed."""

from worlddb.core.store import Store
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import locate
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter, Path, Request, Retire, Retract
from worlddb.write.endings import RetireNode, RetractNode
from worlddb.write.writer import Expected, Outcome, Unprepared, Write, Writer
from worlddb_ledger import EdgeEntry, Entry, FactEntry, Kind, Link, NodeEntry, Rejected, nodes_named


class Settle(Request, frozen=True):
    world: Path
    id: str
    retracts: bool


class SettleConflict(Write):
    def __init__(self, store: Store, request: Settle) -> None:
        super().__init__(store, request.world)
        self._id, world = request.id, request.world
        self._ending: Write = (
            RetractNode(store, Retract(world, self._id))
            if request.retracts
            else RetireNode(store, Retire(world, self._id))
        )
        # The commit at which it was last found open, and its sides and their timelines.
        self._tx, self._involved = 0, set[int]()

    def prepare(self) -> None:
        self.store.commit(lambda _: None)
        authority = Authority(reading := Reading(self.store.snapshot(), Filter(self.world)))
        number = locate(reading, self._id)
        rivals, parts = authority.contradictions(number), list[int]()
        if (timeline := authority.timeline_of(number)) is not None:
            parts = list(timeline.parts)
            if timeline.single and len(authority.holding(timeline)) > 1:
                rivals += authority.held(timeline)
            parts = [*parts, *(part for each in rivals if (own := authority.timeline_of(each)) for part in own.parts)]
        if not rivals or not authority.holds(number):
            raise Rejected("Already settled: this is no longer in dispute, so nothing was changed. Look again.")
        self._tx, self._involved = reading.known.tx, {number, *rivals, *parts}

    def expect(self, expected: Expected) -> list[str]:
        return [self._id]

    def apply(self, writer: Writer) -> Outcome:
        since = writer.draft.commits(self._tx, writer.draft.previous.tx)
        if any(map(self._could_settle, (entry for commit in since for entry in commit.decode_entries()))):
            raise Unprepared
        return self._ending.apply(writer)

    def _could_settle(self, entry: Entry) -> bool:
        if isinstance(entry, NodeEntry) and not isinstance(entry, FactEntry):
            return entry.kind is Kind.DEFINITION
        is_about_sight = isinstance(entry, EdgeEntry) and entry.type in (Link.MERGED, Link.CONTAINS)
        return is_about_sight or not self._involved.isdisjoint(nodes_named(entry))
