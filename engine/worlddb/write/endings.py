"""Two ways to take something back: `retire` and `retract`."""

from worlddb.core.store import Store
from worlddb.requests import Retire, Retract
from worlddb.write.erase.versions import Versions
from worlddb.write.graph.programs import link, unlink, withdraw_inferred
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import BEGINNING, EndEntry, InvalidInput, Kind, Link, Moment, RetractEntry


class RetireNode(Write):
    def __init__(self, store: Store, request: Retire) -> None:
        super().__init__(store, request.world)
        self._request = request

    def expect(self, expected: Expected) -> list[str]:
        return [self._request.id]

    def apply(self, writer: Writer) -> Outcome:
        number, stored = writer.locate_own(self._request.id)
        at = self._request.at or Moment(writer.draft.recorded_at)
        if stored.entry.kind is Kind.FACT and at.us <= stored.start:
            raise InvalidInput(
                f"The fact starts at {Moment(stored.start).to_datetime().isoformat()}, so it cannot be retired at "
                f"{at.to_datetime().isoformat()}. Give a later time or, if it never held, retract it."
            )
        writer.draft.record(EndEntry(number, at.us, offset_s=at.offset_s))
        return [stored.entry.id]


class RetractNode(Write):
    def __init__(self, store: Store, request: Retract) -> None:
        super().__init__(store, request.world)
        self._id = request.id

    def expect(self, expected: Expected) -> list[str]:
        return [self._id]

    def apply(self, writer: Writer) -> Outcome:
        number, stored = writer.locate_own(self._id)
        writer.draft.record(RetractEntry(number))
        withdraw_inferred(writer, [number])
        # What never was replaced nothing. Its own successors take over, or two versions would hold at once.
        successors = [] if stored.entry.kind is Kind.FACT else list(writer.graph.sources(number, Link.SUPERSEDES))
        versions = Versions(writer)
        for replaced in list(writer.graph.targets(number, Link.SUPERSEDES)):
            unlink(writer, number, Link.SUPERSEDES, replaced)
            for successor in (each for each in successors if not writer.draft.is_retracted(each)):
                link(writer, successor, Link.SUPERSEDES, replaced)
                if replaced in versions.amended_by(successor):
                    writer.draft.record(EndEntry(replaced, BEGINNING, by=successor))
        return [stored.entry.id]
