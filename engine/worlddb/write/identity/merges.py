"""Accepts, rejects and undoes merges, by the pair's `same_as` and `merged` edges."""

from itertools import product

from worlddb.core.store import Store
from worlddb.requests import DecideMerge
from worlddb.results import MergeStatus
from worlddb.write.graph.programs import link, stage_proposal, unlink
from worlddb.write.identity.proposals import JOINED, proposal_of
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
            if merged and proposal_of(draft, self.store.worlds, source, target) == JOINED:
                _part(writer, source, target)
        return [stored.entry.id]


def _part(writer: Writer, one: int, other: int) -> None:
    """Reject each pair across the cut, since another store may have joined the same entities by other pairs."""
    draft, graph = writer.draft, writer.graph
    sides = [[each for each in graph.identity(end) if draft.node(each).body is not None] for end in (one, other)]
    for a, b in product(*sides) if sides[0] != sides[1] else ():
        source, target = (a, b) if graph.state(b, Link.SAME_AS, a) is None else (b, a)
        if graph.state(source, Link.SAME_AS, target) is not False:
            stage_proposal(writer, source, target, *JOINED)
            link(writer, source, Link.SAME_AS, target)
            unlink(writer, source, Link.SAME_AS, target)
