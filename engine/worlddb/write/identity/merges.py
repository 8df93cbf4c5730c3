"""Accepts, rejects and undoes merges, by the pair's `same_as` and `merged` edges."""

from worlddb.core.store import Store
from worlddb.requests import DecideMerge
from worlddb.results import MergeStatus
from worlddb.write.graph.programs import link, unlink
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import Kind, Link, NotFound, Rejected


class DecideMergeWrite(Write):
    def __init__(self, store: Store, request: DecideMerge) -> None:
        super().__init__(store, request.world)
        self._request = request

    def expect(self, expected: Expected) -> list[str]:
        return [self._request.id]

    def apply(self, writer: Writer) -> Outcome:
        draft, wanted = writer.draft, self._request.status
        number = draft.number_of(bytes.fromhex(self._request.id))
        stored = draft.node(number or 0) if number else None
        if not (
            number and stored and stored.entry.kind is Kind.PROPOSAL and stored.body and writer.holds(number, stored)
        ):
            raise NotFound(f"There is no merge proposal {self._request.id} in this world. Take an id from merges().")
        writer.check_owns(number)
        ends = [stored.content().metadata[end] for end in ("source", "target")]
        # A merge outlasts the erasure of an end, and so can still be undone.
        source, target = (
            draft.number_of(bytes.fromhex(end)) or 0 if wanted is MergeStatus.UNDONE else writer.locate(end)[0]
            for end in ends
        )
        merged = writer.graph.state(source, Link.MERGED, target)
        if wanted is MergeStatus.ACCEPTED:
            link(writer, source, Link.SAME_AS, target)
            link(writer, source, Link.MERGED, target)
        elif wanted is MergeStatus.REJECTED and merged:
            raise Rejected("That merge was accepted. Call undo_merge to split the entities again.")
        elif wanted is MergeStatus.UNDONE and merged is None:
            raise Rejected("That merge was never accepted. Call reject_merge to dismiss it.")
        else:
            unlink(writer, source, Link.SAME_AS, target)
        return [stored.entry.id]
